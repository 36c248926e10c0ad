"""Labelling: every peer and us on the same arrays, with the answers checked in float64."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import limit, peers
from benchmarks.report import seconds, table, verdict
from benchmarks.timing import best_of
from benchmarks.workloads import VOICE_ROWS, clusters, frames, utterances
from kmassets import Codebook, KMeans
from kmassets.backends.cpu.backend import CpuBackend
from kmassets.core.origin import Origin

OURS = "kmassets"
_CHECKED_ROWS = 10_000
_OTHER_ROWS = 100_000
_ANY_SHAPE = 2.2  # The target of shapes that nothing is tuned to.


class Shape(NamedTuple):
    name: str
    calls: list[np.ndarray]
    """The frames of each call."""
    centroids: np.ndarray
    target: float | None


def fitted(run, name, rows, k, target):
    """One call on ``rows``, with a codebook fitted to them."""
    model = KMeans(clusters(run, k), effort="quick", random_state=0, compute_labels=False).fit(rows)
    return Shape(name, [np.ascontiguousarray(rows)], model.cluster_centers_, target)


def hubert(run, target):
    """Real HuBERT-large frames, repeated, with a published codebook. They lie beside the speech folder."""
    features = run.speech.parent / "fairseq/hubert_tests/sample.large.L20.npy"
    model = run.speech.parent / "kmeans/km_100h_c500/km_feat_layer_20"
    if not (features.exists() and model.exists()):
        print(f"Skipped the HuBERT features: they need {features} and {model}.")
        return
    centroids = np.fromfile(model, "<f4", 500 * 1024, offset=767).reshape(500, 1024)  # Read without unpickling.
    yield Shape(
        "HuBERT large, repeated", [np.tile(np.load(features), (5 if run.small else 168, 1))], centroids, target
    )


def _shapes(run):
    wide = frames(run, "wide")
    yield (narrow := fitted(run, "narrow", frames(run, "narrow"), 100, _ANY_SHAPE))
    yield (wide_500 := fitted(run, "wide", wide, 500, 4))
    yield fitted(run, "wide", wide, 2000, 5)
    voice = fitted(run, "voice's codebook, held-out rows", wide[:VOICE_ROWS], 10_000, 9)
    yield voice._replace(calls=[frames(run, "wide_held_out")])
    noise = np.random.default_rng(0).standard_normal(wide[:_OTHER_ROWS].shape, np.float32)
    yield fitted(run, "noise, which does not prune", noise, 2000, _ANY_SHAPE)
    yield fitted(run, "filter banks", frames(run, "fbank")[: 3 * _OTHER_ROWS], 200, _ANY_SHAPE)
    yield fitted(run, "part of wide", wide[:_OTHER_ROWS, :128], 100, _ANY_SHAPE)
    yield fitted(run, "part of wide", wide[:_OTHER_ROWS, :256], 1000, _ANY_SHAPE)
    yield fitted(
        run, "wide, widened", np.hstack([wide[:_OTHER_ROWS], wide[::-1][:_OTHER_ROWS, :256]]), 500, _ANY_SHAPE
    )
    yield from hubert(run, _ANY_SHAPE)
    for shape, target in (narrow, 2), (wide_500, None):
        yield Shape(f"{shape.name}, few rows", [shape.calls[0][:2000]], shape.centroids, None)
        yield Shape(f"{shape.name}, an utterance a call", utterances(run, shape.name)[:100], shape.centroids, target)


def measure(run):
    return (race(run, shape) for shape in _shapes(run))


def race(run, shape):
    """Our time includes starting threads and preparing the centroids. The peers' models are built beforehand."""

    def ours():
        if len(shape.calls) > 1:
            return Codebook(shape.centroids, threads=run.threads).label
        return CpuBackend(run.threads).labeller(shape.centroids)

    contestants = {OURS: lambda calls: list(map(ours(), calls))}
    for name, label in peers.labellers(shape.centroids).items():
        contestants[name] = lambda calls, label=label: list(map(label, calls))
    times, answers = {}, {}
    for name, label_all in contestants.items():
        label_all(shape.calls if name == OURS else [shape.calls[0][:2000]])  # Only many rows compile our pruning.
        times[name], labels = best_of(partial(label_all, shape.calls), run)
        answers[name] = np.concatenate(labels)
    rows = shape.calls[0] if len(shape.calls) == 1 else np.concatenate(shape.calls)
    wrong = _count_wrong(rows, shape.centroids, answers)
    assert max(wrong.values()) < len(rows) / 100, f"more wrong labels than rounding explains: {wrong}"
    sample = shape.calls[0][:: -(-len(shape.calls[0]) // 48)]
    precision = CpuBackend(1).screen(shape.centroids, Origin.among(shape.centroids), sample, exact=True).precision
    return {
        "workload": shape.name,
        "rows": len(rows),
        "dim": rows.shape[1],
        "k": len(shape.centroids),
        "target": shape.target,
        "seconds": times,
        "wrong": wrong,
        "precision": precision,
        "limit": limit.operations_per_second(run, precision),
    }


def _count_wrong(rows, centroids, answers):
    """Against float64, on every row where two contestants differ and on an even sample of the rest."""
    checked = np.any([labels != answers[OURS] for labels in answers.values()], axis=0)
    checked[:: max(1, len(rows) // _CHECKED_ROWS)] = True
    checked, centroids = np.flatnonzero(checked), centroids.astype(np.float64)
    parts = np.array_split(checked, -(-len(checked) // 1000))
    truth = np.concatenate([nearest_in_float64(rows[part].astype(np.float64), centroids) for part in parts])
    return {name: int((labels[checked] != truth).sum()) for name, labels in answers.items()}


def nearest_in_float64(rows, centroids):
    """Direct distances decide wherever float64 products leave any doubt."""
    squares = np.square(centroids).sum(axis=1)
    scores = squares - 2 * rows @ centroids.T
    doubt = 1e-9 * (np.square(rows).sum(axis=1) + squares.max())
    labels, close = scores.argmin(axis=1), scores <= (scores.min(axis=1) + doubt)[:, None]
    for row in np.flatnonzero(close.sum(axis=1) > 1):
        labels[row] = np.square(rows[row] - centroids).sum(axis=1).argmin()
    return labels


def render(rows):
    limits = ", ".join(sorted({f"{row['precision']} {row['limit'] / 1e9:,.0f}" for row in rows}))
    return (
        f"{table([_cells(row) for row in rows])}\n\n"
        "Cells give seconds, and in brackets the labels that float64 distances contradict. Those are counted on every "
        f"row where two libraries differ and on at least {_CHECKED_ROWS:,} rows in all, where there are as many. "
        "The share sets our whole call, at 2 x rows x columns x k operations, against a loop of the kernel's "
        f"multiply-add that touches no memory (billions of operations a second: {limits}). Pruning skips most of "
        "those operations, so the share can pass 100%."
    )


def _cells(row):
    times = row["seconds"]
    ratio = min(time for name, time in times.items() if name != OURS) / times[OURS]
    share = 2 * row["rows"] * row["dim"] * row["k"] / times[OURS] / row["limit"]
    return {
        "Workload": row["workload"],
        "Frames": f"{row['rows']:,} x {row['dim']}",
        "k": f"{row['k']:,}",
        **{name: f"{seconds(time)} ({row['wrong'][name]})" for name, time in times.items()},
        "Against the fastest": f"{ratio:.2f}x",
        "Target": verdict(0 if row["wrong"][OURS] else ratio, row["target"]),
        "Share of the limit": f"{share:.0%} of {row['precision']}",
    }
