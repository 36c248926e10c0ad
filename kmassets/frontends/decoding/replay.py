"""Segments of recordings that cannot be entered in the middle.

A lossy decoder's output depends on all that it has decoded before. So a recording is decoded once, from its start,
and its segments, on any thread, are read from a temporary file of the latest samples.
"""

import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Generator, Hashable, Iterator

import numpy as np

from kmassets.core.arrays import Float32s
from kmassets.core.errors import InputError

RECENT_SAMPLES = 2**23  # Three minutes at 48 kHz. A recording that is asked for anything older is then kept whole.
KEPT_RECORDINGS = 16
KEPT_SAMPLES = 2**30
_SAMPLE_BYTES = 4

Decode = Callable[[], Generator[Float32s, None, None]]


class _Replay:
    """One channel of one recording, decoded as far as anyone has asked."""

    def __init__(self, decode: Decode) -> None:
        self._decode, self._lock, self._capacity = decode, threading.Lock(), RECENT_SAMPLES
        self._rewind()
        self._file = tempfile.TemporaryFile(prefix="kmassets-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @property
    def held(self) -> int:
        return min(self._decoded, self._capacity)

    def read(self, start: int, count: int) -> Float32s:
        """Up to ``count`` samples from ``start``; none only at the end of the recording."""
        with self._lock:
            if start < self._decoded - self._capacity:
                self._capacity = 2**62
                self._rewind()
            while self._decoded <= start and self._advance():
                pass
            at = start % self._capacity
            samples = np.empty(max(0, min(count, self._decoded - start, self._capacity - at)), np.float32)
            if len(samples):
                self._file.seek(at * _SAMPLE_BYTES)
                self._file.readinto(samples.data)
            return samples

    def _rewind(self) -> None:
        self._blocks, self._decoded = self._decode(), 0
        self._unwritten: Float32s = np.empty(0, np.float32)
        self._damage: InputError | None = None

    def _advance(self) -> bool:
        if self._damage:
            raise InputError(*self._damage.args)
        try:
            block = self._unwritten if len(self._unwritten) else next(self._blocks, None)
            if block is None:
                return False
            at = self._decoded % self._capacity
            fitting, self._unwritten = block[: self._capacity - at], block[self._capacity - at :].copy()
            self._file.seek(at * _SAMPLE_BYTES)
            self._file.write(fitting.data)
            self._decoded += len(fitting)
        except InputError as error:
            self._damage = InputError(*error.args)  # A copy, without the traceback and all that it holds.
            raise
        except BaseException:
            self._rewind()  # Or the next segment would take the failed decoder for a finished one.
            raise
        return True


_replays: OrderedDict[Hashable, _Replay] = OrderedDict()
_lock = threading.Lock()


def segment(key: Hashable, decode: Decode, start: int, stop: int | None, size: int) -> Iterator[Float32s]:
    """The samples ``start`` to ``stop`` of what ``decode`` yields, which is the same whenever ``key`` is."""
    with _lock:
        replay = _replays[key] = _replays.get(key) or _Replay(decode)
        _replays.move_to_end(key)
        while (
            len(_replays) > KEPT_RECORDINGS or sum(r.held for r in _replays.values() if r is not replay) > KEPT_SAMPLES
        ):
            _replays.popitem(last=False)
    while (stop is None or start < stop) and len(block := replay.read(start, min(size, (stop or 2**62) - start))):
        start += len(block)
        yield block
