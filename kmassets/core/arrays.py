"""Names for the arrays that pass between layers, and the limits on their sizes."""

import sys
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[Any]
"""(rows, columns) of any real type and memory order, possibly memory-mapped."""
Float32s = NDArray[np.float32]
Float64s = NDArray[np.float64]
Int64s = NDArray[np.int64]
Labels = NDArray[np.int32]

MAX_WIDTH = 65_536
MAX_CLUSTERS = 2**24
MAX_LINE_BYTES = 16 * 2**20


def working_type(stored: np.dtype[Any]) -> np.dtype[Any]:
    """float32 if it holds every value of the stored type, else float64."""
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


def from_torch(values: object) -> object:
    """The values of any torch tensor as an array, in the same memory where numpy can read that. All else stays."""
    # Whoever has a tensor has imported torch, but another thread may be only halfway through importing it.
    torch: Any = sys.modules.get("torch")
    if not isinstance(values, getattr(torch, "Tensor", ())):
        return values
    tensor = cast("Any", values).detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    if tensor.is_floating_point() and tensor.dtype not in {torch.float16, torch.float64}:
        tensor = tensor.float()  # numpy has no bfloat16, and no floats of 8 bits.
    return tensor.numpy(force=True)
