"""What was made of frames that the first release got wrong is redone, and nothing else."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from kmassets import Project

COMPRESSED = ["a/mpeg", "a/opus", "a/vorbis"]


@pytest.mark.parametrize(
    ("name", "decoded"),
    [("rounded", ["u01"]), ("resampled", ["narrow"]), ("chunked", ["long"])],
)
def test_only_wrong_features_are_extracted_again(rerun, calls, name, decoded):
    path = Path("steps", name, "train_0_1.npy")
    before = np.load(path)
    rerun(name)
    rerun(name)
    assert calls.decoded == decoded
    after = np.load(path)
    assert not np.array_equal(after, before)
    if name != "chunked":  # From scratch, the encoder would not be given normalised audio.
        shutil.rmtree(path.parent)
        rerun(name)
        np.testing.assert_allclose(after, np.load(path), atol=0.01)


def test_only_compressed_audio_is_labelled_again(rerun, calls):
    path = Path("steps/compressed/train.km")
    rerun("compressed labels")
    rerun("compressed labels")
    assert sorted(calls.decoded) == COMPRESSED
    after = path.read_bytes()
    shutil.rmtree(path.parent)
    rerun("compressed labels")
    assert after == path.read_bytes()


@pytest.mark.parametrize(
    ("name", "made"), [("compressed statistics", "compressed_cmvn/cmvn"), ("speechbrain", "steps/speechbrain.pt")]
)
def test_a_wrong_file_is_made_once_more(rerun, calls, name, made):
    rerun(name)
    rerun(name)
    assert calls.made == [made]


@pytest.mark.parametrize(
    ("name", "file"),
    [("compressed codebook", "compressed.bin"), ("codebook of compressed features", "compressed.npz")],
)
@pytest.mark.parametrize("edited", [False, True])
def test_a_codebook_outlasts_corrected_frames_but_not_other_audio(rerun, name, file, edited):
    before = Path("steps", file).read_bytes()
    if edited:
        shutil.copyfile("valid/a/0.flac", "formats/a/0.wav")
    rerun(name)
    rerun(name)
    assert (Path("steps", file).read_bytes() != before) == edited


def test_audio_that_is_now_refused_leaves_the_outputs(rerun, calls):
    assert len(Path("steps/cut/train_0_1.len").read_text().split()) == 2
    assert all("short.mp3: the file is truncated" in printed for printed in rerun("truncated"))
    rerun("truncated")
    assert calls.made == ["cut/train_0_1", "cut_cmvn/cmvn"]
    assert Path("steps/cut/train_0_1.len").read_text() == "18\n"


def test_a_project_keeps_the_meaning_of_its_units(kmassets, calls):
    old = Project("mixed").codebook
    Project("mixed").run()
    assert sorted(calls.decoded) == COMPRESSED
    facts = json.loads(Path("mixed/out/models/.kmassets/choice.json").read_text())["facts"]
    assert facts["decision"] in {"kept", "replaced"}
    assert facts["previous"] == old.id
    assert old.label(Project("mixed").codebook.centroids).tolist() == [0, 1, 2, 3]
    assert Project("mixed").pending() == []
    kmassets("label", "formats", "--model", "mixed/out/models/codebook.npz", "-o", "labels")
    assert Path("mixed/out/labels/train.km").read_bytes() == Path("labels/train.km").read_bytes()


def test_a_speaker_without_wrong_frames_is_not_fitted_again(calls):
    Project("mixed").run()
    assert calls.speakers == ["a"]
