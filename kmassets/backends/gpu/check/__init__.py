"""Checks the GPU paths against float64 and races them: ``python -m kmassets.backends.gpu.check``."""
