"""What some frames say of a codebook that may not be theirs. docs/labels.md has the figures behind the limits.

The measure is the *misfit*: a column's mean squared error over its variance, averaged over the columns. (The ratio of
the totals will not do. In many encoders a few huge columns decide it, and it is then least at a wrong layer.)

Speech like that of the fit gives about 1 or less. Silence, noise and unusual recordings give more even with the right
codebook, and then a wrong layer often gives less than the right one. So a high misfit alone refuses nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Float64s, Labels, Matrix
from kmassets.core.backend import Labeller
from kmassets.core.codebook import Codebook
from kmassets.core.moments import Moments
from kmassets.core.quality import entropy

_GOOD_MISFIT, _CLEAR_LEAD, _SLIGHT_LEAD = 1.02, 0.03, 0.015
_EXPLAINED_MISFIT, _DOUBTFUL_MISFIT, _HOPELESS_MISFIT = 1.1, 1.25, 1.4
_LEAST_TO_COMPARE, _LEAST_TO_JUDGE, _LEAST_CLUSTERS = 250, 400, 16
_ENOUGH_EXPLAINED, _MOST_FRAMES, _MOST_EXCERPTS = 1000, 3000, 48
_LEAST_VARIETY, _FAR_OFF, _FEW_UNITS = 0.4, 2.2, 1 / 25
_PROBED_CENTROIDS, _STILL = 300, 1e-3


class Score(NamedTuple):
    """How well a codebook explains some frames."""

    moments: Moments
    error: Float64s
    """For each column, the sum of their squared differences from their centroids."""

    @property
    def misfit(self) -> float:
        """The mean over columns of squared error over variance. It is infinite for frames that do not vary."""
        spread = (self.moments.count or 0) * self.moments.variance
        varies = spread > _STILL * np.median(spread)
        return float((self.error[varies] / spread[varies]).mean()) if varies.any() else np.inf

    def merge(self, other: "Score") -> "Score":
        """The score of both sets of frames together."""
        return Score(self.moments.merge(other.moments), self.error + other.error)


class Gauge:
    """Measures frames against a codebook, leaving out what cannot change a label."""

    def __init__(self, codebook: Codebook, nearest: Labeller) -> None:
        self._codebook, self._nearest = codebook, nearest
        self.k, self.dim = codebook.centroids.shape
        some = np.unique(codebook.centroids[:: -(-self.k // _PROBED_CENTROIDS)], axis=0).astype(np.float64)
        self._spherical = bool(np.allclose(np.square(some).sum(axis=1), 1, atol=1e-3))
        # Centroids that were fitted behind a projection, as faiss's may be, span only a few directions.
        centred = some - some.mean(axis=0)
        sizes, mixes = np.linalg.eigh(centred @ centred.T)
        spanned = sizes > 1e-10 * sizes[-1]
        is_flat = 0 < spanned.sum() < min(len(some) - 1, self.dim)
        self._basis = centred.T @ (mixes[:, spanned] / np.sqrt(sizes[spanned])) if is_flat else None
        self._centre = codebook.centroids.mean(axis=0, dtype=np.float64)
        self._spread = float(self._projected(some).var(axis=0).sum())

    def score(self, frames: Matrix) -> Score:
        """Score frames as the front end gave them."""
        return self._score(self._rows(frames))[0]

    def doubt(self, frames: Matrix) -> tuple[str, bool] | None:
        """How badly it suits these frames, in words, and whether no unusual recording would account for that."""
        if len(frames) < _LEAST_TO_JUDGE:
            return None
        rows = self._rows(frames)
        (score, labels), seen = self._score(rows), self._projected(rows)
        if not _DOUBTFUL_MISFIT <= score.misfit < np.inf:
            return None
        # Medians, so that a little speech amid silence does not count as varied frames.
        variety = np.median(np.square(seen - np.median(seen, axis=0)).sum(axis=1))
        sizes, offset = np.unique(labels, return_counts=True)[1], rows.mean(axis=0) - self._centre
        is_hopeless = (
            score.misfit >= _HOPELESS_MISFIT
            and variety >= _LEAST_VARIETY * self._spread
            and 2 ** entropy(sizes) <= _FEW_UNITS * self.k
            and np.square(self._projected(offset)).sum() >= _FAR_OFF * score.moments.variance.sum()
            and self._score(rows - offset)[0].misfit >= 1  # Loudness and microphones only shift a filter bank's.
        )
        used = f"{len(frames):,} frames use {len(sizes):,} of its {self.k:,} units"
        return f"{used}, with a misfit of {score.misfit:.2f} where the right kind gives about 1 or less", bool(
            is_hopeless
        )

    def _rows(self, frames: Matrix) -> Float64s:
        moments = self._codebook.moments
        rows = np.asarray(moments.normalise(frames) if moments else frames, np.float64)
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30) if self._spherical else rows

    def _projected(self, rows: Float64s) -> Float64s:
        return rows if self._basis is None else rows @ self._basis

    def _score(self, rows: Float64s) -> tuple[Score, Labels]:
        labels = self._nearest(rows.astype(self._codebook.centroids.dtype))
        nearest = self._codebook.centroids[labels].astype(np.float64)
        if self._spherical:  # Such a centroid stands for a direction.
            nearest *= (rows * nearest).sum(axis=1, keepdims=True)
        seen, error = self._projected(rows), np.square(self._projected(rows - nearest)).sum(axis=0)
        return Score(Moments.of(seen), error), labels


@dataclass
class Evidence:
    """The scores of the excerpts that were tried so far. Frames that come from no encoder count as layer 0."""

    layer: int | None
    """The layer that the user has named, if any."""
    frames: list[Matrix] = field(default_factory=list)
    """The frames of that layer."""
    scores: dict[int, Score] = field(default_factory=dict)
    """Each layer's score, over the excerpts that the codebook explains at some layer. Others tell none apart."""
    excerpts: int = 0
    heard: int = 0

    def add(self, layers: Mapping[int, Matrix], gauge: Gauge) -> None:
        """Take in the frames of one excerpt. Those that the labelling itself will refuse are passed over."""
        self.excerpts += 1
        if not all(len(own) and own.shape[1] == gauge.dim and np.isfinite(own).all() for own in layers.values()):
            return
        self.heard += len(next(iter(layers.values())))
        if self.layer is not None:
            self.frames.append(np.array(layers[self.layer]))
        with np.errstate(all="ignore"):
            scores = {layer: gauge.score(frames) for layer, frames in layers.items()}
        if any(score.misfit <= _EXPLAINED_MISFIT for score in scores.values()):
            self.scores = {n: self.scores[n].merge(own) if self.scores else own for n, own in scores.items()}

    @property
    def explained(self) -> int:
        """How many frames the scores are of."""
        return int(next((score.moments.count or 0 for score in self.scores.values()), 0))

    @property
    def is_complete(self) -> bool:
        """Whether enough audio has been tried."""
        return self.explained >= _ENOUGH_EXPLAINED or self.heard >= _MOST_FRAMES or self.excerpts >= _MOST_EXCERPTS

    def verdict(self, gauge: Gauge) -> "Verdict":
        """Judge the codebook on the excerpts so far."""
        misfits = {layer: score.misfit for layer, score in self.scores.items()}
        best, *others = sorted(misfits, key=misfits.__getitem__) or [0]
        if best:
            rival = self.layer if self.layer not in {None, best} else next(iter(others), None)
            lead = np.inf if rival is None else misfits[rival] - misfits[best]
            shown = dict.fromkeys([best, *others[:1], rival or best])
            figures = "its misfit is " + ", ".join(f"{misfits[layer]:.2f} at layer {layer}" for layer in shown)
            can_tell = self.explained >= _LEAST_TO_COMPARE and gauge.k >= _LEAST_CLUSTERS
            if can_tell and misfits[best] <= _GOOD_MISFIT and lead >= _CLEAR_LEAD:
                return Verdict(best, figures, is_certain=True)
            if self.layer is None or (self.layer != best and lead >= _SLIGHT_LEAD):
                return Verdict(best, figures, is_certain=False)
        with np.errstate(all="ignore"):
            doubt = gauge.doubt(np.concatenate(self.frames)) if self.frames else None
        return Verdict(None, doubt[0], is_certain=doubt[1]) if doubt else Verdict(None, "", is_certain=False)


class Verdict(NamedTuple):
    """The layer that suits best, if any. Without one, ``figures`` speak against the codebook, if there are any."""

    layer: int | None
    figures: str
    is_certain: bool
