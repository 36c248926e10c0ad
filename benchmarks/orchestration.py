"""What Dagster costs a large project: ``python -m benchmarks.orchestration FOLDER [--shrink N]``."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.toy_project import write_tones

SHARDS, SPEAKERS, UTTERANCES = 200, 2000, 100_000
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


def build_project(folder, *, shrink=1, seconds=1.0):
    """It takes 32 kB of audio and 16 kB of features for each second of each utterance."""
    speakers = [f"s{number:04}" for number in range(SPEAKERS // shrink)]
    shutil.rmtree(folder / "audio", ignore_errors=True)
    write_tones(folder / "audio", speakers, range(UTTERANCES // SPEAKERS), seconds=seconds)
    (folder / "kmassets.toml").write_text(_SETTINGS.format(shards=max(1, SHARDS // shrink)), encoding="utf-8")


def measure_project(folder, *, shrink=1, seconds=1.0):
    """Rows of ``work``, ``seconds`` and ``target``, in seconds or None. Each is a whole process, start-up included.

    :param folder: a new or empty one.
    :param shrink: divides the numbers of shards, speakers and utterances.
    """
    folder = Path(folder).absolute()
    if folder.exists() and any(folder.iterdir()):
        raise SystemExit(f"{folder} is not empty.")
    run = "-m", "kmassets", "run", str(folder)
    build_project(folder, shrink=SPEAKERS // 2)
    _timed(folder, *run)  # Compiles the kernels, and makes Dagster's databases and matplotlib's font list.
    shutil.rmtree(folder / "out")
    build_project(folder, shrink=shrink, seconds=seconds)
    direct = _timed(folder, "-c", _STAGES, str(folder))
    shutil.rmtree(folder / "out")
    full = _timed(folder, *run)
    return [
        {"work": "Load the definitions", "seconds": min(_timed(folder, "-c", _LOAD) for _ in range(3)), "target": 3},
        {"work": "`kmassets run`, nothing changed", "seconds": _timed(folder, *run), "target": 10},
        {"work": "The stages called directly", "seconds": direct, "target": None},
        {"work": "`kmassets run` from nothing", "seconds": full, "target": None},
        {"work": "Added by Dagster, the checks and the plots", "seconds": full - direct, "target": direct / 10},
    ]


def _timed(folder, *arguments):
    started, environment = time.perf_counter(), os.environ | {"KMASSETS_CONFIG": str(folder)}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, *arguments], cwd=root, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--shrink", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of each utterance")
    for row in measure_project(**vars(parser.parse_args())):
        print(f"{row['work']}: {row['seconds']:.1f} s" + (f", target {row['target']:.1f} s" if row["target"] else ""))
