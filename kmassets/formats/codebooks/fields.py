"""The parts of a model, checked on the way into a file and on the way out."""

import json
import math
from typing import Any

import numpy as np

from kmassets.core.arrays import MAX_WIDTH, Float32s, Matrix
from kmassets.core.codebook import UNTRIED, Codebook, FrameKind
from kmassets.core.errors import InputError
from kmassets.formats.pickled_tensors import ToArray

KIND_ATTRIBUTE = "kmassets_frames"
_TYPE_ATTRIBUTE = "kmassets_dtype"


def checked_centroids(array: Matrix) -> Matrix:
    """Centroids from a file, in C order: float32 where that loses nothing, else float64."""
    if array.ndim != 2 or not array.size:
        raise ValueError(f"its array has shape {array.shape}, not (clusters, columns)")
    if array.shape[1] > MAX_WIDTH:
        raise ValueError(f"its {array.shape[1]:,} columns are past the limit of {MAX_WIDTH:,}")
    finite = np.isfinite(array).all(axis=1)
    if not finite.all():
        raise ValueError(f"centroid {finite.argmin()} holds NaN or infinity")
    return np.require(array, np.float32 if np.can_cast(array.dtype, np.float32) else np.float64, ("C", "A", "W"))


def exported_centroids(model: Codebook) -> Float32s:
    """Give the centroids as C-ordered float32, which scikit-learn and faiss need to label float32 frames."""
    with np.errstate(over="ignore"):
        centroids = np.ascontiguousarray(model.centroids, dtype="<f4")
    if not np.isfinite(centroids).all():
        raise InputError("the codebook", "a centroid is not finite in float32", "Write a .npz, which keeps float64")
    return centroids


def checked_kind(front_end: object, options: object, rate: object) -> FrameKind:
    """The description of the frames, from a file's values."""
    match front_end, options, rate:
        case str() | None as name, dict() as settings, None:
            return FrameKind(name, settings)
        case str() | None as name, dict() as settings, int() | float() as number if 0 < number < math.inf:
            return FrameKind(name, settings, float(number))
        case _:
            raise ValueError("its description of the front end is malformed")


def pickled_attributes(model: Codebook, *, float64: bool = False) -> dict[str, Any]:
    """What scikit-learn's ``predict`` needs of a model, and our description of its frames."""
    centroids = np.ascontiguousarray(model.centroids, "<f8") if float64 else exported_centroids(model)
    kind = model.kind
    return {
        "n_features_in_": centroids.shape[1],
        "_n_threads": 4,  # Fixed, so that the file does not depend on the machine that wrote it.
        "cluster_centers_": centroids,
        KIND_ATTRIBUTE: {
            "front_end": kind.front_end,
            "options": json.dumps(dict(kind.options), sort_keys=True),
            "rate": None if kind.rate is None else float(kind.rate),
            **({UNTRIED: True} if UNTRIED in model.fit else {}),
        },
        **({_TYPE_ATTRIBUTE: model.centroids.dtype.name} if float64 else {}),
    }


def model_from_attributes(attributes: dict[str, Any], to_array: ToArray) -> Codebook:
    """Make a codebook of a pickled model. ``n_features_in_`` is ignored: some so-vits-svc files have it wrong."""
    centroids = checked_centroids(to_array(attributes["cluster_centers_"]))
    if attributes.get(_TYPE_ATTRIBUTE) == "float32":  # Widened on the way out, and the id depends on the type.
        with np.errstate(over="ignore"):
            narrow = centroids.astype(np.float32)
        centroids = narrow if np.array_equal(narrow, centroids) else centroids
    kind = attributes.get(KIND_ATTRIBUTE)
    if kind is None:
        return Codebook(centroids)
    described = checked_kind(kind["front_end"], json.loads(kind["options"]), kind["rate"])
    return Codebook(centroids, described, fit={UNTRIED: True} if UNTRIED in kind else {})
