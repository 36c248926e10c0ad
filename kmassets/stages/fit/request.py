"""What a user asks of a fit, and the memory that it takes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kmassets.core.kmeans.plan import FitSettings
from kmassets.store.receipt import Facts

Engine = Literal["native", "sklearn", "faiss"]


@dataclass(frozen=True)
class FitRequest:
    """The loop's settings, and those that decide which frames it gets."""

    settings: FitSettings
    engine: Engine = "native"
    engine_options: Mapping[str, Any] = field(default_factory=dict)
    percent: float | None = None
    """The fraction of the utterances to fit."""

    def facts(self) -> Facts:
        """As a receipt states it."""
        engine = {"engine": self.engine, "engine_options": dict(self.engine_options)}
        return asdict(self.settings) | engine | {"percent": self.percent}


def fit_bytes(k: int, dim: int, threads: int, itemsize: int = 4) -> int:
    """The private memory of a fit, besides any copy of its sample. ``itemsize`` is that of the working type."""
    centroids = 16 * itemsize * k * (dim + 16)  # Also velocities, sums, packed copies, and a merge's differences.
    converted = 3 * itemsize * 1024 * dim  # Rows that cannot be read in place, a chunk at a time.
    each_thread = 48 * 4 * (k + 2 * dim) + converted + 2**23
    return centroids + threads * each_thread + 2**26
