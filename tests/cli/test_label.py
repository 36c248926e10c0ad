import shutil
from pathlib import Path

import numpy as np
import pytest

from kmassets import Codebook
from tests import reference
from tests.corpora import (
    read_lines,
    read_shards,
    utterances,
    visible_files,
    write_audio,
    write_per_file,
    write_shards,
    write_voices,
)


@pytest.fixture
def centroids(kmassets):  # noqa: ARG001  It makes the working folder.
    centres = np.concatenate(utterances(seed=0))[:20:2]
    np.save("km.npy", centres)
    return centres


def expected(matrices, centres):
    return [reference.nearest(matrix, centres).tolist() for matrix in matrices]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("order", ["C", "F"])
def test_labels_are_exact_for_the_values_stored(kmassets, centroids, dtype, order):
    matrices = [np.abs(matrix).astype(dtype) for matrix in utterances(dtype=np.float64)]
    write_shards("f", matrices)
    np.save("f/train_0_1.npy", np.load("f/train_0_1.npy").copy(order))
    kmassets("label", "f", "--model", "km.npy", "-o", "l")
    assert read_lines("l/train.km") == expected(matrices, centroids)


def test_many_ranks_merge_in_numeric_order_with_blank_lines_kept(kmassets, centroids, monkeypatch):
    matrices = utterances(30)
    for index in (0, 7, 8, 29):
        matrices[index] = matrices[index][:0]
    monkeypatch.setattr("kmassets.execution.executor.Executor.block_rows", lambda *_: 16)
    said = kmassets("label", write_shards("f", matrices, 12), "--model", "km.npy", "-o", "l")
    assert "4 utterances had no frames" in said
    assert "rate is unknown" in said
    assert read_lines("l/train.km") == expected(matrices, centroids)
    assert Path("l/train.km").read_bytes() == b"".join(Path(f"l/train_{r}_12.km").read_bytes() for r in range(12))
    assert Path("l/dict.km.txt").read_text() == "".join(f"{label} 1\n" for label in range(10))
    assert not Path("l/train.tsv").exists()


def test_a_rank_needs_only_its_own_shard(kmassets, centroids):
    matrices = utterances()
    write_shards("f", matrices, 3)
    Path("node").mkdir()
    for suffix in ("npy", "len"):
        shutil.copy(f"f/train_1_3.{suffix}", "node")
    kmassets("label", "node", "--model", "km.npy", "-o", "l", "--rank", 1)
    assert read_lines("l/train_1_3.km") == expected(matrices[4:8], centroids)
    assert "rank 0 of 3 is missing" in kmassets("label", "node", "--model", "km.npy", "-o", "l", fails=True)
    assert "Up to date: l/train_1_3.km" in kmassets("label", "f", "--model", "km.npy", "-o", "l")
    assert read_lines("l/train.km") == expected(matrices, centroids)


@pytest.mark.usefixtures("centroids")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("f/train_1_2.len").write_text("3\n"), "add up to 3 frames"),
        (lambda: Path("f/train_1_2.npy").write_bytes(Path("f/train_1_2.npy").read_bytes()[:-9]), "train_1_2.npy"),
        (lambda: write_shards("f", utterances(dim=5), 2), "(10, 6)"),
        (lambda: np.save("f/train_1_2.npy", np.load("f/train_1_2.npy") * np.nan), "frame 0 of utterance 0"),
    ],
)
def test_bad_shards_are_refused_and_earlier_labels_stay(kmassets, spoil, message):
    kmassets("label", write_shards("f", utterances(), 2), "--model", "km.npy", "-o", "l")
    before = visible_files("l")
    spoil()
    assert message in kmassets("label", "f", "--model", "km.npy", "-o", "l", fails=True)
    assert visible_files("l") == before


def test_a_folder_never_mixes_codebooks(kmassets, centroids):
    for split in ("train", "valid"):
        write_shards("f", utterances(), split=split)
    np.save("other.npy", centroids[:5])
    kmassets("label", "f", "--model", "km.npy", "-o", "l")
    before = visible_files("l")
    command = "label", "f", "--split", "valid", "--model", "other.npy", "-o", "l"
    assert "holds labels of another kind: codebook changed" in kmassets(*command, fails=True)
    assert visible_files("l") == before
    kmassets(*command, "--replace")
    assert sorted(visible_files("l")) == ["dict.km.txt", "valid.km", "valid_0_1.km"]
    assert len(read_lines("l/dict.km.txt")) == 5


def test_audio_is_labelled_through_the_codebooks_front_end(kmassets):
    write_voices("audio")
    options = "--front-end", "funasr", "--option", "lfr_m=5", "--option", "lfr_n=4"
    kmassets("features", "audio", "-o", "f", *options)
    kmassets("fit", "f", "-k", 6, "-o", "km.bin")
    assert "label_rate=25." in kmassets("label", "audio", "--model", "km.bin", "-o", "from_audio")
    kmassets("label", "f", "--model", "km.bin", "-o", "from_shards")
    assert visible_files("from_audio") == visible_files("from_shards")
    assert read_lines("from_audio/train.km") == expected(read_shards("f"), Codebook.load("km.bin").centroids)
    kmassets("label", "audio", "--model", "km.bin", "-o", "named", "--front-end", "funasr")
    assert visible_files("named") == visible_files("from_audio")
    error = kmassets("label", "audio", "--model", "km.bin", "-o", "l", "--option", "lfr_m=7", fails=True)
    assert "lfr_m = 5" in error


@pytest.mark.usefixtures("centroids")
def test_a_codebook_that_names_no_front_end_needs_one_of_its_width(kmassets):
    write_voices("audio")
    assert "Pass --front-end" in kmassets("label", "audio", "--model", "km.npy", "-o", "l", fails=True)
    assert "39)" in kmassets("label", "audio", "--model", "km.npy", "-o", "l", "--front-end", "mfcc", fails=True)


def test_only_new_audio_is_labelled(kmassets):
    kmassets("fit", write_voices("audio"), "-k", 6, "-o", "km.npz")
    command = "label", "audio", "--model", "km.npz", "--shards", 3, "-o"
    kmassets(*command, "l")
    old = sum(map(len, read_lines("l/train.km")))
    for name in ("ann/00", "ann/01", "ann/02"):
        write_audio(f"audio/{name}.wav", seed=len(name))
    assert f"({old} copied" in kmassets(*command, "l")
    kmassets(*command, "fresh")
    assert visible_files("l") == visible_files("fresh")


def test_a_manifest_names_stored_shards(kmassets, centroids):
    matrices = utterances(4)
    rows = (b"s%d/%d.flac\t%d\r\n" % (n % 2, n, 320 * len(matrices[n]) + 80) for n in range(4))
    Path("train.tsv").write_bytes(b"/gone\r\n" + b"".join(rows))
    command = "label", write_shards("f", matrices, 2), "--model", "km.npy", "-o", "l", "--form", "gslm"
    assert "Give a manifest" in kmassets(*command, fails=True)
    assert "label_rate=50." in kmassets(*command, "--manifest", "train.tsv", "--rate", 50)
    assert Path("l/train.tsv").read_bytes() == Path("train.tsv").read_bytes().replace(b"\r", b"")
    last = " ".join(map(str, expected(matrices, centroids)[3]))
    assert Path("l/gslm/train.txt").read_text().splitlines()[3] == f"3|{last}"
    Path("short.tsv").write_text("/gone\na.flac\t5\n")
    assert "lists 1 utterances for the 4" in kmassets(*command, "--manifest", "short.tsv", fails=True)


def normalised(matrices):
    frames = np.concatenate(matrices).astype(float)
    return [((matrix - frames.mean(0)) / frames.std(0)).astype(np.float32) for matrix in matrices]


@pytest.mark.parametrize("apply", ["global", "speaker"])
def test_a_normalised_codebook_carries_its_transform(kmassets, apply):
    speakers = {name: [m * scale + scale for m in utterances(4, seed=scale)] for name, scale in (("a", 1), ("b", 50))}
    kmassets("fit", write_per_file("f", speakers), "-k", 5, "--apply", apply, "-o", "km.npz")
    kmassets("label", "f", "--model", "km.npz", "-o", "l", "--shards", 3)
    groups = speakers.values() if apply == "speaker" else [speakers["a"] + speakers["b"]]
    codebook = Codebook.load("km.npz")
    assert np.abs(codebook.centroids).max() < 4
    assert read_lines("l/train.km") == expected([m for group in groups for m in normalised(group)], codebook.centroids)
    if apply == "global":
        assert codebook.label(speakers["b"][-1]).tolist() == read_lines("l/train.km")[-1]


def test_each_utterance_gets_its_speakers_codebook_and_others_are_reported(kmassets):
    speakers = {name: utterances(3, seed=seed) for seed, name in enumerate("ac")}
    kmassets("fit", write_per_file("f", speakers), "--per-speaker", "-k", 4, "-o", "km.pt")
    write_per_file("f", {"b": utterances(2)})
    said = kmassets("label", "f", "--model", "km.pt", "-o", "l", "--shards", 4)
    assert "2 utterances of speakers with no codebook: b" in said
    wanted = [
        expected(matrices, Codebook.load("km.pt", speaker=name).centroids) for name, matrices in speakers.items()
    ]
    assert read_lines("l/train.km") == wanted[0] + wanted[1]
    assert [line[0] for line in Path("l/train.ids").read_text().splitlines()] == list("aaaccc")


def test_plain_vectors_get_a_line_each(kmassets, data):
    vectors = data / "vectors/siftsmall/siftsmall_query.fvecs"
    kmassets("fit", vectors, "-k", 7, "--rows", ":80", "-o", "km.npy")
    kmassets("label", vectors, "--rows", "80:", "--model", "km.npy", "-o", "l")
    rows = np.fromfile(vectors, np.float32).reshape(100, 129)[80:, 1:]
    assert read_lines("l/train.km") == reference.nearest(rows, np.load("km.npy"))[:, None].tolist()


@pytest.mark.usefixtures("centroids")
def test_forms_asked_for_earlier_are_kept_in_step(kmassets):
    options = "--model", "km.npy", "-o"
    kmassets("label", write_per_file("f", {"a": utterances()}), *options, "l", "--form", "units")
    kmassets("label", write_per_file("f", {"b": utterances()}), *options, "l", "--form", "espnet")
    kmassets("label", "f", *options, "fresh", "--form", "espnet", "--form", "units")
    assert visible_files("l") == visible_files("fresh")


@pytest.mark.parametrize("command", [("features",), ("label", "--model", "km.npz")])
def test_a_forgotten_split_name_does_not_replace_train(kmassets, command):
    kmassets("fit", write_voices("train"), "-k", 4, "-o", "km.npz")
    kmassets(*command, "train", "-o", "out")
    before = visible_files("out")
    write_voices("valid", each=1)
    for ranks in ((), ("--shards", 2, "--rank", 1)):
        assert "--split valid" in kmassets(*command, "valid", "-o", "out", *ranks, fails=True)
    assert visible_files("out") == before
    kmassets(*command, Path("train").rename("moved"), "-o", "out")
    kmassets(*command, "valid", "-o", "out", "--replace")
    assert len(Path("out/train.tsv").read_text().splitlines()) == 4
