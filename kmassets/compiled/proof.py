"""What a kernel needs to prove itself on a small case before its first use."""

import llvmlite
import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kmassets.compiled.processor import NAME
from kmassets.core.arrays import Matrix
from kmassets.core.errors import InputError


def trial_rows(count: int, dim: int, dtype: DTypeLike) -> Matrix:
    """Fixed, unrelated whole numbers from -500 to 500."""
    steps = np.arange(1, count * dim + 1, dtype=np.int64)
    return (steps**3 % 1_000_003 % 1001 - 500).reshape(count, dim).astype(dtype)


def read_only(array: Matrix) -> Matrix:
    """A contiguous array that cannot be written. One compiled kernel, the proved one, then serves any caller's."""
    view = np.require(array, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def require_right(work: str, *results: tuple[ArrayLike, ArrayLike]) -> None:
    """Stop unless each of a kernel's results equals the expected one beside it."""
    if not all(np.array_equal(found, expected) for found, expected in results):
        compiler = f"numba {numba.__version__} with llvmlite {llvmlite.__version__}"
        cause = f"its code for {work} on this processor ({NAME}) gave a wrong answer in a trial, and was not used"
        raise InputError(compiler, cause, "Upgrade both, or set NUMBA_CPU_NAME=generic for slower, plainer code")
