"""Reading from a stream whose headers may lie."""

from typing import IO

_CHUNK_BYTES = 2**24


def read_exactly(stream: IO[bytes], size: int) -> bytearray:
    """``size`` bytes of a stream of unknown length. Memory follows what the stream holds, not what a header claims."""
    data = bytearray()
    while len(data) < size:
        chunk = stream.read(min(size - len(data), _CHUNK_BYTES))
        if not chunk:
            raise EOFError(f"it ends {size - len(data):,} bytes early")
        data += chunk
    return data
