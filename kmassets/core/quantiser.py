"""From frames to the labels of every stream of a codebook. docs/streams.md defines a residual."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Float64s, Labels, Matrix, working_type
from kmassets.core.backend import Labeller
from kmassets.core.codebook import Codebook
from kmassets.core.exact import distances_to_labels


def residual(rows: Matrix, centroids: Matrix, labels: Labels) -> Matrix:
    """What is left of each row beside its centroid: float32, unless either needs float64."""
    nearest = centroids.take(labels, axis=0).astype(np.result_type(working_type(rows.dtype), centroids), copy=False)
    with np.errstate(over="ignore"):
        np.subtract(rows, nearest, out=nearest)
    return nearest


class _Labelled(NamedTuple):
    stream: str
    rows: Matrix
    """The frames of its layer, or what the steps before it left of them."""
    centroids: Matrix
    labels: Labels


class Quantiser:
    """Labels frames with every stream of a codebook. The frames must be normalised already."""

    def __init__(self, codebook: Codebook, prepare: Callable[[Matrix], Labeller]) -> None:
        self._tables, self._layers = codebook.tables, codebook.steps_by_layer
        self._labellers = {stream: prepare(centroids) for stream, centroids in self._tables.items()}

    def __call__(self, frames: Matrix) -> Labels:
        """Exact labels: (frames,) for one stream, and else (frames, streams)."""
        if len(self._labellers) == 1:  # Spares a call of a few frames the cost of splitting them.
            return next(iter(self._labellers.values()))(frames)
        return self._joined([own.labels for own in self._streams(frames)])

    def measure(self, frames: Matrix, stream: str | None = None) -> tuple[Labels, Float64s]:
        """The labels, and each frame's squared distance to their centroids: in all layers, or up to one ``stream``."""
        ends = {stream} if stream else {steps[-1] for steps in self._layers}
        labels, distances = [], np.zeros(len(frames))
        for own in self._streams(frames):
            labels.append(own.labels)
            if own.stream in ends:
                distances += distances_to_labels(own.rows, own.centroids, own.labels)
        return self._joined(labels), distances

    def _streams(self, frames: Matrix) -> Iterator[_Labelled]:
        for steps, columns in zip(self._layers, np.hsplit(frames, len(self._layers)), strict=True):
            last = None
            for stream in steps:
                rows = residual(*last[1:]) if last else columns
                yield (last := _Labelled(stream, rows, self._tables[stream], self._labellers[stream](rows)))

    @staticmethod
    def _joined(labels: list[Labels]) -> Labels:
        return labels[0] if len(labels) == 1 else np.stack(labels, axis=1)
