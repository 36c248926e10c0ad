"""Segments of recordings that cannot be entered in the middle.

A lossy decoder's output depends on all that it has decoded before. So a recording is decoded once, from its start,
and its segments, on any thread, are read from a temporary file of the latest samples. A list that comes
back for older ones has the recording decoded again, and kept whole.
"""

import tempfile
import threading
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import suppress

import numpy as np

from kmassets.core.arrays import Float32s
from kmassets.core.errors import InputError

RECENT_SAMPLES = 2**23  # Three minutes at 48 kHz.
KEPT_DECODERS = 16
KEPT_WHOLE = 128  # Each is an open file, and macOS allows a process 256.
KEPT_SAMPLES = 2**30
_SAMPLE_BYTES = 4
_ENDLESS = 2**62

Decode = Callable[[], Generator[Float32s, None, None]]
Key = tuple[Hashable, int | None]
"""A recording and a channel."""


class _Replay:
    """One channel of one recording, decoded as far as anyone has asked."""

    def __init__(self, decode: Decode, *, is_whole: bool) -> None:
        self._decode, self._lock, self.is_whole = decode, threading.Lock(), is_whole
        self._rewind()
        self._file = tempfile.TemporaryFile(prefix="kmassets-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @property
    def _capacity(self) -> int:
        return _ENDLESS if self.is_whole else RECENT_SAMPLES

    @property
    def held(self) -> int:
        return min(self._decoded, self._capacity)

    def read(self, start: int, count: int) -> Float32s:
        """Up to ``count`` samples from ``start``; none only at the end of the recording."""
        with self._lock:
            if start < self._decoded - self._capacity:
                self.is_whole = True
                self._rewind()
            while self._decoded <= start and self._advance():
                pass
            with suppress(InputError):  # Damage further on is for the segments that reach it.
                while self.is_whole and self._advance():  # To the end, so that no decoder stays open.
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


_replays: OrderedDict[Key, _Replay] = OrderedDict()
_drops: Counter[int] = Counter()
"""How often each recording has been dropped, by the hash of its key."""
_lock = threading.Lock()


def segment(key: Key, decode: Decode, start: int, stop: int | None, size: int) -> Iterator[Float32s]:
    """The samples ``start`` to ``stop`` of what ``decode`` yields, which is the same whenever ``key`` is."""
    with _lock:
        if key not in _replays:
            # One that was dropped twice did not fit whole, and trying again would only add to the cost.
            _replays[key] = _Replay(decode, is_whole=_drops[hash(key)] == 1)
        replay = _replays[key]
        _replays.move_to_end(key)
        _make_room(replay)
    while (stop is None or start < stop) and len(block := replay.read(start, min(size, (stop or _ENDLESS) - start))):
        start += len(block)
        yield block


def _make_room(current: _Replay) -> None:
    """Drop the recordings that were used longest ago. One that a thread is reading closes when that is done."""
    counts, held = Counter[bool](), 0
    for key, replay in reversed(list(_replays.items())):
        counts[replay.is_whole] += 1
        held += 0 if replay is current else replay.held
        if counts[replay.is_whole] > (KEPT_WHOLE if replay.is_whole else KEPT_DECODERS) or held > KEPT_SAMPLES:
            del _replays[key]
            _drops[hash(key)] += 1


def forget(recording: Hashable) -> None:
    """Let go of every channel of one recording."""
    with _lock:
        for key in [key for key in _replays if key[0] == recording]:
            del _replays[key]


def release() -> None:
    """Close the idle decoders and delete the temporary files."""
    with _lock:
        _replays.clear()
        _drops.clear()
