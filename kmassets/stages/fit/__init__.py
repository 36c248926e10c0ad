"""Codebooks from shards: one for all frames, or one for each speaker."""
