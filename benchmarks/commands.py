"""The commands as people run them, beside the scripts that they replace and the work that they cannot avoid."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.processes import KMASSETS, seconds_of
from benchmarks.report import seconds, table, verdict
from benchmarks.timing import best_of
from benchmarks.workloads import TRAIN, clusters, frames, recordings, shard
from kmassets import Codebook, cmvn
from kmassets.core.exact import distances_to_labels


def measure(run):
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, str(number)) for number in count())  # A new one each time, or nothing is redone.
        yield _scripts(run, "narrow", 100, 5, folders)
        if run.long:
            yield _scripts(run, "wide", 500, 50, folders)
        yield from _start_up(run, folders)
        for front_end in ("mfcc", "funasr"):
            yield _statistics(run, front_end, folders)


def _least(run, command):
    return min(seconds_of(*command()) for _ in range(1 if run.small else 7))


def _scripts(run, name, k, target, folders):
    source, k, ours = shard(run, f"{name}_held_out" if run.small else name), clusters(run, k), []
    for _ in range(3):
        model = (folder := next(folders)) / "km.bin"
        fit = seconds_of(KMASSETS, "fit", source, "-k", k, "-o", model)
        ours.append(fit + seconds_of(KMASSETS, "label", source, "--model", model, "-o", folder))
    script, theirs = (sys.executable, "-m", "benchmarks.fairseq_scripts"), folder / "theirs.bin"
    peer = seconds_of(*script, "learn", source, theirs, k) + seconds_of(*script, "dump", source, theirs, folder / "x")
    rows = frames(run, name)
    inertias = [
        distances_to_labels(rows, codebook.centroids, codebook.label(rows)).mean()
        for codebook in map(Codebook.load, (model, theirs))
    ]
    return {
        "work": f"`fit` then `label`, {name}, k = {k} (inertia {inertias[0]:.5g})",
        "peer": f"fairseq's two scripts (inertia {inertias[1]:.5g})",
        "ours_s": min(ours),
        "peer_s": peer,
        "target": target,
    }


def _start_up(run, folders):
    help_s = _least(run, lambda: (KMASSETS, "--help"))
    yield {"work": "`kmassets --help`", "peer": "a limit", "ours_s": help_s, "peer_s": 0.3, "target": 1}
    torch_s = _least(run, lambda: (sys.executable, "-c", "import torch"))
    (folder := next(folders)).mkdir()
    audio, wide = recordings(run, TRAIN)[0], frames(run, "wide")
    np.save(folder / "utterance.npy", wide[:700])
    Codebook(wide[1000:1500]).save(folder / "wide.bin")
    seconds_of(KMASSETS, "fit", audio, "-k", 100, "-o", folder / "mfcc.bin")
    for kind, source, model in ("wide frames", folder / "utterance.npy", "wide.bin"), ("flac", audio, "mfcc.bin"):
        command = KMASSETS, "label", source, "--model", folder / model, "-o"
        taken = _least(run, lambda command=command: (*command, next(folders)))
        work = f"`label`, one utterance of {kind}"
        yield {"work": work, "peer": "`import torch`", "ours_s": taken, "peer_s": torch_s, "target": 1}


def _statistics(run, front_end, folders):
    """In this process, with listing, checking, hashing and writing, against decoding on as many threads."""
    paths = recordings(run, TRAIN)

    def ours():
        cmvn(run.speech / TRAIN, next(folders), front_end=front_end, threads=run.threads, device="cpu")

    def decode():
        with ThreadPoolExecutor(run.threads) as pool:
            list(pool.map(lambda path: len(soundfile.read(path, dtype="float32")[0]), paths))

    ours()
    return {
        "work": f"CMVN from {len(paths)} flac files, {front_end}",
        "peer": "decoding alone",
        "ours_s": best_of(ours, run)[0],
        "peer_s": best_of(decode, run)[0],
        "target": 0.67,
    }


def render(rows):
    return table(
        [
            {
                "Work": row["work"],
                "Seconds": seconds(row["ours_s"]),
                "Against": row["peer"],
                "Its seconds": seconds(row["peer_s"]),
                "Ratio": f"{row['peer_s'] / row['ours_s']:.2f}x",
                "Target": verdict(row["peer_s"] / row["ours_s"], row["target"]),
            }
            for row in rows
        ]
    )
