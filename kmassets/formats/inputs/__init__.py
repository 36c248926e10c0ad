"""Everything that can be given as an input: one module for each format, behind ``read_corpus``."""

from kmassets.formats.inputs.recognise import read_corpus

__all__ = ["read_corpus"]
