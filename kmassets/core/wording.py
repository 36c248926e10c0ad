"""Numbers, names and paths as messages give them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from kmassets.core.addresses import address_behind

MOST_NAMED = 10
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def count(number: int, noun: str) -> str:
    """Such as ``1,200 frames``."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def named(names: Sequence[str]) -> str:
    """A list that stays short."""
    rest = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def shown(path: Path) -> str:
    """A path as short as the current folder allows, or the address that it stands for."""
    return address_behind(path) or str(path).removeprefix(f"{Path.cwd()}{os.sep}")


def printable(text: str) -> str:
    """With its control characters spelt out, so that a name cannot command the terminal that shows it."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
