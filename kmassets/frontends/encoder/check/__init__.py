"""Checks the encoder on a GPU. It needs only numpy, torch and Triton."""
