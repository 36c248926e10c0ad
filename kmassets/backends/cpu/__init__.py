"""The CPU backend: numba kernels, run by one Python thread a core."""
