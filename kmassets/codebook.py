"""Labelling from Python."""

import weakref
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kmassets.backends.compute import Compute
from kmassets.core.arrays import MAX_CLUSTERS, MAX_WIDTH, Labels, Matrix, working_type
from kmassets.core.backend import Labeller
from kmassets.core.errors import InputError, numbered
from kmassets.core.model import Model

_NORMALISED_AT_ONCE = 2**22


def assign(frames: ArrayLike, centroids: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> Labels:
    """The id of each frame's nearest centroid, exactly as float64 distances find it. Ties go to the lowest id.

    :param frames: (n, d) real numbers of any type; a memory map is read in place.
    :param centroids: (k, d). To label many small arrays with the same ones, a ``Codebook`` prepares them only once.
    """
    return Codebook(centroids, threads=threads, device=device).label(frames)


class Codebook:
    """Centroids, and any normalisation that goes with them.

    :param threads: by default, every core that this process may use.
    :param device: ``cpu``, ``cuda``, ``cuda:N`` or ``auto``. Labels are the same on each.
    """

    def __init__(self, centroids: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> None:
        given = _matrix(centroids, "centroids")
        if not (0 < len(given) <= MAX_CLUSTERS and np.isfinite(given).all()):
            raise InputError("centroids", "there are none, too many, or some are not finite", "Give finite centroids")
        own = np.array(given, working_type(given.dtype), order="C")
        own.flags.writeable = False  # What is prepared from them must not go out of date.
        self._model, self._compute = Model(own), Compute.choose(threads=threads, device=device)
        self._labeller: Labeller | None = None

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, speaker: str | None = None, threads: int | None = None, device: str = "cpu"
    ) -> Self:
        """Read any codebook file, without running code from it. ``speaker`` chooses among several."""
        from kmassets.stages.codebooks import load_codebook

        model = load_codebook(Path(path))
        if not isinstance(model, Model):
            if speaker is None or speaker not in model:
                names = ", ".join(list(model)[:20])
                raise InputError(path, f"holds a codebook for each speaker ({names})", "Name one with speaker=")
            model = model[speaker]
        elif speaker is not None:
            raise InputError(path, "holds one codebook for all speakers", "Leave out speaker=")
        codebook = cls(model.centroids, threads=threads, device=device)
        codebook._model = replace(model, centroids=codebook.centroids)
        return codebook

    @property
    def centroids(self) -> Matrix:
        """(k, d), read-only."""
        return self._model.centroids

    @property
    def front_end(self) -> str | None:
        """What made the frames that it was fitted to, if that is known."""
        return self._model.kind.front_end

    @property
    def rate(self) -> float | None:
        """Labels per second, if that is known."""
        return self._model.kind.rate

    def label(self, frames: ArrayLike) -> Labels:
        """Exact labels of (n, d) raw frames. A codebook fitted to globally normalised frames normalises them."""
        rows, moments = _matrix(frames, "frames"), self._model.moments
        if rows.shape[1] != self.centroids.shape[1]:
            cause = f"their shape is {rows.shape}, and the centroids' is {self.centroids.shape}"
            raise InputError("frames", cause, "Give one frame to a row, of the kind that the codebook was fitted to")
        if self._model.apply == "speaker":
            cause = "it fits frames that are normalised by speaker"
            raise InputError("codebook", cause, "Use `kmassets label`, or normalise them and call `assign`")
        if self._labeller is None:
            held = ExitStack()
            weakref.finalize(self, held.close)
            self._labeller = held.enter_context(self._compute.backend()).labeller(self.centroids)
        if moments is None:
            return self._labeller(rows)
        labels, step = np.empty(len(rows), np.int32), max(1, _NORMALISED_AT_ONCE // rows.shape[1])
        for start in range(0, len(rows), step):
            with numbered(range(start, start + step)):
                labels[start : start + step] = self._labeller(moments.normalise(rows[start : start + step]))
        return labels

    def save(self, path: str | PathLike[str], *, to: str | None = None) -> None:
        """Write the format that the suffix, or ``to``, names. The file appears whole or not at all."""
        from kmassets.formats.codebooks import choose_format
        from kmassets.store.atomic import replacing

        form = choose_format(Path(path), to)
        form.check(Path(path), per_speaker=False, normalised=self._model.apply != "none")
        with replacing(Path(path)) as temporary:
            form.write(temporary, self._model)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_labeller": None}


def _matrix(values: ArrayLike, name: str) -> Matrix:
    array = np.asarray(values)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not 0 < array.shape[1] <= MAX_WIDTH:
        cause = f"they are {array.dtype} of shape {array.shape}"
        raise InputError(name, cause, f"Give real numbers in rows of 1 to {MAX_WIDTH:,} columns")
    return array
