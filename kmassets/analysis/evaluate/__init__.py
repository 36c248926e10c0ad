"""Measures a label file, ours or anyone's, alone or against a reference."""

from kmassets.analysis.evaluate.description import describe
from kmassets.analysis.evaluate.evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "describe", "evaluate"]
