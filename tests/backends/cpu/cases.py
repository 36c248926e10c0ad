"""Frames and centroids that are hard on a low-precision screen."""

import numpy as np
from hypothesis import strategies as st


def _near_ties(rng, frames, centroids):
    """Rows on the border of two centroids, or off it by anything from float64's rounding to int8's."""
    first, second = centroids[rng.integers(len(centroids), size=(2, len(frames)))]
    lean = rng.choice([0, 1, -1], (len(frames), 1)) * 10 ** rng.uniform(-16, -2, (len(frames), 1))
    return (first + second) / 2 + lean * (first - second), centroids


def _aligned_errors(rng, frames, centroids):
    """Values half-way between 8-bit steps, whose rounding errors all point one way, as the bounds' worst case does."""
    frames, centroids = (
        rng.integers(0, 2, array.shape) + rng.choice([0.499, 0.501], (len(array), 1)) for array in (frames, centroids)
    )
    frames[:, 0] = centroids[:, 0] = 127
    return frames, np.concatenate([centroids, -centroids])


def _full_range(rng, frames, centroids):
    """Rows on centroids whose values are 0 or of one size, in runs of any length, so that sums reach their limits."""
    signs = np.where(rng.random(centroids.shape) < rng.choice([0, 0.5]), -1.0, 1.0)
    first, length = rng.integers(frames.shape[1], size=(len(centroids), 1)), 2 ** rng.integers(9, size=(len(signs), 1))
    columns = np.arange(frames.shape[1]) - first
    centroids = signs * ((columns >= 0) & (columns < length))
    centroids = np.concatenate([centroids, -centroids])
    return centroids[rng.integers(len(centroids), size=len(frames))], centroids


def _sphere(rng, frames, centroids):
    """Rows at the very centre of the centroids, all of which are equally far but for rounding."""
    centroids = centroids / np.linalg.norm(centroids, axis=1, keepdims=True)
    return frames * 10 ** rng.uniform(-9, -6), np.concatenate([centroids, -centroids])


def _scaled(rng, array, axis, most):
    shape = [1, 1]
    shape[axis] = array.shape[axis]
    return np.where(rng.random(shape) < 0.1, 10 ** rng.uniform(0, most, shape), 1)


def _outlier_columns(rng, frames, centroids):
    scales = _scaled(rng, frames, 1, 8)
    return frames * scales, centroids * scales


def _far_groups(rng, frames, centroids):
    gap = 10 ** rng.uniform(2, 9)
    return tuple(array + gap * rng.integers(2, size=(len(array), 1)) for array in (frames, centroids))


SHAPES = {
    "plain": lambda _rng, x, c: (x, c),
    "near ties": _near_ties,
    "aligned errors": _aligned_errors,
    "outlier columns": _outlier_columns,
    "full range": _full_range,
    "sphere": _sphere,
    "far groups": _far_groups,
    "lattice": lambda _rng, x, c: (x.round(), c.round()),
    "outlier rows": lambda rng, x, c: (x * _scaled(rng, x, 0, 30), c),
    "outlier centroids": lambda rng, x, c: (x, c * _scaled(rng, c, 0, 30)),
    "every scale": lambda rng, x, c: tuple(a * 10 ** rng.uniform(-30, 30, (len(a), 1)) for a in (x, c)),
    "repeated centroids": lambda rng, x, c: (x, c[rng.integers(len(c) // 3 + 1, size=len(c))]),
    "nearly repeated centroids": lambda rng, x, c: (x, c[0] + c * 10 ** rng.uniform(-12, -3)),
    "rows on centroids": lambda rng, x, c: (c[rng.integers(len(c), size=len(x))], c),
}
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "every other column": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "first columns": lambda array: np.hstack([array, array])[:, : array.shape[1]],
    "swapped bytes": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": lambda array: np.ndarray(array.shape, array.dtype, b"." + array.tobytes(), 1),
}


def _stored(array, dtype):
    limits = np.finfo(dtype) if np.dtype(dtype).kind == "f" else np.iinfo(dtype)
    return np.clip(array, float(limits.min), float(limits.max)).astype(dtype)


@st.composite
def problems(draw):
    """(frames, centroids), both finite."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dim = draw(st.sampled_from([1, 2, 3, 5, 15, 16, 17, 39, 64, 65, 130, 768]))
    k = draw(st.sampled_from([1, 2, 7, 16, 17, 63, 64, 65, 129]))
    count = draw(st.sampled_from([1, 5, 47, 49, 150]))
    arrays = SHAPES[draw(st.sampled_from(list(SHAPES)))](rng, rng.normal(size=(count, dim)), rng.normal(size=(k, dim)))
    offset = draw(st.sampled_from([0, 0, 0, 10, 1e3, 1e6, 1e12]))
    scale = draw(st.sampled_from([1, 1, 1, 30, 1e-6, 1e6, 1e-20, 1e20, 1e-42, 1e37, 1e-160, 1e150]))
    types = (
        draw(st.sampled_from(["f4", "f4", "f4", "f8", "f8", "f2", "u1", "i2", "i4"])),
        draw(st.sampled_from(["f4", "f4", "f8"])),
    )
    layout = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))]
    return tuple(layout(_stored((array + offset) * scale, dtype)) for array, dtype in zip(arrays, types, strict=True))
