"""Where the estimators that users pickled with the first release look for their class."""

from kmassets.api.estimator import KMeans

__all__ = ["KMeans"]
