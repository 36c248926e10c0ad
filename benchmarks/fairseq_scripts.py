"""What fairseq's two scripts do at their defaults, as programs of their own: ``learn`` or ``dump``, then paths."""

import sys
from pathlib import Path

import joblib
import numpy as np


def learn(shard, model, k):
    from sklearn.cluster import MiniBatchKMeans

    from kmassets.backends.engines import FAIRSEQ_RECIPE

    np.random.seed(0)  # noqa: NPY002  The script seeds only the global generator.
    frames = np.concatenate([np.load(shard, mmap_mode="r")])
    fitted = MiniBatchKMeans(n_clusters=int(k), **FAIRSEQ_RECIPE).fit(frames)
    joblib.dump(fitted, model)
    print(-fitted.score(frames) / len(frames))


def dump(shard, model, labels):
    import torch  # noqa: F401  The script imports it, though it computes in numpy.

    centres = joblib.load(model).cluster_centers_.T
    norms, frames, start = (centres**2).sum(0, keepdims=True), np.load(shard, mmap_mode="r"), 0
    with Path(labels).open("w") as file:
        for length in map(int, Path(shard).with_suffix(".len").read_text().split()):
            rows, start = frames[start : start + length], start + length
            nearest = ((rows**2).sum(1, keepdims=True) - 2 * np.matmul(rows, centres) + norms).argmin(axis=1)
            file.write(" ".join(map(str, nearest.tolist())) + "\n")


if __name__ == "__main__":
    {"learn": learn, "dump": dump}[sys.argv[1]](*sys.argv[2:])
