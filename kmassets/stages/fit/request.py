"""What a user asks of a fit, and the memory that it takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

from kmassets.core.codebook import FrameKind, stream_names
from kmassets.core.errors import InputError
from kmassets.core.kmeans.plan import FitSettings
from kmassets.core.wording import count
from kmassets.store.settings import Settings

Engine = Literal["native", "sklearn", "faiss"]
MOST_STEPS = 64
_ALWAYS_RECORDED = {"k", "effort", "seed", "restarts", "passes", "spherical", "engine", "engine_options", "percent"}
"""The first release's settings. Any other is recorded only when it is used, so adding one changes no file."""


@dataclass(frozen=True)
class FitRequest:
    """The loop's settings, and those that decide which frames it gets."""

    settings: FitSettings
    engine: Engine = "native"
    engine_options: Mapping[str, Any] = field(default_factory=dict)
    percent: float | None = None
    """The fraction of the utterances to fit."""
    balance: float | None = None
    """Several inputs are drawn from in proportion to their frames to this power. None is 1."""
    residual: int = 1
    """How many steps each layer gets."""
    ks: tuple[int, ...] = ()
    """A k for each layer or each stream, if several are given. The settings then have the largest."""

    def __post_init__(self) -> None:
        if not isinstance(self.residual, int) or not 1 <= self.residual <= MOST_STEPS:
            raise InputError("residual", f"{self.residual!r} is not a number of steps", f"Give 1 to {MOST_STEPS}")
        if self.engine not in get_args(Engine):
            raise InputError("engine", f"{self.engine!r} is unknown", f"Choose from {', '.join(get_args(Engine))}")
        if self.balance is not None and not 0 <= self.balance <= 1:
            remedy = "Give one from 0, for equal shares, to 1, for shares that follow the hours"
            raise InputError("balance", f"{self.balance} is out of range", remedy)

    def with_k(self, k: int | Sequence[int]) -> "FitRequest":
        """A copy with one k for all streams, or one for each layer or each stream."""
        given = k if isinstance(k, Iterable) and not isinstance(k, str) else [k]
        ks = tuple(int(replace(self.settings, k=own).k) for own in given)  # Which checks each.
        return replace(self, settings=replace(self.settings, k=max(ks, default=0)), ks=ks if len(ks) > 1 else ())

    def of_streams(self, kind: FrameKind) -> dict[str, "FitRequest"]:
        """The request for each stream of frames of this kind, by the stream's name."""
        layers = stream_names(kind.layers, self.residual)
        names, ks = [name for steps in layers for name in steps], self.ks or (self.settings.k,)
        if len(ks) not in {1, len(layers), len(names)}:
            cause = f"it has {len(ks)} values, and the fit has {count(len(names), 'stream')} ({', '.join(names)})"
            remedy = "Give one for all, or one for each layer or each stream"
            raise InputError("k", cause, remedy if len(names) > 1 else "Give one number, without commas")
        plain = replace(self, residual=1)
        return {name: plain.with_k(ks[index * len(ks) // len(names)]) for index, name in enumerate(names)}

    def as_settings(self) -> Settings:
        """The settings as a receipt states them."""
        return self._settings

    def recorded(self) -> dict[str, object]:
        """The settings as a codebook file states them."""
        stated = self._settings.stated
        return {key: own for key, own in self._settings.values.items() if key in _ALWAYS_RECORDED or key in stated}

    @cached_property
    def _settings(self) -> Settings:
        own = Settings.of(engine=self.engine, engine_options=dict(self.engine_options), percent=self.percent)
        own |= Settings.of(residual=None if self.residual == 1 else self.residual, ks=self.ks or None)
        return (
            Settings.of_fields(self.settings) | own | Settings.of(balance=None if self.balance == 1 else self.balance)
        )


def fit_bytes(k: int, dim: int, threads: int, itemsize: int = 4) -> int:
    """The private memory of a fit, besides any copy of its sample. ``itemsize`` is that of the working type."""
    centroids = 16 * itemsize * k * (dim + 16)  # Also velocities, sums, packed copies, and a merge's differences.
    converted = 3 * itemsize * 1024 * dim  # Rows that cannot be read in place, a chunk at a time.
    each_thread = 2 * 48 * 4 * (k + 2 * dim) + converted + 2**23
    return centroids + threads * each_thread + 2**26
