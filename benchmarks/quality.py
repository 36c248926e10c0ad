"""What evaluating and sweeping cost."""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.report import table, target_row
from benchmarks.timing import best_of
from kmassets.analysis.evaluate import evaluate
from kmassets.analysis.sweep.run import Grid, sweep
from kmassets.backends.compute import Compute
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.plan import FitSettings
from kmassets.core.rows import Rows
from kmassets.corpus.input import Input, open_corpus
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import KmWriter

SWEPT = 100, 200, 500, 1000, 2000


def measure(run):
    yield from _time_evaluation(run)
    yield from _time_sweep(run)


render = table


def _time_evaluation(run):
    """100 million labels of 500 units, alone and against 40 phones. The memory is all that Python allocates."""
    count = 10**6 if run.small else 10**8
    with tempfile.TemporaryDirectory() as name:
        labels, phones = (_random_labels(Path(name) / f"{k}.km", count, k) for k in (500, 40))
        for how, reference in (("alone", None), ("against a reference", phones)):
            work = partial(evaluate, labels, reference=reference)
            tracemalloc.start()  # This call also warms up the timed ones.
            work()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            taken, _ = best_of(work, run)
            measured = f"{taken:.1f} s, {peak / 1e6:.0f} MB"
            yield target_row(f"Evaluate {count:,} labels {how}", measured, "10 s", taken < 10)


def _random_labels(path, count, k):
    rng = np.random.default_rng(k)
    with path.open("wb") as file:
        writer = KmWriter(file)
        for _ in range(count // 10**6):
            writer.write(rng.integers(k, size=10**6, dtype=np.int32), np.arange(500, 10**6 + 1, 500))
    return path


def _time_sweep(run):
    """From the shard's file to five codebooks and their page, against five bare fits of the same rows in memory."""
    for name in ("narrow", "wide"):
        rows, ks = workloads.frames(run, name), sorted({workloads.clusters(run, k) for k in SWEPT})
        with (
            tempfile.TemporaryDirectory() as folder,
            Executor(Compute.choose(device="cpu", threads=run.threads)) as executor,
        ):
            source = Input(workloads.shard(run, name), name)
            if run.small:
                np.save(Path(folder) / "rows.npy", rows)
                source = Input(Path(folder) / "rows.npy")
            _fits(rows[:2000], [10], executor)
            _sweep(source, [10], folder, executor)
            fits, _ = best_of(partial(_fits, rows, ks, executor), run)
            swept, _ = best_of(partial(_sweep, source, ks, folder, executor), run)
        measured = f"{swept:.2f} s, {swept / fits:.2f}x the bare fits in memory"
        yield target_row(f"Sweep {name}, k = {', '.join(map(str, ks))}", measured, "1.5x", swept < 1.5 * fits)


def _fits(rows, ks, executor):
    for k in ks:
        fit_centroids(executor.backend, lambda sample: Rows([rows], sample), rows.shape, FitSettings(k))


def _sweep(source, ks, folder, executor):
    sweep(open_corpus(source), Grid(ks), Path(tempfile.mkdtemp(dir=folder)), executor)
