"""What numba kernels are written with: the decorator and the vector type."""
