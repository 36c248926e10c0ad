"""The summary says "Train with" only of a folder that fairseq can train on."""

from pathlib import Path

import numpy as np
import pytest

import kmassets as km
from tests.corpora import write_audio, write_shards

MFCC = "--model", "km.npy", "--front-end", "mfcc"


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    """Four recordings of 1, 1, 1 and 2 seconds, and a codebook that names no front end."""
    monkeypatch.chdir(tmp_path)
    np.save("km.npy", np.random.default_rng(0).normal(0, 10, (4, 39)).astype(np.float32))
    for seed, name in enumerate("abcd"):
        write_audio(Path(f"audio/{name}.wav"), 1 + (name == "d"), seed=seed)


def manifest(names="abcd"):
    return f"{Path('audio').absolute()}\n" + "".join(f"{n}.wav\t{16000 * (1 + (n == 'd'))}\n" for n in names)


def test_one_rank_is_not_the_split(kmassets):
    said = kmassets("label", "audio", *MFCC, "-o", "labels", "--shards", 2, "--rank", 1)
    assert "train, rank 1 of 2: 296 labels on 2 lines" in said
    assert "Train with" not in said
    assert "train, rank 0 of 2" in kmassets("features", "audio", "-o", "feat", "--shards", 2, "--rank", 0)


def test_stored_shards_need_the_manifest_that_they_were_made_from(kmassets):
    shards = write_shards("feat", [np.ones((frames, 39)) for frames in (49, 49, 49, 99)])
    command = "label", shards, "--model", "km.npy", "--rate", 50, "-o", "labels", "--trust"
    assert "fairseq needs a manifest" in kmassets(*command)
    Path("list.tsv").write_text(manifest("abdc"))
    assert "unlike 2 lines, such as that of d" in kmassets(*command, "--manifest", "list.tsv")
    Path("list.tsv").write_text(manifest())
    assert "Train with" in kmassets(*command, "--manifest", "list.tsv")


def test_features_outlive_their_audio(kmassets):
    km.extract("audio", "feat")
    Path("audio").rename("moved")
    command = "label", "feat", "--model", "km.npy", "-o", "labels"
    assert "audio/a.wav is not there" in kmassets(*command)
    assert "Train with" in kmassets(*command, "--root", "moved")
    assert Path("labels/train.tsv").read_text() == manifest().replace("/audio\n", "/moved\n")
    assert "feat/a.wav is not there" in kmassets(*command, "--root", "feat")


@pytest.mark.parametrize(
    ("change", "suits"),
    [
        (lambda text: text.replace("\n", "\r\n"), True),
        (lambda text: text + "\n", False),
        (lambda text: "\ufeff" + text, False),
        (lambda text: text.replace("\t", ","), False),
        (lambda text: text.replace(f"{Path.cwd()}/", ""), False),
        (lambda text: "".join(f"{Path.cwd()}/audio/{row}\n" for row in text.splitlines()[1:]), False),
    ],
)
def test_a_users_own_manifest_may_be_one_that_only_we_read(kmassets, change, suits):
    Path("train.tsv").write_bytes(change(manifest()).encode())
    said = kmassets("label", "train.tsv", *MFCC, "-o", ".")
    assert ("Train with" in said, "needs train.tsv to hold" in said) == (suits, not suits)


@pytest.mark.parametrize("command", [("label", "audio", *MFCC), ("features", "audio")])
def test_a_users_own_manifest_is_compared_again_when_it_changes(kmassets, command):
    Path("out").mkdir()
    Path("out/train.tsv").write_text(manifest())
    kmassets(*command, "-o", "out")
    Path("out/train.tsv").write_text(manifest("bacd"))
    assert "train.tsv: is there already" in kmassets(*command, "-o", "out", fails=True)
    Path("out/train.tsv").unlink()
    kmassets(*command, "-o", "out")
    assert Path("out/train.tsv").read_text() == manifest()


@pytest.mark.parametrize(
    ("name", "channels", "loadable"), [("10:30.flac", 1, True), ("10:30.WAV", 1, False), ("two.wav", 2, False)]
)
def test_files_that_fairseq_would_not_find_or_would_mix(kmassets, name, channels, loadable):
    write_audio(Path("audio", name), channels=channels)
    command = "label", "audio", *MFCC, "--option", "channels=first", "-o", "labels"
    assert ("Train with" in kmassets(*command)) == loadable
    kmassets(*command, "--write-audio")
    assert (name in Path("labels/train.tsv").read_text()) == loadable


def test_a_folders_splits_come_from_one_front_end(kmassets):
    kmassets("label", "audio", *MFCC, "-o", "labels")
    command = "label", "audio", *MFCC, "--option", "channels=first", "-o", "labels", "--split", "valid"
    assert "train are from frames of channels = mean" in kmassets(*command, fails=True)
    assert not Path("labels/valid.km").exists()
    assert "Label train again" in kmassets(*command, "--replace")


def test_replacing_the_codebook_says_which_splits_went(kmassets):
    kmassets("label", "audio", *MFCC, "-o", "labels")
    np.save("km.npy", np.load("km.npy")[:3])
    said = kmassets("label", "audio", *MFCC, "-o", "labels", "--split", "valid", "--replace")
    assert "Removed the labels of train" in said


def test_the_dictionary_is_named_when_it_is_written(kmassets):
    command = "label", "audio", *MFCC, "-o", "labels"
    assert ["dict.km.txt" in kmassets(*command) for _ in range(2)] == [True, False]
    Path("labels/dict.km.txt").unlink()
    assert "Wrote labels/dict.km.txt" in kmassets(*command)


def test_a_result_does_not_read_what_has_replaced_its_files():
    features = km.extract("audio", "feat")
    labels = km.label(features, "km.npy", "labels", trust=True)
    km.label(features, km.fit(features, 9), "labels", replace=True)
    km.extract("audio", "feat", front_end="wenet", replace=True)
    for result in features, labels:
        with pytest.raises(km.KmassetsError, match="replaced by another run"):
            list(result)


def test_a_manifest_as_r_writes_it():
    Path("list.tsv").write_text(manifest().replace("16000", "1.6e+04"))
    shards = write_shards("feat", [np.ones((frames, 39)) for frames in (49, 49, 49, 99)])
    km.label(shards, "km.npy", "labels", manifest="list.tsv", rate=50, trust=True)
    assert Path("labels/train.tsv").read_text() == manifest()
