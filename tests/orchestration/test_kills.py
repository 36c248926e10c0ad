"""A short round of the harness. `python -m benchmarks.kill_harness` is the long one."""

import random

import pytest

from benchmarks import kill_harness


@pytest.mark.slow
@pytest.mark.parametrize("start", ["empty", "grown by different audio"])
def test_kills_a_full_disk_and_two_runs_at_once(tmp_path, start):
    trial = kill_harness.Trial(tmp_path, start)
    kill_harness.kill(trial, 3, random.Random(0))
    assert kill_harness.starve(trial, 80_000)


@pytest.mark.parametrize("name", ["train.km", "valid.km"])
def test_the_harness_sees_a_cut_file_and_a_mismatched_pair(tmp_path, name):
    trial = kill_harness.Trial(tmp_path, "grown by different audio")
    trial.check_whole()
    content = trial.after[f"labels/{name}"]
    (trial.folder / "out" / "labels" / name).write_bytes(content[:-9] if name == "train.km" else content)
    with pytest.raises(AssertionError, match=name):
        trial.check_whole()
