"""Saying in a few words why a GPU, its driver or its compiler fails or stalls."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import CalledProcessError

from kmassets.core.gpu_errors import is_out_of_memory

_PATIENCE_SECONDS = 10
_MOST_CHARACTERS = 160


def fault_in(error: BaseException) -> str:
    """A short clause that says what went wrong, for an error whose own text may run to pages."""
    text = str(error).strip() or type(error).__name__
    if is_out_of_memory(error):
        return "its memory is full"
    if re.search("no kernel image|STATUS_ARCH_MISMATCH", text):
        return "the installed torch was not built for this kind of card"
    if "C compiler" in text or isinstance(error, CalledProcessError):
        return "it needs a working C compiler and Python's header files"
    return re.split(r"\n|\. ", text)[0][:_MOST_CHARACTERS].rstrip(".: ")


@contextmanager
def saying_if_slow(awaited: str) -> Iterator[None]:
    """Log what is awaited if it takes long."""
    timer = threading.Timer(_PATIENCE_SECONDS, logging.getLogger("kmassets").warning, ["Waiting for %s.", awaited])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
