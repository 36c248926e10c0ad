"""Decode AMR, the telephone codec, whose encoders may send no speech frames during a pause.

FFmpeg's decoder refuses the frames that stand for a pause, and the ``ffmpeg`` program drops them, which shortens the
recording. Here each becomes 20 ms of silence.
"""

from collections.abc import Iterator
from typing import Any

import av
import numpy as np

# By the type of a frame, its bytes after the first. The types of a pause come after those of speech (RFC 4867).
_SPEECH_BYTES = {"amrnb": (12, 13, 15, 17, 19, 20, 26, 31), "amrwb": (17, 23, 32, 36, 40, 46, 50, 58, 60)}
_PAUSE_BYTES = {"amrnb": {8: 5, 15: 0}, "amrwb": {9: 5, 14: 0, 15: 0}}
_FRAMES_A_SECOND = 50
CODECS = frozenset(_SPEECH_BYTES)


def decode(codec: Any, packet: Any) -> Iterator[av.AudioFrame]:  # noqa: ANN401
    """Yield the samples of a mono packet, which may hold several frames."""
    data, at, speech, pauses = bytes(packet), 0, _SPEECH_BYTES[codec.name], _PAUSE_BYTES[codec.name]
    while at < len(data):
        kind = data[at] >> 3 & 15
        if kind in pauses:
            size = pauses[kind]
            zeros = np.zeros((1, codec.sample_rate // _FRAMES_A_SECOND), np.float32)
            silence = av.AudioFrame.from_ndarray(zeros, "fltp", "mono")
            silence.sample_rate = codec.sample_rate
            yield silence
        else:
            size = speech[kind] if kind < len(speech) else len(data)  # The decoder reports an unknown type.
            yield from codec.decode(av.Packet(data[at : at + 1 + size]))
        at += 1 + size
