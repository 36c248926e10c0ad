"""The fit section's races of one setting against one peer: a huge k, small speakers, and a repeated row."""

from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.processes import KMASSETS, seconds_of
from benchmarks.report import outcome, seconds
from benchmarks.timing import best_of
from benchmarks.workloads import byte_vectors, clusters, fitted, frames, inertia
from kmassets.formats.codebooks import read_codebook

_SPEAKER_ROWS, _SPEAKER_K = 950, 50


def measure(run):
    vectors = byte_vectors(run, "wide"), byte_vectors(run, "wide_held_out")
    yield _race(run, "Byte vectors", *vectors, clusters(run, 65_536), "quick", "superkmeans default", 2)
    repeated = frames(run, "wide")[:30_000].copy()
    repeated[np.random.default_rng(0).permutation(len(repeated))[::2]] = repeated[0]
    held_out = frames(run, "wide_held_out")
    yield _race(run, "Wide, half of it one row", repeated, held_out, 300, "standard", "faiss default", None)
    yield _speakers(run)


def _race(run, name, train, held_out, k, effort, peer, target):
    results = []
    for fit, rows in (partial(fitted, effort), train), (peers.FITS[peer], train.astype(np.float32, copy=False)):
        fit(rows[:30_000], min(k, 2100))
        taken, centroids = best_of(partial(fit, rows, k), run)
        results.append((taken, inertia(run, train, centroids), inertia(run, held_out, centroids)))
    return _row(f"{name}, {len(train):,} x {train.shape[1]}, k = {k:,}, `{effort}`", peer, *results, target)


def _speakers(run):
    """Each speaker is a stretch of narrow, and the next stretch is held out. faiss's time is its training alone."""
    narrow = frames(run, "narrow")
    speakers = narrow[: len(narrow) // _SPEAKER_ROWS * _SPEAKER_ROWS].reshape(-1, _SPEAKER_ROWS, narrow.shape[1])

    def judged(taken, codebooks):
        own, following = (
            np.mean([inertia(run, *pair) for pair in zip(rows, codebooks, strict=False)])
            for rows in (speakers, speakers[1:])
        )
        return taken, own, following

    peer = peers.FITS["faiss default"]
    theirs = judged(*best_of(lambda: [peer(rows, _SPEAKER_K) for rows in speakers], run))
    work = f"{len(speakers):,} speakers of {_SPEAKER_ROWS} narrow frames, k = {_SPEAKER_K}"
    with run.scratch() as folder:
        for number, rows in enumerate(speakers):
            (own := folder / "speakers" / f"{number:04}").mkdir(parents=True)
            np.save(own / "frames.npy", rows)
        command = KMASSETS, "fit", folder / "speakers", "--per-speaker", "-k", _SPEAKER_K, "-o"
        taken = min(seconds_of(*command, folder / f"{turn}.npz") for turn in range(2))
        ours = judged(taken, [own.centroids for own in read_codebook(folder / "0.npz").values()])
    return _row(f"{work}, the whole of `kmassets fit --per-speaker`", "faiss default", ours, theirs, 2)


def _row(work, peer, ours, theirs, target):
    ratio = theirs[0] / ours[0]
    wanted = f"its inertia, {target}x sooner" if target else "its inertia"
    return {
        "Work": work,
        "Peer": peer,
        "Seconds": f"{seconds(ours[0])} ({seconds(theirs[0])})",
        "Inertia": f"{ours[1]:#.5g} ({theirs[1]:#.5g})",
        "Held out": f"{ours[2]:#.5g} ({theirs[2]:#.5g})",
        "Ratio": f"{ratio:.2f}x",
        "Target": outcome(wanted, ours[1] <= theirs[1] and ratio >= (target or 0)),
    }
