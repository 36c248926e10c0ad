"""More frames than the memory budget, or than the machine has, and many speakers. It needs Linux."""

import os
import shutil
import time

import numpy as np

from benchmarks.label import nearest_in_float64
from benchmarks.processes import KMASSETS, seconds_of, usage_of
from benchmarks.report import table, target_row
from benchmarks.workloads import frames

_UTTERANCE = 500
_CHECKED_LINES = 20
"""Of each shard, the last included."""


def measure(run):
    with run.scratch() as scratch:
        yield from _speakers(run, scratch)
        yield from _growth(run, scratch)


def _speakers(run, folder):
    narrow, count = frames(run, "narrow"), 5 if run.small else 1000
    for speaker, rows in enumerate(np.array_split(narrow, count)):
        (folder / f"many/{speaker}").mkdir(parents=True)
        np.save(folder / f"many/{speaker}/0.npy", rows)
    (folder / "one/0").mkdir(parents=True)
    for number, rows in enumerate(np.array_split(frames(run, "wide"), 500)):
        np.save(folder / f"one/0/{number}.npy", rows)
    for name, work, k in ("many", f"{count:,} speakers of narrow", 50), ("one", "wide as one speaker", 4000):
        used = usage_of(KMASSETS, "fit", folder / name, "--per-speaker", "-k", k, "-o", folder / f"{name}.npz")
        busy = used.cpu_seconds / used.seconds / run.threads
        yield target_row(f"{work}, k = {k:,}", f"{used.seconds:.1f} s, cores {busy:.0%} busy", "80% busy", busy >= 0.8)
        shutil.rmtree(folder / name)


def write_shards(run, folder, count):
    """Wide, scaled a little differently in each shard so that no row repeats."""
    wide = frames(run, "wide")
    wide = wide[: len(wide) // _UTTERANCE * _UTTERANCE]
    folder.mkdir()
    for rank in range(count):
        np.save(folder / f"train_{rank}_{count}.npy", wide * np.float32(1 + rank / 500))
        (folder / f"train_{rank}_{count}.len").write_text(f"{_UTTERANCE}\n" * (len(wide) // _UTTERANCE))
    return count * wide.nbytes / 1e9


def _evict(folder):
    for path in folder.glob("*.npy"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _read(folder):
    start, block = time.perf_counter(), bytearray(2**22)
    for path in sorted(folder.glob("*.npy")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
    return time.perf_counter() - start


def _fit_and_label(folder):
    options = folder, "--memory", "1GB"
    fit = usage_of(KMASSETS, "fit", *options, "-k", 500, "-o", folder / "out/km.npy")
    label = usage_of(KMASSETS, "label", *options, "--model", folder / "out/km.npy", "-o", folder / "out")
    return fit.seconds, label.seconds, max(fit.private_bytes, label.private_bytes) / 1e9


def _wrong_labels(folder, count):
    centroids, wrong, checked = np.load(folder / "out/km.npy").astype(np.float64), 0, 0
    for rank in range(count):
        rows = np.load(folder / f"train_{rank}_{count}.npy", mmap_mode="r")
        lines = (folder / f"out/train_{rank}_{count}.km").read_text().splitlines()
        assert len(lines) * _UTTERANCE == len(rows)
        for line in np.linspace(0, len(lines) - 1, _CHECKED_LINES, dtype=int):
            truth = nearest_in_float64(rows[line * _UTTERANCE :][:_UTTERANCE].astype(np.float64), centroids)
            wrong, checked = wrong + int((truth != np.array(lines[line].split(), int)).sum()), checked + _UTTERANCE
    return wrong, checked


def _growth(run, scratch):
    results = {}
    for count in 1, 10, *[21] * run.long:
        size = write_shards(run, folder := scratch / str(count), count)
        fit, label, private = results[count] = _fit_and_label(folder)
        wrong, checked = _wrong_labels(folder, count)
        yield target_row(
            f"{size:.1f} GB with `--memory 1GB`, k = 500",
            f"`fit` {fit:.1f} s, `label` {label:.1f} s, {private:.2f} GB private, {wrong} wrong of {checked:,}",
            "1 GB, none wrong",
            private <= 1 and not wrong,
        )
        if count == 10:
            ratio = (fit + label) / sum(results[1][:2])
            yield target_row("Ten times the frames", f"{ratio:.1f}x the time", "11x", ratio <= 11)
            yield _cold(folder, size)
        shutil.rmtree(folder)


def _cold(folder, size):
    command, times = (KMASSETS, "label", folder, "--model", folder / "out/km.npy", "-o"), []
    for attempt in range(2):
        _evict(folder)
        reading, warm = _read(folder), seconds_of(*command, folder / f"warm{attempt}")
        _evict(folder)
        times.append((reading, warm, seconds_of(*command, folder / f"cold{attempt}")))
    reading, warm, cold = np.min(times, axis=0)
    ratio = cold / max(reading, warm)
    measured = f"{cold:.1f} s, {ratio:.2f}x the longer of reading ({reading:.1f} s) and a cached run ({warm:.1f} s)"
    return target_row(f"`label`, {size:.1f} GB not in the page cache", measured, "1.25x", ratio <= 1.25)


render = table
