"""Commands that write where other files already lie."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import reference
from tests.corpora import read_lines, read_shards, utterances, visible_files, write_audio, write_shards, write_voices


@pytest.fixture
def stored(kmassets):  # noqa: ARG001  It makes the working folder.
    np.save("km.npy", utterances()[0][:4])
    return write_shards("f", utterances())


def test_features_and_their_labels_share_a_folder(kmassets):
    write_voices("audio")
    kmassets("features", "audio", "-o", "d", "--shards", 2)
    kmassets("fit", "d", "-k", 4, "-o", "km.npy")
    features = visible_files("d")
    kmassets("label", "d", "--model", "km.npy", "-o", "d")
    assert features.items() < visible_files("d").items()

    write_audio("audio/ann/new.wav", seed=99)
    assert "copied" in kmassets("features", "audio", "-o", "d", "--shards", 3)
    kmassets("label", "d", "--model", "km.npy", "-o", "d")
    expected = [reference.nearest(frames, np.load("km.npy")).tolist() for frames in read_shards("d", 3)]
    assert read_lines("d/train.km") == expected
    assert len(expected) == len(Path("d/train.tsv").read_text().splitlines()) - 1 == 10
    assert not list(Path("d").glob("train_?_2.*"))


@pytest.mark.parametrize("edited", [False, True])
def test_labels_are_not_left_beside_a_manifest_of_other_utterances(kmassets, edited):
    write_voices("audio")
    kmassets("features", "audio", "-o", "d")
    kmassets("fit", "d", "-k", 4, "-o", "km.npy")
    kmassets("label", "d", "--model", "km.npy", "-o", "d")
    labels = Path("d/train.km").read_bytes()
    assert "train.km" not in kmassets("features", Path("audio").rename("moved"), "-o", "d", "--shards", 2)
    if edited:
        Path("d/train.km").write_bytes(b"1 " + labels)

    min(Path("moved/ann").iterdir()).rename("moved/cy/z.wav")  # As many lines, in another order.
    said = kmassets("features", "moved", "-o", "d")
    assert ("train.km is older than the new train.tsv" if edited else "Removed train.km") in said
    assert Path("d/train.km").exists() == edited
    assert Path("d/train_0_1.km").read_bytes() == labels


def test_a_split_named_like_a_rank_keeps_its_labels(kmassets, stored):
    write_shards(stored, utterances(3), split="train_100_360")
    for split in ("train_100_360", "train"):
        kmassets("label", stored, "--split", split, "--model", "km.npy", "-o", "l")
    assert len(read_lines("l/train_100_360.km")) == 3


@pytest.mark.parametrize("name", ["train.km", "train_0_1.km", "valid.km"])
def test_labels_of_another_tool_are_overwritten_only_on_request(kmassets, stored, name):
    Path("l").mkdir()
    Path("l", name).write_bytes(b"7 7\n")
    command = "label", stored, "--model", "km.npy", "-o", "l"
    assert f"{name}: is there already, and kmassets has no record" in kmassets(*command, fails=True)
    assert visible_files("l") == {name: b"7 7\n"}
    kmassets(*command, "--replace")
    assert len(read_lines(Path("l", name))) == (1 if name == "valid.km" else 12)


def test_a_drop_in_leaves_the_dictionary_of_its_codebook(kmassets, stored):
    write_shards(stored, utterances(3), split="valid")
    kmassets("label", stored, "--model", "km.npy", "-o", "l")
    kmassets("drop-in", "dump_km_label", stored, "valid", "km.npy", 1, 0, "l")
    assert len(read_lines("l/dict.km.txt")) == 4


@pytest.mark.parametrize(
    "command",
    [
        "fit base.npy -k 2 -o base.npy",
        "fit base.npy -k 2 -o f/../base.npy",
        "fit f -k 2 -o f/train_0_1.npy",
        "drop-in distributed_kmeans --indata base.npy --k 2 --out base",
    ],
)
@pytest.mark.usefixtures("stored")
def test_an_output_never_replaces_an_input(kmassets, command):
    np.save("base.npy", utterances()[0])
    before = visible_files(".")
    assert "is an input, and would be overwritten" in kmassets(*command.split(), fails=True)
    assert visible_files(".") == before


def test_a_folder_is_refused_as_a_model_before_the_fit(kmassets, stored, monkeypatch):
    monkeypatch.setattr("kmassets.stages.fit.fitter.Fitter.fit", None)
    assert "f: is a folder" in kmassets("drop-in", "learn_kmeans", stored, "train", 1, stored, 2, fails=True)


def test_shards_of_another_tool_are_never_overwritten(kmassets, stored):
    before = visible_files(stored)
    assert "train_0_1.npy: is there already" in kmassets("features", write_voices("audio"), "-o", stored, fails=True)
    assert visible_files(stored) == before


def test_statistics_of_one_split_do_not_replace_anothers(kmassets, stored):
    write_shards(stored, utterances(3), split="valid")
    kmassets("cmvn", stored, "-o", "c")
    before = visible_files("c")
    assert "split changed from train to valid" in kmassets("cmvn", stored, "--split", "valid", "-o", "c", fails=True)
    assert visible_files("c") == before


def test_floats_are_not_cast_to_the_bytes_of_an_earlier_shard(kmassets):
    write_shards("f", [np.abs(matrix) for matrix in utterances()], 2)
    np.save("f/train_0_2.npy", np.load("f/train_0_2.npy").astype(np.uint8))
    error = kmassets("fit", "f", "-k", 2, "--engine", "sklearn", "-o", "km.npz", fails=True)
    assert "train_1_2.npy: holds float32" in error


def test_ranks_of_two_states_of_a_corpus_are_not_taken_as_one(kmassets):
    audio = write_voices("audio")
    kmassets("features", audio, "--shards", 2, "-o", "f")
    files = sorted(Path(audio).rglob("*.wav"))
    for number in range(4):
        shutil.copy(files[number], files[-1].with_name(f"zz{number}.wav"))
    kmassets("features", audio, "--shards", 2, "--rank", 1, "-o", "f")
    assert "cut from another list" in kmassets("fit", "f", "-k", 2, "-o", "km.npz", fails=True)
    kmassets("features", audio, "--shards", 2, "-o", "f")
    assert f"{len(files) + 4} utterances" in kmassets("cmvn", "f", "-o", "c")


def test_a_shard_whose_receipt_is_damaged_is_still_ours(kmassets):
    audio = write_voices("audio")
    kmassets("features", audio, "-o", "f")
    Path("f/.kmassets/train_0_1.json").write_text("")
    assert "Wrote" in kmassets("features", audio, "-o", "f")
