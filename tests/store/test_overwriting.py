"""An output is replaced freely when it is ours and only its input has moved on."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kmassets as km
from benchmarks.toy_project import write_tones
from tests.corpora import read_lines, read_shards, visible_files, write_audio, write_voices
from tests.project.site import Site


@pytest.fixture
def voices(kmassets):
    write_voices("c")
    kmassets("fit", "c", "-k", 4, "-o", "four.npz")
    kmassets("fit", "c", "-k", 5, "-o", "five.npz")


def assert_needs_replace(kmassets, command, message):
    before = visible_files(".")
    said = kmassets(*command.split(), fails=True)
    assert message in said
    assert "--replace" in said
    assert visible_files(".") == before
    kmassets(*command.split(), "--replace")
    assert visible_files(".") != before
    assert "Wrote" not in kmassets(*command.split())


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("hubert_km500.bin", "fit c -k 3 -o o/hubert_km500.bin"),
        ("kmeans.npz", "fit c -k 3 --per-speaker -o o/kmeans.npz"),
        ("G_80000.pt", "convert four.npz o/G_80000.pt --speaker a"),
        ("am.mvn", "cmvn c -o o"),
        ("train.speakers.npz", "cmvn c -o o --per-speaker"),
        ("train_0_1.len", "features c -o o"),
        ("dict.km.txt", "label c --model four.npz -o o"),
    ],
)
@pytest.mark.usefixtures("voices")
def test_a_foreign_file_stays(kmassets, name, command):
    Path("o").mkdir()
    Path("o", name).write_text("published")
    assert_needs_replace(kmassets, command, f"{name}: is there already, and kmassets has no record")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("features c -o o --front-end wenet --shards 2", "features c -o o", "front_end changed from wenet to mfcc"),
        ("features c -o o --front-end funasr --option dither=0", "features c -o o --front-end funasr", "dither"),
        ("cmvn c -o o --front-end wenet", "cmvn c -o o", "front_end changed"),
        ("fit c -k 3 -o o.npz --front-end wenet", "fit c -k 3 -o o.npz", "front_end changed"),
        ("fit c -k 3 -o o.npz --per-speaker", "fit c -k 3 -o o.npz", "holds speakers' codebooks"),
        ("fit c -k 3 -o o.npz", "convert four.npz o.npz", "holds a codebook"),
        ("label c --model four.npz -o o", "label c --model five.npz -o o --shards 2", "codebook changed"),
        ("features c -o o --shards 2", "features c/bo -o o", "most of which is not in this input"),
        ("label c --model four.npz -o o", "label c/bo --model four.npz -o o", "most of which is not in this input"),
        ("fit c -k 3 -o o.npz", "fit c/bo -k 3 -o o.npz", "most of which is not in this input"),
        ("cmvn c -o o", "cmvn c/bo -o o", "most of which is not in this input"),
    ],
)
@pytest.mark.usefixtures("voices")
def test_a_forgotten_option_or_a_subfolder_destroys_nothing(kmassets, first, second, message):
    kmassets(*first.split())
    assert_needs_replace(kmassets, second, message)


@pytest.mark.usefixtures("voices")
def test_an_edited_output_stays(kmassets):
    with Path("four.npz").open("ab") as file:
        file.write(b"mine")
    assert_needs_replace(kmassets, "fit c -k 4 -o four.npz", "has been edited")


@pytest.mark.parametrize("away", ["deleted", "emptied"])
def test_skipping_audio_that_is_away_keeps_its_features(kmassets, away):
    kmassets("features", write_voices("c"), "-o", "f")
    listed = shutil.copy("f/train.tsv", "list.tsv")
    for path in [*Path("c").glob("ann/*"), *Path("c").glob("bo/*")]:
        path.unlink() if away == "deleted" else path.write_bytes(b"")
    assert_needs_replace(kmassets, f"features {listed} -o f --skip-bad", "most of which is not in this input")


@pytest.mark.parametrize("moved", [False, True])
def test_another_corpus_with_the_same_names_is_another_corpus(kmassets, moved):
    for corpus, seed in (("c", 0), ("other", 10)):
        for take in range(4):
            write_audio(f"{corpus}/{take}.wav", seed=seed + take)
    kmassets("features", "c", "-o", "f")
    if moved:
        kmassets("features", Path("c").rename("elsewhere"), "-o", "f")
    assert_needs_replace(kmassets, "features other -o f", "most of which is not in this input")


@pytest.mark.parametrize("run_between", [False, True])
def test_a_copy_of_a_project_goes_its_own_way(tmp_path, run_between):
    original = Site(tmp_path / "p", 3, speakers={"k": 3}).run()
    before = visible_files(original.folder)
    copy = Site(shutil.copytree(original.folder, tmp_path / "q"), 0, **original.tables)
    if run_between:
        copy.run()
    write_tones(copy.folder / "train", "abc", range(3), pitch=1.2)
    copy.run().assert_exact("train")
    assert visible_files(original.folder) == before


@pytest.mark.parametrize("name", ["labels/train.km", "models/km.bin", "cmvn/cmvn.json", "features/train_0_2.npy"])
def test_a_first_run_spares_what_lies_in_out(tmp_path, name):
    site = Site(tmp_path / "p", 2)
    (path := site.out / name).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(km.KmassetsError, match="is there already"):
        site.run()
    assert path.read_text() == "mine"
    km.Project(site.folder).run(replace=True, fit_only=not name.startswith("labels"))
    assert path.read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("features/train_0_2.npy", {"features": {"shards": 3}}),
        ("labels/train_0_2.km", {"features": {"shards": 3}}),
        ("models/km.bin", {"cmvn": {"apply": "global"}}),
    ],
)
def test_a_project_removes_its_edited_output_that_it_no_longer_makes(tmp_path, name, change):
    site = Site(tmp_path / "p", 2).run()
    (site.out / name).write_text("edited")
    site.set(**change).run()
    assert not (site.out / name).exists()
    site.set(features={"shards": 2}, cmvn={"apply": "none"}).run().assert_exact("train")


@pytest.mark.parametrize("more", ["", "--replace", "--replace --split valid --shards 2 --rank 1"])
def test_a_label_set_never_changes(kmassets, tmp_path, more):
    site = Site(tmp_path / "p", 2).run()
    (label_set,) = site.out.glob("label_sets/[!.]*")
    before = visible_files(label_set)
    kmassets("fit", site.folder / "train", "-k", 3, "-o", "km.npz")
    said = kmassets("label", site.folder / "train", "--model", "km.npz", "-o", label_set, *more.split(), fails=True)
    assert "never changes" in said
    assert visible_files(label_set) == before


@pytest.mark.parametrize("edited", [False, True])
def test_our_manifest_stays_once_it_is_the_input(kmassets, edited):
    kmassets("features", write_voices("c"), "-o", "f")
    lines = Path("f/train.tsv").read_text().splitlines(keepends=True)
    if edited:
        Path("f/train.tsv").write_text("".join(lines := lines[:-1]))
    kmassets("features", "f/train.tsv", "-o", "f", "--shards", 2, "--front-end", "wenet", "--replace")
    assert Path("f/train.tsv").read_text() == "".join(lines)
    assert len(read_shards("f", 2)) == len(lines) - 1


@pytest.mark.parametrize("source", ["l/train.tsv", "f --manifest l/train.tsv"])
@pytest.mark.usefixtures("voices")
def test_labelling_with_another_codebook_keeps_the_manifest_that_it_reads(kmassets, source):
    kmassets("features", "c", "-o", "f", "--shards", 2)
    kmassets("label", "c", "--model", "four.npz", "-o", "l")
    before = Path("l/train.tsv").read_bytes()
    for part in (["--rank", 0, "--replace"], ["--rank", 1], []):
        kmassets("label", *source.split(), "--model", "five.npz", "-o", "l", "--shards", 2, *part)
        assert Path("l/train.tsv").read_bytes() == before
    assert np.concatenate(read_lines("l/train.km")).max() == 4


@pytest.mark.usefixtures("voices")
def test_a_manifest_can_be_added_to_labelled_shards(kmassets):
    kmassets("features", "c", "-o", "ours", "--shards", 2)
    shutil.copytree("ours", "f", ignore=shutil.ignore_patterns(".*", "*.tsv"))
    kmassets("label", "f", "--model", "four.npz", "-o", "l")
    kmassets("label", "f", "--model", "four.npz", "-o", "l", "--manifest", "ours/train.tsv")
    assert Path("l/train.tsv").read_text() == Path("ours/train.tsv").read_text()


def test_an_output_named_set_seals_nothing(kmassets):
    kmassets("fit", write_voices("c"), "-k", 3, "-o", "o/set", "--to", "npy")
    assert "Wrote" in kmassets("fit", "c", "-k", 3, "-o", "o/km.npz")


@pytest.mark.usefixtures("voices")
def test_a_drop_in_overwrites_what_its_script_would(kmassets):
    kmassets("features", "c", "-o", "f")
    Path("km.bin").write_text("theirs")
    kmassets("drop-in", "learn_kmeans", "f", "train", 1, "km.bin", 3)
    assert len(km.Codebook.load("km.bin").centroids) == 3


@pytest.mark.parametrize(
    "command",
    [
        "features c -o az://bucket/f",
        "cmvn c -o az://bucket/cmvn",
        "fit c -k 3 -o az://bucket/km.bin",
        "fit c -k 3 --per-speaker --apply speaker -o az://bucket/km.npz",
        "label c --model four.npz -o az://bucket/l",
        "label c --model four.npz -o az://bucket/l --rank 0",
        "convert four.npz az://bucket/km.bin",
        "sweep c -k 2,3 -o az://bucket/sweep",
        "report l/train.km --model four.npz -o az://bucket/page.html",
        "index frames.npy -o az://bucket/added.index",
        "init c --dir az://bucket/p",
        "demo az://bucket/p",
        "drop-in learn_kmeans f train 1 az://bucket/km.bin 3",
        "drop-in dump_km_label f train four.npz 1 0 az://bucket/l",
        "drop-in distributed_kmeans --indata f/train_0_1.npy --k 2 --out az://bucket/km",
    ],
)
@pytest.mark.usefixtures("voices")
def test_an_address_that_is_not_served_is_refused_as_an_output(kmassets, command):
    kmassets("features", "c", "-o", "f")
    kmassets("label", "f", "--model", "four.npz", "-o", "l")
    shutil.copy("f/train_0_1.npy", "frames.npy")
    before = set(Path().iterdir())
    assert "//bucket" in (said := kmassets(*command.split(), fails=True))
    assert "is an address" in said
    assert set(Path().iterdir()) == before


@pytest.mark.usefixtures("voices")
def test_an_address_that_is_not_served_is_refused_in_python():
    for save in (km.Codebook.load("four.npz").save, km.cmvn("c").save):
        with pytest.raises(km.KmassetsError, match="is an address"):
            save(f"az://bucket/{'cmvn.json' if isinstance(save.__self__, km.Statistics) else 'km.npz'}")
    assert not Path("az:").exists()
