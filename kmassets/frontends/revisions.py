"""Which utterances' frames a fix to decoding or to a front end has changed, so that only those are made again."""

from typing import TYPE_CHECKING

from kmassets.core.codebook import FrameKind

if TYPE_CHECKING:
    from kmassets.frontends.audio import AudioInfo

REVISION = 1
"""Raise it with such a fix, and have ``revision_of`` return it for the utterances that the fix concerns."""


def revision_of(kind: FrameKind, audio: "AudioInfo") -> int:
    """The last revision that changed these frames. The first release is 0."""
    rate = kind.options["sample_rate"]
    resampled_as_the_toolkit = kind.front_end in {"funasr", "wenet"} and audio.sample_rate != rate
    in_chunks = "max_chunk" in kind.options and audio.samples * rate > kind.options["max_chunk"] * audio.sample_rate
    return int(audio.revised or resampled_as_the_toolkit or in_chunks)
