"""Seeded frames and centroids, most of them made to defeat a low-precision screen."""

import numpy as np

from kmassets.core.arrays import Float32s, Int64s, Matrix

Case = tuple[Matrix, Matrix]
"""Frames and centroids."""


def brute_force(frames: Matrix, centroids: Matrix) -> Int64s:
    """The labels by definition, sharing no code with a backend."""
    frames, centroids = (np.ascontiguousarray(array, np.float64) for array in (frames, centroids))
    with np.errstate(over="ignore"):
        return np.array([np.square(frame - centroids).sum(axis=1).argmin() for frame in frames], np.int64)


def speech_like(count: int, dim: int) -> Float32s:
    """Overlapping groups in a space of few strong directions, off the origin."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((count, 32), np.float32)
    latent += rng.standard_normal((200, 32), np.float32)[rng.integers(200, size=count)]
    frames: Float32s = latent @ rng.standard_normal((32, dim), np.float32)
    frames += 2 * rng.standard_normal((count, dim), np.float32) + 3
    return frames


def hard_cases(count: int, dim: int, k: int) -> dict[str, Case]:
    """Frames and centroids with ties, outliers and extreme magnitudes, by the name of each case."""
    rng = np.random.default_rng(1)
    frames, centroids = np.split(speech_like(count + k, dim), [count])
    wide = frames.astype(np.float64), centroids.astype(np.float64)
    neighbours = centroids[brute_force(centroids[: k // 2], centroids[k // 2 :]) + k // 2]
    halfway = ((wide[1][: k // 2] + neighbours) / 2)[rng.integers(k // 2, size=count)]
    nudges = rng.standard_normal((count, dim)) * 10.0 ** rng.integers(-15, 0, (count, 1))
    far_frames, far_centroids = (
        array * np.where(np.arange(len(array)) % 8, 1, 10.0 ** rng.integers(3, 35, len(array)))[:, None]
        for array in wide
    )
    column = np.where(np.arange(dim), 1, 1e6)

    def both(scale: float | Matrix, shift: float, dtype: type) -> Case:
        return (wide[0] * scale + shift).astype(dtype), (wide[1] * scale + shift).astype(dtype)

    return {
        "speech-like": (frames, centroids),
        "near-ties in float32": ((halfway + nudges).astype(np.float32), centroids),
        "near-ties in float64": (halfway + nudges, centroids),
        "exact ties": (rng.integers(2, size=(count, dim), dtype=np.uint8), rng.integers(2, size=(k, dim))),
        "repeated centroids": (frames, centroids[rng.integers(k // 4, size=k)]),
        "far from the origin": both(1, 1e6, np.float32),
        "an outlier column": both(column, 0, np.float32),
        "outlier rows": (far_frames.astype(np.float32), far_centroids.astype(np.float32)),
        "float16 whose squares overflow": both(500, 0, np.float16),
        "huge float32": both(1e36, 0, np.float32),
        "subnormal float32": both(1e-42, 0, np.float32),
        "float64 whose squares overflow": both(1e153, 0, np.float64),
        "float64 whose squares underflow": both(1e-162, 0, np.float64),
        "large integers": both(1e3, 2.0**55, np.int64),
        "big-endian, in Fortran order": (np.asfortranarray(frames, ">f4"), np.asfortranarray(centroids)),
        "one centroid": (frames, centroids[:1]),
        "one column": (frames[:, :1], centroids[:, :1]),
    }
