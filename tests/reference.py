"""Slow float64 answers that share no code with the package."""

import numpy as np


def distances(frames, centroids):
    """(frames, centroids) squared distances, each a direct sum of squared differences."""
    frames, centroids = (np.ascontiguousarray(array, np.float64) for array in (frames, centroids))
    table = np.empty((len(frames), len(centroids)))
    step = max(1, 2**16 // centroids.size)
    with np.errstate(over="ignore"):
        for start in range(0, len(frames), step):
            table[start : start + step] = ((frames[start : start + step, None] - centroids) ** 2).sum(axis=2)
    return table


def nearest(frames, centroids):
    """Each frame's nearest centroid, the lowest id among equals."""
    centroids = np.ascontiguousarray(centroids, np.float64)
    labels = np.empty(len(frames), np.int64)
    for start in range(0, len(frames), 512):
        labels[start : start + 512] = distances(frames[start : start + 512], centroids).argmin(axis=1)
    return labels


def inertia(frames, centroids, weights=None):
    """Mean squared distance to the nearest centroid."""
    return float(np.average(distances(frames, centroids).min(axis=1), weights=weights))


def lloyd(frames, start, passes, weights=None):
    """Centroids after plain Lloyd passes. One without members stays where it is."""
    frames, centroids = np.asarray(frames, np.float64), np.array(start, np.float64)
    weights = np.ones(len(frames)) if weights is None else weights
    for _ in range(passes):
        labels = nearest(frames, centroids)
        for label in np.unique(labels):
            centroids[label] = np.average(frames[labels == label], axis=0, weights=weights[labels == label])
    return centroids
