"""Kills ``kmassets run``, starves it of disk and runs it twice at once: ``python -m benchmarks.kill_harness``.

After each blow, every visible output must be that of the last finished run or of an undisturbed one, and the files
that training reads together must all be from the same. The run that gets through must give the undisturbed bytes.
"""

import argparse
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.toy_project import write_tones
from kmassets import Project

_SETTINGS = """\
[splits]
train = "train"
valid = "valid"
[features]
front_end = "mfcc"
shards = 3
[codebook]
k = 12
effort = "quick"
[speakers]
k = 4
"""
STARTS = {"empty": None, "grown by similar audio": 1.0, "grown by different audio": 1.7}
"""The pitch of the audio that is added to a finished project."""

# Runs are forked from a process that has loaded the libraries, so that blows land in the work and not in the imports.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["kmassets.orchestration.launch", "numba", "matplotlib.figure", "soundfile"])


def outputs(folder):
    """The content of every file that a user sees."""
    paths = (path.relative_to(folder / "out") for path in (folder / "out").rglob("*") if path.is_file())
    return {path.as_posix(): (folder / "out" / path).read_bytes() for path in paths if "/." not in f"/{path}"}


class Trial:
    """A project at one starting point, and what an undisturbed run makes of it."""

    def __init__(self, scratch, start):
        self.folder, self._saved = scratch / "project", scratch / "saved"
        write_tones(self.folder / "train", "abc", range(8))
        write_tones(self.folder / "valid", "ab", range(100, 102))
        (self.folder / "kmassets.toml").write_text(_SETTINGS, encoding="utf-8")
        if STARTS[start]:
            Project(self.folder).run()
            write_tones(self.folder / "train", "b", range(8, 9 if STARTS[start] == 1 else 30), pitch=STARTS[start])
        shutil.copytree(self.folder, self._saved)
        self.before = outputs(self.folder)
        Project(self.folder).run()
        self.after = outputs(self.folder)
        self.reset()

    def reset(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self._saved, self.folder)

    def check_whole(self):
        """No output looks finished that is not."""
        now = outputs(self.folder)
        for name, content in now.items():
            assert content in {self.before.get(name), self.after.get(name)}, f"{name} is from no finished run"
        together = [
            [f"{folder}/{split}.{suffix}" for split in ("train", "valid") for suffix in ("km", "tsv")]
            for folder in ("labels", "speaker_labels")
        ]
        together += [
            ["cmvn/cmvn.json", "cmvn/am.mvn"],
            ["models/codebook.npz", "models/km.bin", "models/centroids.npy"],
        ]
        together += [[name, name.replace(".npy", ".len")] for name in now if name.startswith("features/")]
        for names in together:
            states = self.before, self.after
            assert any(all(now[n] == state.get(n) for n in names if n in now) for state in states), f"{names} differ"
        for label_set in (self.folder / "out" / "label_sets").glob("[!.]*"):
            missing = [name for name in self.after if label_set.name in name and name not in now]
            assert not missing, f"a set lacks {missing}"

    def check_finished(self):
        now = outputs(self.folder)
        different = sorted(name for name in now | self.after if now.get(name) != self.after.get(name))
        assert not different, f"{different} are not an undisturbed run's"

    def launch(self, most_bytes=None):
        process = _PROCESSES.Process(target=_run, args=(self.folder, most_bytes))
        process.start()
        return process

    def finish(self, *processes):
        for process in processes:
            process.join(300)
            assert process.exitcode == 0, (self.folder / "log").read_text()
        self.check_finished()
        self.reset()


def _run(folder, most_bytes):
    from kmassets.cli import main

    with (folder / "log").open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    if most_bytes:  # The write that crosses it fails half done, as on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    main(["run", str(folder)])


def kill(trial, count, chance):
    """Kill run after run, each resuming the last, and start again whenever one gets through."""
    trial.finish(trial.launch(), trial.launch())
    started = time.monotonic()
    trial.finish(trial.launch())
    longest, landed = time.monotonic() - started, 0
    while landed < count:
        process = trial.launch()
        process.join(chance.uniform(0, longest))
        process.kill()
        process.join()
        if process.exitcode == -signal.SIGKILL:
            landed += 1
            trial.check_whole()
        else:
            trial.finish(process)
    trial.finish(trial.launch())


def starve(trial, most_bytes):
    """Return whether the limit on the size of files stopped the run."""
    process = trial.launch(most_bytes)
    process.join(300)
    said = (trial.folder / "log").read_text()
    assert process.exitcode == 0 or "Free some space" in said or "its disk has room" in said, said
    assert "Traceback" not in said, said
    trial.check_whole()
    trial.finish(trial.launch())
    return process.exitcode != 0


def main(kills, seed):
    chance, done = random.Random(seed), Counter()
    for number, start in enumerate(STARTS):
        with tempfile.TemporaryDirectory() as scratch:
            trial, count = Trial(Path(scratch), start), len(range(number, kills, len(STARTS)))
            kill(trial, count, chance)
            done["kills"] += count
            done["pairs of runs"] += 1
            done["full disks"] += sum(starve(trial, round(2 ** chance.uniform(12, 18))) for _ in range(2))
        print(f"Passed from a project that is {start}. So far: {dict(done)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
