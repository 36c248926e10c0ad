"""Reading the errors that torch, CUDA and its libraries raise."""

import re

_OUT_OF_MEMORY = re.compile(r"out of memory|OUT_OF_MEMORY|_STATUS_\w*ALLOC\w*_FAILED|cudaErrorMemoryAllocation")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a GPU, or the host memory pinned for it, ran out.

    Only torch's own allocator has an error class for it. The driver, cuBLAS, cuDNN and Triton say so in words.
    """
    return isinstance(error, RuntimeError) and (
        type(error).__name__ == "OutOfMemoryError" or _OUT_OF_MEMORY.search(str(error)) is not None
    )
