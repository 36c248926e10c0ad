"""Measures a label file, ours or anyone's, alone or against a reference."""

from kmassets.stages.evaluate.description import describe
from kmassets.stages.evaluate.evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "describe", "evaluate"]
