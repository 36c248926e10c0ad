"""Speech to discrete units: features, CMVN, k-means codebooks and exact labels. docs/python.md is the guide."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kmassets.analysis.evaluate import Evaluation
    from kmassets.api.codebook import Codebook, assign
    from kmassets.api.estimator import KMeans
    from kmassets.api.project import Project
    from kmassets.api.quality import evaluate
    from kmassets.api.steps import cmvn, extract, fit, label
    from kmassets.core.errors import KmassetsError
    from kmassets.formats.labels.subwords import Subwords
    from kmassets.orchestration.automation import run_request
    from kmassets.orchestration.build import build_definitions
    from kmassets.orchestration.io_managers import JoblibIOManager, NpyIOManager, PtIOManager
    from kmassets.orchestration.resources import ComputeResource
    from kmassets.project.outcome import Outcome
    from kmassets.stages.features import Features
    from kmassets.stages.label.result import Labels
    from kmassets.stages.label.sets import LabelSet
    from kmassets.stages.statistics import Statistics

_HOMES = {
    "Codebook": "api.codebook",
    "ComputeResource": "orchestration.resources",
    "Evaluation": "analysis.evaluate",
    "Features": "stages.features",
    "JoblibIOManager": "orchestration.io_managers",
    "KMeans": "api.estimator",
    "KmassetsError": "core.errors",
    "LabelSet": "stages.label.sets",
    "Labels": "stages.label.result",
    "NpyIOManager": "orchestration.io_managers",
    "Outcome": "project.outcome",
    "Project": "api.project",
    "PtIOManager": "orchestration.io_managers",
    "Statistics": "stages.statistics",
    "Subwords": "formats.labels.subwords",
    "assign": "api.codebook",
    "build_definitions": "orchestration.build",
    "cmvn": "api.steps",
    "evaluate": "api.quality",
    "extract": "api.steps",
    "fit": "api.steps",
    "label": "api.steps",
    "run_request": "orchestration.automation",
}
__all__ = [
    "Codebook", "ComputeResource", "Evaluation", "Features", "JoblibIOManager", "KMeans", "KmassetsError", "LabelSet",
    "Labels", "NpyIOManager", "Outcome", "Project", "PtIOManager", "Statistics", "Subwords", "assign",
    "build_definitions", "cmvn", "evaluate", "extract", "fit", "label", "run_request",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """Names load when first used, so that importing the package costs nothing."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
