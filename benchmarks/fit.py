"""Fitting: how soon one of our efforts reaches the inertia of each library setting."""

from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from benchmarks import hard_fits, peers
from benchmarks.report import seconds, table, verdict
from benchmarks.timing import best_of
from benchmarks.workloads import VOICE_ROWS, clusters, fitted, frames, inertia

EFFORTS = "quick", "standard", "thorough"
_HELD_OUT_WITHIN = 0.003
_DEFAULTS_TO_BEAT = "faiss default", "fairseq's recipe"
_NARROW = "faiss default", "superkmeans default", "superkmeans, 25 passes", "scikit-learn default", "fairseq's recipe"
_WIDE = (
    "superkmeans rabitq, 10 passes over a sample",
    "superkmeans default",
    "faiss SuperKmeans, 10 passes",
    "faiss default",
    "superkmeans rabitq, 25 passes",
)
_VOICE = "superkmeans default", "superkmeans rabitq, 10 passes", "faiss SuperKmeans, 10 passes"


def measure(run):
    races = [
        ("narrow", "narrow", None, 100, 3.5, _NARROW),
        ("wide", "wide", None, 500, 8, _WIDE),
        ("wide", "wide", None, 2000, 3, [name for name in _WIDE if run.long or name != "faiss default"]),
        ("voice", "wide", VOICE_ROWS, 10_000, 2, _VOICE),
    ]
    for workload, source, count, k, target, settings in races:
        train, held_out = frames(run, source)[:count], frames(run, f"{source}_held_out")
        fits = {effort: partial(fitted, effort) for effort in EFFORTS} | {name: peers.FITS[name] for name in settings}
        for name, fit in fits.items():
            fit(train[:1000], 100)  # Loads its libraries and kernels.
            taken, centroids = best_of(partial(fit, train, clusters(run, k)), run)
            assert centroids.shape == (clusters(run, k), train.shape[1]), f"{name} gave {centroids.shape} centroids"
            assert np.isfinite(centroids).all(), f"{name} gave centroids that are not finite"
            yield {
                "workload": f"{workload}, k = {k:,}",
                "setting": name,
                "seconds": taken,
                "inertia": inertia(run, train, centroids),
                "held_out": inertia(run, held_out, centroids),
                "target": target,
                "held_out_within": _HELD_OUT_WITHIN if workload == "voice" else None,
            }
    yield from hard_fits.measure(run)


def _races(rows):
    for workload, grouped in groupby((row for row in rows if "workload" in row), itemgetter("workload")):
        race = {row["setting"]: row for row in grouped}
        yield workload, {effort: race.pop(effort) for effort in EFFORTS}, race


def render(rows):
    cells, defaults = [], []
    for workload, ours, others in _races(rows):
        cells += [_cells(row, f"**kmassets {effort}**", {}) for effort, row in ours.items()]
        cells += [_cells(row, name, ours) for name, row in others.items()]
        defaults += [
            f"{name} ({workload}): {'yes' if ours['standard']['inertia'] < others[name]['inertia'] else '**no**'}"
            for name in _DEFAULTS_TO_BEAT
            if name in others
        ]
    return (
        f"{table(cells)}\n\n"
        "Inertia is the mean squared distance over all frames, in float64. A library's row names our quickest effort "
        "that reaches its training inertia, and how many times sooner. On voice, its held-out inertia must also be "
        f"no more than {_HELD_OUT_WITHIN:.1%} higher. "
        f"Whether `standard` has the lower inertia, against {'; '.join(defaults)}.\n\n"
        "![Inertia against time](images/inertia.png)\n\n"
        f"{table([row for row in rows if 'workload' not in row])}\n\n"
        "The peer's figures are in brackets."
    )


def _cells(row, name, ours):
    most = row["held_out"] * (1 + row["held_out_within"]) if row["held_out_within"] else np.inf
    good_enough = [own for own in ours.values() if own["inertia"] <= row["inertia"] and own["held_out"] <= most]
    match = min(good_enough, key=itemgetter("seconds"), default=None)
    ratio = row["seconds"] / match["seconds"] if match else 0
    return {
        "Workload": row["workload"],
        "Setting": name,
        "Seconds": seconds(row["seconds"]),
        "Inertia": f"{row['inertia']:#.5g}",
        "Held out": f"{row['held_out']:#.5g}",
        "Reached by": f"{match['setting']}, {ratio:.2f}x" if match else "none" if ours else "",
        "Target": verdict(ratio, row["target"] if ours else None),
    }


def plot(rows, images):
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure, legend = Figure((10, 8), layout="constrained"), {}
    styles = {name: {"color": f"C{i}", "marker": "sD^v<>PX*"[i % 9]} for i, name in enumerate(peers.FITS)}
    for axes, (workload, ours, others) in zip(figure.subplots(2, 2).flat, _races(rows), strict=True):
        points = [(row["seconds"], row["inertia"]) for row in ours.values()]
        (legend["kmassets"],) = axes.plot(*zip(*points, strict=True), "o-", color="black")
        for effort, point in zip(ours, points, strict=True):
            axes.annotate(effort, point, xytext=(5, 5), textcoords="offset points")
        for name, row in others.items():
            legend[name] = axes.scatter(row["seconds"], row["inertia"], 60, **styles[name])
        axes.set(title=workload, xscale="log", xlabel="seconds", ylabel="inertia (lower is better)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.tick_params("x", which="minor", labelbottom=False)
        axes.margins(0.2)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(images / "inertia.png", dpi=100)
