"""Speech to discrete units: features, CMVN, k-means codebooks and exact labels."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kmassets.codebook import Codebook, assign
    from kmassets.core.errors import KmassetsError
    from kmassets.estimator import KMeans
    from kmassets.orchestration.build import build_definitions
    from kmassets.orchestration.resources import ComputeResource

__all__ = ["Codebook", "ComputeResource", "KMeans", "KmassetsError", "assign", "build_definitions"]

_HOMES = {
    "Codebook": "codebook",
    "ComputeResource": "orchestration.resources",
    "KMeans": "estimator",
    "KmassetsError": "core.errors",
    "assign": "codebook",
    "build_definitions": "orchestration.build",
}


def __getattr__(name: str) -> object:
    """Names load when first used, so that importing the package costs nothing."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
