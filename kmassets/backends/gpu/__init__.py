"""The GPU backend. It needs only numpy, torch and Triton, and docs/gpu.md explains the method."""
