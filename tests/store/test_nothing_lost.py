"""Ways in which a command could destroy something, or call a wrong file up to date."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import kmassets as km
from tests.corpora import (
    read_lines,
    utterances,
    visible_files,
    write_audio,
    write_per_file,
    write_shards,
    write_voices,
)
from tests.store.test_overwriting import assert_needs_replace


@pytest.mark.parametrize("model", ["km.npz", "km.npy", "km.npz --per-speaker"])
def test_a_replaced_codebook_is_kept_and_still_gives_its_labels(kmassets, model):
    kmassets("fit", write_voices("c"), "-k", 4, "-o", *model.split())
    name = model.split()[0]
    made_with = re.search(r"from codebook (\w+)", kmassets("label", "c", "--model", name, "-o", "before"))[1]
    said = kmassets("fit", "c", "-k", 5, "-o", *model.split())
    assert f"kept in .kmassets/replaced/{made_with}" in said
    kmassets("label", "c", "--model", f".kmassets/replaced/{made_with}/{name}", "-o", "after")
    assert read_lines("after/train.km") == read_lines("before/train.km")


def test_no_copy_is_kept_when_nothing_is_lost_or_the_user_said_to_replace(kmassets):
    kmassets("fit", write_voices("c"), "-k", 4, "--per-speaker", "-o", "km.npz")
    write_audio("c/dee/0.wav")
    assert "Wrote" in kmassets("fit", "c", "-k", 4, "--per-speaker", "-o", "km.npz")
    assert "Wrote" in kmassets("fit", "c", "-k", 5, "--per-speaker", "-o", "km.npz", "--replace")
    assert not Path(".kmassets/replaced").exists()


def test_speakers_are_not_taken_over_from_a_format_that_rounded_them(kmassets):
    write_per_file("f", {"a": utterances(3, dtype=np.float64)})
    for output, to in ("o/km", "so-vits-svc"), ("o/km", "npz"), ("fresh/km", "npz"):
        kmassets("fit", "f", "--per-speaker", "-k", 3, "-o", output, "--to", to)
    assert Path("o/km").read_bytes() == Path("fresh/km").read_bytes()


def test_an_edited_output_that_is_no_longer_made_is_named(kmassets):
    kmassets("features", write_voices("c", ["ann"]), "-o", "f")
    Path("f/train.tsv").write_text("/another/root\n")
    Path("wav.scp").write_text("".join(f"{take} c/ann/{take}.wav\n" for take in range(3)))
    Path("segments").write_text("".join(f"{take} {take} 0 {0.2 if take == 2 else -1}\n" for take in range(3)))
    assert "only because it was edited: f/train.tsv" in kmassets("features", "wav.scp", "-o", "f")


def test_one_toolkits_file_never_gets_anothers_statistics(kmassets):
    kmassets("cmvn", write_voices("c"), "--to", "wenet", "-o", "o")
    kmassets("cmvn", "c", "--to", "espnet", "-o", "o", "--replace")
    assert sorted(visible_files("o")) == ["am.mvn", "cmvn.json", "feats_stats.npz"]


def test_save_follows_the_rule_on_overwriting(kmassets):
    first, second = (km.cmvn(write_shards(f"f{seed}", utterances(seed=seed))) for seed in range(2))
    Path("cmvn.json").write_text("published")
    with pytest.raises(km.KmassetsError, match="no record of writing it"):
        first.save("cmvn.json")
    assert Path("cmvn.json").read_text() == "published"
    first.save("cmvn.json", replace=True)
    second.save("cmvn.json")
    (kept,) = Path(".kmassets/replaced").glob("*/cmvn.json")
    frames = [json.loads(path.read_text())["total_frames"] for path in (kept, Path("cmvn.json"))]
    assert frames == [sum(map(len, utterances(seed=seed))) for seed in range(2)]
    kmassets("cmvn", "f0", "-o", "o")
    first.save("o/cmvn.json")
    assert "Up to date" in kmassets("cmvn", "f0", "-o", "o")


def test_a_codebook_of_the_same_size_and_time_is_not_taken_for_ours(kmassets):
    kmassets("fit", write_shards("f", utterances()), "-k", 4, "-o", "km.npy")
    before = Path("km.npy").stat()
    np.save("km.npy", np.load("km.npy")[::-1])
    os.utime("km.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_needs_replace(kmassets, "fit f -k 4 -o km.npy", "has been edited")


@pytest.mark.parametrize("kind", ["audio", "shards"])
def test_a_deleted_corpus_is_not_taken_for_one_that_moved(kmassets, kind):
    for seed, corpus in enumerate(["one/data", "two/data"]):
        if kind == "shards":
            write_shards(corpus, utterances(dim=39, seed=seed), 2)
        for take in range(4 * (kind == "audio")):
            write_audio(f"{corpus}/{take}.wav", seed=10 * seed + take)
    kmassets("fit", "one/data", "-k", 4, "-o", "km.npz")
    shutil.move("one", "moved")
    assert "Wrote" in kmassets("fit", "moved/data", "-k", 5, "-o", "km.npz")
    kmassets("label", "moved/data", "--model", "km.npz", "-o", "l")
    shutil.rmtree("moved")
    assert_needs_replace(kmassets, "label two/data --model km.npz -o l", "most of which is not in this input")


@pytest.mark.parametrize("others", [0, 60])
def test_the_loss_of_two_sides_of_an_alternating_list_is_noticed(kmassets, others):
    """Speed perturbation lists each utterance three times in a row."""
    kmassets("cmvn", write_per_file("f", {"a": utterances(90)}), "-o", "o")
    for number, path in enumerate(sorted(Path("f/a").iterdir())):
        if number % 3:
            path.unlink()
    write_per_file("f", {"b": utterances(others)})
    assert_needs_replace(kmassets, "cmvn f -o o", "most of which is not in this input")


@pytest.mark.parametrize("more", [[], ["--replace"]])
def test_a_pipe_is_not_replaced_by_a_file(kmassets, more):
    np.save("km.npy", np.eye(3))
    os.mkfifo("pipe.npz")
    assert "is a device or a pipe" in kmassets("convert", "km.npy", "pipe.npz", *more, fails=True)
    assert Path("pipe.npz").is_fifo()


@pytest.mark.parametrize("output", ["km.npy/km.npz", "km.npy/deeper/km.npz"])
def test_a_file_in_the_place_of_a_folder_is_named(kmassets, output):
    np.save("km.npy", np.eye(3))
    assert "km.npy: is a file, and a folder is needed" in kmassets("convert", "km.npy", output, fails=True)


def test_a_link_to_a_disk_that_is_away_stays(kmassets):
    np.save("km.npy", np.eye(3))
    Path("km.npz").symlink_to("away/km.npz")
    assert_needs_replace(kmassets, "convert km.npy km.npz", "no record of writing it")


def test_files_are_not_ours_when_their_receipt_is_another_users(kmassets, monkeypatch):
    kmassets("cmvn", write_shards("f", utterances()), "-o", "o")
    read_bytes, access = Path.read_bytes, os.access

    def refusing(path):
        if path.match(".kmassets/*.json"):
            raise PermissionError
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", refusing)
    monkeypatch.setattr(os, "access", lambda path, mode: ".kmassets" not in str(path) and access(path, mode))
    assert "is there already" in kmassets("cmvn", write_shards("g", utterances(seed=1)), "-o", "o", fails=True)


def test_the_parent_of_a_link_is_the_one_that_other_programs_find(kmassets):
    write_voices("c", ["near"])
    write_voices("far/c", ["far"])
    Path("far/exp").mkdir()
    Path("exp").symlink_to("far/exp")
    kmassets("features", "exp/../c", "-o", "exp/../f")
    assert "far/0.wav" in Path("exp/../f/train.tsv").read_text()


def test_a_link_to_bare_centroids_has_their_front_end(kmassets):
    kmassets("fit", write_voices("c"), "-k", 4, "-o", "models/km.npy", "--front-end", "wenet")
    Path("best.npy").symlink_to("models/km.npy")
    assert km.Codebook.load("best.npy").front_end == "wenet"


@pytest.mark.usefixtures("kmassets")
def test_old_statistics_do_not_give_the_speakers_of_newer_ones():
    old = km.cmvn(write_voices("c"), "o", per_speaker=True)
    write_audio("c/ann/9.wav")
    km.cmvn("c", "o")
    with pytest.raises(km.KmassetsError, match="replaced by another run"):
        old.speakers()


def test_a_summary_says_which_share_was_used(kmassets):
    said = kmassets("fit", write_voices("c"), "-k", 3, "--per-speaker", "--percent", 0.5, "-o", "km.npz")
    assert "in 50% of the utterances" in said
    assert "sample" not in kmassets("cmvn", "c", "--percent", 1, "-o", "o")


def test_the_same_codebook_is_set_aside_once(kmassets):
    write_shards("f", utterances())
    for k in (3, 4, 3, 4):
        said = kmassets("fit", "f", "-k", k, "-o", "km.npy")
    assert "safe to delete" in said
    for k in (3, 5):
        said = kmassets("fit", "f", "-k", k, "-o", "other.npy")
    kept = {len(np.load(path)): path for path in Path(".kmassets/replaced").glob("*/*.npy")}
    assert len(list(Path(".kmassets/replaced").glob("*/*.npy"))) == len(kept) == 2
    assert str(kept[3].parent) in said

    shutil.rmtree(".kmassets/replaced")
    assert "Up to date" in kmassets("fit", "f", "-k", 4, "-o", "km.npy")
    kmassets("fit", "f", "-k", 3, "-o", "km.npy")
    assert [len(np.load(path)) for path in Path(".kmassets/replaced").glob("*/*.npy")] == [4]
