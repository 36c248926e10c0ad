"""Reading binary files that may be cut, altered or of another kind altogether."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from kmassets.core.errors import InputError, KmassetsError

_CHUNK_BYTES = 2**24


@contextmanager
def parsing(path: Path, what: str) -> Iterator[None]:
    """Turn any failure to parse ``path`` as ``what`` into an error that names the file."""
    try:
        yield
    except KmassetsError:
        raise
    except Exception as error:  # zipfile, the decompressors and numpy's header parser raise a dozen types.
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            path,
            f"cannot be read as {what}: {detail[:200].rstrip('.')}",
            "Check that it is the right file and that it is whole",
        ) from error


def read_head(path: Path, size: int) -> bytes:
    """The first bytes of a regular file, by which its format is told."""
    if not path.is_file():
        raise ValueError("it is not a regular file" if path.exists() else "there is no such file")
    with path.open("rb") as file:
        head = file.read(size)
    if not head:
        raise ValueError("it is empty")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(path, "this is a Git LFS pointer, not the file it stands for", "Run `git lfs pull`")
    return head


def read_exactly(stream: IO[bytes], size: int) -> bytearray:
    """``size`` bytes. Memory follows what the stream holds, not what a header claims."""
    data = bytearray()
    while len(data) < size:
        chunk = stream.read(min(size - len(data), _CHUNK_BYTES))
        if not chunk:
            raise EOFError(f"it ends {size - len(data):,} bytes early")
        data += chunk
    return data
