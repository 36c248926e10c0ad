"""Numbers, names and paths as messages give them."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kmassets.core.addresses import address_behind

MOST_NAMED = 10
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def count(number: int, noun: str) -> str:
    """Spell a number with its noun, such as ``1,200 frames``."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def named(names: Sequence[str]) -> str:
    """Join the first few names with commas, and count the rest."""
    rest = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def nearest(word: str, names: Iterable[str]) -> str:
    """Find the name of which a word is probably a misspelling, in any letter case. Empty if none is near."""
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in names}
    return "".join(by_lower_case[name] for name in get_close_matches(word.lower(), by_lower_case, 1, 0.65))


def suggesting(word: str, names: Iterable[str]) -> str:
    """The opening of a remedy, ``Did you mean X? ``, or nothing if no name is near the word."""
    return f"Did you mean {name}? " if (name := nearest(word, names)) else ""


def shown(path: Path) -> str:
    """A path as short as the current folder allows, or the address that it stands for."""
    return address_behind(path) or str(path).removeprefix(f"{Path.cwd()}{os.sep}")


def printable(text: str) -> str:
    """Spell out the control characters in a text, so that a file's name cannot command the terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
