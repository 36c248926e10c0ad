"""One error for a file that is cut, altered or of another kind altogether, whichever parser finds that out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kmassets.core.errors import InputError, KmassetsError


@contextmanager
def parsing(path: Path | str, what: str) -> Iterator[None]:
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
