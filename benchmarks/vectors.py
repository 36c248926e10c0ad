"""The whole ``fit`` command on a .bvecs file, against faiss's training alone at equal rows and passes."""

import time

import faiss
import numpy as np

from benchmarks.processes import KMASSETS, seconds_of
from benchmarks.report import seconds, table
from benchmarks.workloads import byte_vectors, clusters, inertia

_DIM, _PASSES = 128, 2


def measure(run):
    rows = byte_vectors(run, "wide")
    with run.scratch() as folder:
        header = np.broadcast_to(np.array([_DIM], "<i4").view(np.uint8), (len(rows), 4))
        np.hstack([header, rows]).tofile(folder / "base.bvecs")
        for k in sorted({clusters(run, 4096), clusters(run, 65_536)}):
            for name, options in (f"{_PASSES} passes", ["--passes", _PASSES]), ("quick", ["--effort", "quick"]):
                model = folder / f"{k}{name}.npy"
                taken = seconds_of(KMASSETS, "fit", folder / "base.bvecs", "-k", k, *options, "-o", model)
                yield _row(run, rows, f"`kmassets fit`, {name}", taken, np.load(model))
            peer = faiss.Kmeans(_DIM, k, niter=_PASSES, min_points_per_centroid=1, max_points_per_centroid=len(rows))
            floats, start = rows.astype(np.float32), time.perf_counter()
            peer.train(floats)
            yield _row(run, rows, f"faiss, {_PASSES} passes, in memory", time.perf_counter() - start, peer.centroids)


def _row(run, rows, work, taken, centroids):
    return {
        "Vectors": f"{len(rows):,} x {_DIM}",
        "k": f"{len(centroids):,}",
        "Work": work,
        "Seconds": seconds(taken),
        "Inertia": f"{inertia(run, rows, centroids):.5g}",
    }


render = table
