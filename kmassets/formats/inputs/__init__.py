"""Everything that can be given as an input: one module for each format, behind ``read_corpus``."""

from kmassets.formats.inputs.recognise import count_stored_shards, read_corpus

__all__ = ["count_stored_shards", "read_corpus"]
