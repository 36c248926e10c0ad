"""What Dagster costs a large project. It needs 15 GB of disk."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.report import table, target_row
from benchmarks.toy_project import write_tones

SHARDS, SPEAKERS, UTTERANCES, SECONDS = 200, 2000, 100_000, 3
_SETTINGS = """\
[splits]
train = "audio"
[features]
front_end = "mfcc"
shards = {shards}
[codebook]
k = 500
[speakers]
k = 50
"""
_LOAD = "from kmassets.definitions import defs; defs.get_repository_def().load_all_definitions()"
_STAGES = "import sys; from benchmarks.toy_project import run_stages; run_stages(sys.argv[1])"


def _speakers(shrink):
    return [f"s{number:04}" for number in range(SPEAKERS // shrink)]


def _build(folder, shrink):
    shutil.rmtree(folder / "audio", ignore_errors=True)
    write_tones(folder / "audio", _speakers(shrink), range(UTTERANCES // SPEAKERS), seconds=SECONDS)
    (folder / "kmassets.toml").write_text(_SETTINGS.format(shards=max(1, SHARDS // shrink)), encoding="utf-8")


def measure(run):
    """Each figure is a whole process, start-up included."""
    with run.scratch() as folder:
        command = "-m", "kmassets", "run", str(folder)
        _build(folder, SPEAKERS // 2)
        _timed(folder, *command)  # Compiles the kernels, and makes Dagster's databases and matplotlib's font list.
        shutil.rmtree(folder / "out")
        _build(folder, 100 if run.small else 1)
        direct = _timed(folder, "-c", _STAGES, str(folder))
        shutil.rmtree(folder / "out")
        full = _timed(folder, *command)
        loading, unchanged = min(_timed(folder, "-c", _LOAD) for _ in range(3)), _timed(folder, *command)
        yield target_row("Load the definitions", f"{loading:.1f} s", "3 s", loading < 3)
        yield target_row("`kmassets run`, nothing changed", f"{unchanged:.1f} s", "10 s", unchanged < 10)
        added = full / direct - 1
        measured = f"{full:.0f} s; the stages alone {direct:.0f} s, so Dagster, checks and plots add {added:.1%}"
        yield target_row("`kmassets run` from nothing", measured, "10%", added < 0.1)
        added = [f"t{name}" for name in _speakers(1)[:: 100 * (1 + 99 * run.small)]]
        write_tones(folder / "audio", added, range(UTTERANCES // SPEAKERS), seconds=SECONDS)
        share = (grown := _timed(folder, *command)) / full
        measured = f"{grown:.0f} s: {share:.1%} of the run from nothing"
        yield target_row("`kmassets run`, 1% more audio in new folders", measured, "5%", share <= 0.05)


render = table


def _timed(folder, *arguments):
    started, environment = time.perf_counter(), os.environ | {"KMASSETS_CONFIG": str(folder)}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, *arguments], cwd=root, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
