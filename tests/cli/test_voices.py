"""The mistakes of people who convert voices, and the progress that long fits show."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from kmassets.execution.progress import Reporter
from kmassets.stages.fit.saved_progress import SavedProgress
from tests.corpora import write_voices
from tests.user_files import blobs, rvc_experiment, so_vits_centres, so_vits_project

FIT = "--per-speaker", "-k", 4, "-o"


@pytest.fixture
def project(kmassets):  # noqa: ARG001  It changes the folder.
    so_vits_project({"派蒙": blobs(80, 6), "钟离": blobs(80, 6, seed=1)})


@pytest.fixture
def bars(monkeypatch):
    """The total and the amounts of the last bar of each name."""
    seen = {}

    @contextmanager
    def progress(_self, work, total, _unit):
        seen[work] = total, []
        yield seen[work][1].append

    monkeypatch.setattr(Reporter, "progress", progress)
    return seen


@pytest.mark.usefixtures("project")
def test_the_folder_above_gives_the_same_speakers(kmassets):
    kmassets("fit", "dataset/44k", *FIT, "a.pt")
    kmassets("fit", "dataset", *FIT, "b.pt")
    assert list(so_vits_centres("b.pt")) == ["派蒙", "钟离"]
    assert Path("a.pt").read_bytes() == Path("b.pt").read_bytes()


def test_raw_audio_gives_no_cluster_model_of_mfcc(kmassets):
    assert "preprocess_hubert_f0.py" in kmassets("fit", write_voices("dataset_raw"), *FIT, "a.pt", fails=True)
    assert not Path("a.pt").exists()


@pytest.mark.usefixtures("project")
def test_a_renamed_speaker_is_named_both_ways(kmassets):
    kmassets("fit", "dataset/44k", *FIT, "a.pt")
    shutil.move("dataset/44k/钟离", "dataset/44k/zhongli")
    assert "left out of a.pt: 钟离." in kmassets("fit", "dataset/44k", *FIT, "a.pt")
    error = kmassets("index", "dataset/44k", "--config", "configs/config.json", "-o", "logs", fails=True)
    assert "has no frames of '钟离'" in error
    assert "the config has no zhongli" in error


@pytest.mark.parametrize("path", ['dataset/44k"', "“dataset/44k”"])
def test_a_stray_quotation_mark_is_pointed_out(kmassets, path):
    assert "quotation mark" in kmassets("fit", path, *FIT, "a.pt", fails=True)


def test_rvcs_folder_of_experiments_is_one_error(kmassets):
    rvc_experiment("logs/alice", blobs(80, 256))
    Path("logs/alice/1_16k_wavs").mkdir()
    Path("logs/alice/1_16k_wavs/0_0.wav").touch()
    assert f"such as {Path('logs/alice').absolute()}." in kmassets("index", "logs", "-o", "logs", fails=True)


def test_progress_moves_within_a_step_and_ends_at_its_total(kmassets, bars, monkeypatch):
    monkeypatch.setattr("kmassets.backends.cpu.backend._CHUNK_VALUES", 1)
    np.save("x.npy", blobs(10_000, 4))
    kmassets("fit", "x.npy", "-k", 50, "--passes", 2, "--restarts", 2, "--threads", 1, "-o", "c.npy")
    total, amounts = bars["Fitting"]
    assert sum(amounts) == total == 2 * (2048 + 2 * 10_000)
    assert max(amounts) <= 1024
    monkeypatch.setattr("kmassets.stages.label.labeller._BLOCK_MULTIPLICATIONS", 50 * 32 * 1000)
    kmassets("label", "x.npy", "--model", "c.npy", "--threads", 1, "-o", "lists")
    assert bars["Labelling train"] == (10_000, [1000] * 10)


def test_a_resumed_fit_counts_only_what_is_left(kmassets, bars, monkeypatch):
    def save_and_stop(checkpoint, progress):
        monkeypatch.setattr(checkpoint, "_seconds", 0)
        offer(checkpoint, progress)
        raise KeyboardInterrupt

    np.save("x.npy", blobs(3000, 4))
    command, offer = ("fit", "x.npy", "-k", 50, "--passes", 3, "-o", "c.npy"), SavedProgress.offer
    with monkeypatch.context() as patch:
        patch.setattr(SavedProgress, "offer", save_and_stop)
        kmassets(*command, fails=True)
    assert "Resuming after step 1 of 3" in kmassets(*command)
    total, amounts = bars["Fitting"]
    assert sum(amounts) == total == 6000


def test_as_many_clusters_as_frames_are_the_frames_at_once(kmassets):
    np.save("x.npy", frames := blobs(300, 6))
    assert "in 2 steps" in kmassets("fit", "x.npy", "-k", 300, "-o", "c.npy")
    np.testing.assert_array_equal(np.unique(np.load("c.npy"), axis=0), np.unique(frames, axis=0))


def least_megabytes(kmassets, *command):
    return int(re.search(r"Pass --memory (\d+)MB", kmassets(*command, "--memory", "1kB", fails=True))[1])


@pytest.mark.parametrize(("dtype", "measured"), [("f4", 144), ("f8", 312)])
def test_the_least_budget_covers_the_measured_peak(kmassets, dtype, measured):
    """The peaks are tracemalloc's, in MB, of the costliest options at this shape."""
    np.lib.format.open_memmap("x.npy", "w+", dtype, (1600, 8192))
    assert least_megabytes(kmassets, "fit", "x.npy", "-k", 400, "--threads", 1, "-o", "c.npy") > measured


@pytest.mark.usefixtures("project")
def test_a_cluster_model_that_is_read_whole_counts_against_the_budget(kmassets, monkeypatch):
    kmassets("fit", "dataset/44k", *FIT, "a.pt")
    for module in ("fit.speakers", "label.labeller"):
        monkeypatch.setattr(f"kmassets.stages.{module}.COPIES_WHEN_READ", 10**7)
    assert least_megabytes(kmassets, "label", "dataset/44k", "--model", "a.pt", "-o", "lab") > 10 * 2 * 4 * 6 * 4
    shutil.rmtree("dataset/44k/钟离")
    assert least_megabytes(kmassets, "fit", "dataset/44k", *FIT, "a.pt") == 10 * Path("a.pt").stat().st_size
