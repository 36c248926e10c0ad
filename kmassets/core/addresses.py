"""How an address such as ``s3://bucket/key`` is spelt, and which place on this machine's disk stands for it."""

import os
import re
from pathlib import Path

SCHEMES = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gs"), "hf": ("huggingface_hub", "ssl")}
"""For each kind of address, the library that serves it and the extra that installs that library."""
STARTS = tuple(f"{scheme}:" for scheme in SCHEMES)
_ADDRESS = re.compile(rf"({'|'.join(SCHEMES)}):[/\\]+(.*)", re.DOTALL)  # Path leaves one slash of the two.


def address_of(name: str | os.PathLike[str]) -> str | None:
    """The address, spelt ``s3://bucket/key`` even if it has been through ``Path``. None for a path on a disk."""
    text = os.fspath(name)
    found = _ADDRESS.fullmatch(text) if text.startswith(STARTS) else None
    return found and f"{found[1]}://{found[2].replace(os.sep, '/').rstrip('/')}"


def work_folder() -> Path:
    """Where outputs are made before they are published, and where objects are copied to be read as files."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("KMASSETS_WORK") or Path(cache, "kmassets", "storage")).absolute()


def working_path(address: str, part: str = "copies") -> Path:
    """The place that stands for an address. No name in it leads out of the working folder."""
    scheme, _, path = address.partition("://")
    return work_folder().joinpath(part, scheme, *("%2E%2E" if name == ".." else name for name in path.split("/")))


def address_behind(path: str | os.PathLike[str]) -> str | None:
    """The address that a path in the working folder stands for. None for any other path."""
    if "copies" not in (text := os.fspath(path)):
        return None
    start = f"{work_folder() / 'copies'}{os.sep}"
    return address_of(text.removeprefix(start).replace(os.sep, "://", 1)) if text.startswith(start) else None
