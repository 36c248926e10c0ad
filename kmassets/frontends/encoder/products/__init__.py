"""An encoder's matrix products on an x86 processor, with factors of 32, 16 or 8 bits.

The kernels take byte addresses and strides in bytes, and check nothing. ``product.py`` makes those from tensors.
A kernel's ``element`` is an empty array whose type, float32, int16 or int8, chooses the instructions.
"""
