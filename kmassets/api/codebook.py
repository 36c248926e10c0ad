"""Labelling from Python."""

import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from kmassets.backends.compute import Compute
from kmassets.core import codebook as values
from kmassets.core.arrays import MAX_CLUSTERS, MAX_WIDTH, Labels, Matrix, working_type
from kmassets.core.backend import Labeller
from kmassets.core.errors import InputError, numbered
from kmassets.core.wording import named

if TYPE_CHECKING:
    from kmassets.stages.codebooks import Codebooks

CodebookSource = str | PathLike[str] | values.Codebook | Matrix | Mapping[str, values.Codebook | Matrix]
"""A codebook file of ours or of another tool, a ``Codebook`` or bare centroids, or one for each speaker by name."""
_NORMALISED_AT_ONCE = 2**22


def assign(frames: ArrayLike, centroids: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> Labels:
    """The id of each frame's nearest centroid, exactly as float64 distances find it. Ties go to the lowest id.

    :param frames: (n, d) real numbers of any type; a memory map is read in place.
    :param centroids: (k, d). To label many small arrays with the same ones, a ``Codebook`` prepares them only once.
    """
    return Codebook(centroids, threads=threads, device=device).label(frames)


class Codebook(values.Codebook):
    """Centroids (k, d), and any normalisation that goes with them.

    :param threads: by default, every core that this process may use.
    :param device: ``cpu``, ``cuda``, ``cuda:N`` or ``auto``. Labels are the same on each.
    """

    def __init__(self, centroids: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> None:
        given = as_matrix(centroids, "centroids")
        if not (0 < len(given) <= MAX_CLUSTERS and np.isfinite(given).all()):
            raise InputError("centroids", "there are none, too many, or some are not finite", "Give finite centroids")
        own = np.array(given, working_type(given.dtype), order="C")
        own.flags.writeable = False  # What is prepared from them must not go out of date.
        super().__init__(own)
        self.path: Path | None = None
        """The file that it was loaded from or fitted to."""
        self._compute = Compute.choose(threads=threads, device=device)
        self._labeller: Labeller | None = None

    @classmethod
    def of(cls, value: values.Codebook, path: Path | None, *, threads: int | None = None, device: str = "cpu") -> Self:
        """One that a stage has made or read."""
        codebook = cls(value.centroids, threads=threads, device=device)
        values.Codebook.__init__(codebook, codebook.centroids, value.kind, value.apply, value.moments, value.fit)
        codebook.path = path
        return codebook

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, speaker: str | None = None, threads: int | None = None, device: str = "cpu"
    ) -> Self:
        """Read any codebook file, without running code from it. ``speaker`` chooses among several."""
        content = codebooks_of(path).content
        if not isinstance(content, values.Codebook):
            if speaker is None or speaker not in content:
                cause = f"holds a codebook for each speaker ({named(list(content))})"
                raise InputError(path, cause, "Name one with speaker=")
            content = content[speaker]
        elif speaker is not None:
            raise InputError(path, "holds one codebook for all speakers", "Leave out speaker=")
        return cls.of(content, Path(path), threads=threads, device=device)

    @property
    def front_end(self) -> str | None:
        """What made the frames that it was fitted to, if that is known."""
        return self.kind.front_end

    @property
    def rate(self) -> float | None:
        """Labels per second, if that is known."""
        return self.kind.rate

    def label(self, frames: ArrayLike) -> Labels:
        """Exact labels of (n, d) raw frames. A codebook fitted to globally normalised frames normalises them."""
        rows, moments = as_matrix(frames, "frames"), self.moments
        if rows.shape[1] != self.centroids.shape[1]:
            cause = f"their shape is {rows.shape}, and the centroids' is {self.centroids.shape}"
            raise InputError("frames", cause, "Give one frame to a row, of the kind that the codebook was fitted to")
        if self.apply == "speaker":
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
        form.check(
            Path(path), per_speaker=False, normalised=self.apply != "none", k=len(self.centroids), kind=self.kind
        )
        with replacing(Path(path)) as temporary:
            form.write(temporary, self)

    def __repr__(self) -> str:
        return f"<Codebook {self.id}: {len(self.centroids):,} centroids of {self.centroids.shape[1]:,} columns>"

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_labeller": None}


def codebooks_of(given: CodebookSource) -> "Codebooks":
    """A file's codebooks, or those that are given."""
    from kmassets.stages.codebooks import Codebooks

    if isinstance(given, str | PathLike):
        return Codebooks.load(Path(given))
    content = {name: _whole(own) for name, own in given.items()} if isinstance(given, Mapping) else _whole(given)
    return Codebooks((), None, getattr(given, "path", None) or Path("codebook"), lambda: content, None)


def _whole(given: values.Codebook | Matrix) -> values.Codebook:
    return given if isinstance(given, values.Codebook) else Codebook(given)


def as_matrix(rows: ArrayLike, name: str) -> Matrix:
    """Refuse anything but real numbers in rows."""
    array = np.asarray(rows)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not 0 < array.shape[1] <= MAX_WIDTH:
        cause = f"they are {array.dtype} of shape {array.shape}"
        raise InputError(name, cause, f"Give real numbers in rows of 1 to {MAX_WIDTH:,} columns")
    return array
