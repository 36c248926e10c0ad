"""What a user asks of a fit, and the memory that it takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from kmassets.core.errors import InputError
from kmassets.core.kmeans.plan import FitSettings
from kmassets.store.settings import Settings

Engine = Literal["native", "sklearn", "faiss"]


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

    def __post_init__(self) -> None:
        if self.engine not in get_args(Engine):
            raise InputError("engine", f"{self.engine!r} is unknown", f"Choose from {', '.join(get_args(Engine))}")
        if self.balance is not None and not 0 <= self.balance <= 1:
            remedy = "Give one from 0, for equal shares, to 1, for shares that follow the hours"
            raise InputError("balance", f"{self.balance} is out of range", remedy)

    def as_settings(self) -> Settings:
        """As a receipt and a codebook state it."""
        return self._settings

    @cached_property
    def _settings(self) -> Settings:
        own = Settings.of(engine=self.engine, engine_options=dict(self.engine_options), percent=self.percent)
        return (
            Settings.of_fields(self.settings) | own | Settings.of(balance=None if self.balance == 1 else self.balance)
        )


def fit_bytes(k: int, dim: int, threads: int, itemsize: int = 4) -> int:
    """The private memory of a fit, besides any copy of its sample. ``itemsize`` is that of the working type."""
    centroids = 16 * itemsize * k * (dim + 16)  # Also velocities, sums, packed copies, and a merge's differences.
    converted = 3 * itemsize * 1024 * dim  # Rows that cannot be read in place, a chunk at a time.
    each_thread = 2 * 48 * 4 * (k + 2 * dim) + converted + 2**23
    return centroids + threads * each_thread + 2**26
