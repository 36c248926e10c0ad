"""What numba kernels are written with: the decorator, its cache, the vector type and the means of proof."""
