"""Matrices as PNG images inside a page."""

import base64
import struct
import zlib

import numpy as np

from kmassets.core.arrays import Float32s, Matrix

SPECTROGRAM_RATE = 16_000
_SHADES = np.array([(255, 255, 255), (158, 202, 225), (33, 113, 181), (8, 29, 88)])
_WINDOW, _HOP, _DECIBELS = 160, 40, 65  # A short window shows formants rather than harmonics.


def picture(shares: Matrix) -> str:
    """A ``data:`` address of values from 0 (white) to 1 (dark blue), one pixel each."""

    def chunk(kind: bytes, content: bytes) -> bytes:
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    stops = np.linspace(0, 255, len(_SHADES))
    palette = np.stack([np.interp(range(256), stops, channel) for channel in _SHADES.T], axis=1).astype(np.uint8)
    rows = np.pad(np.rint(255 * shares.clip(0, 1)).astype(np.uint8), ((0, 0), (1, 0)))  # Each begins with its filter.
    header = struct.pack(">IIBBBBB", shares.shape[1], shares.shape[0], 8, 3, 0, 0, 0)
    chunks = {b"IHDR": header, b"PLTE": palette.tobytes(), b"IDAT": zlib.compress(rows.tobytes()), b"IEND": b""}
    content = b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks.items())
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def spectrogram(samples: Float32s) -> str:
    """Of audio at ``SPECTROGRAM_RATE``, with high frequencies at the top."""
    padded = np.pad(samples, _WINDOW // 2)
    windows = np.lib.stride_tricks.sliding_window_view(np.append(0, padded[1:] - 0.97 * padded[:-1]), _WINDOW)[::_HOP]
    level = 20 * np.log10(np.abs(np.fft.rfft(windows * np.hanning(_WINDOW), 256)) + 1e-6)
    return picture(1 + (level.T[::-1] - max(level.max(), -40)) / _DECIBELS)
