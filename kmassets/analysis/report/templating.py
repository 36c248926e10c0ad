"""Writes pages from the templates beside this module. Everything put into one is escaped."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TypeVar

import jinja2

from kmassets.store.stamps import digest_of

T = TypeVar("T")
_LONGEST_NAME = 400


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("kmassets.analysis.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters["n"] = "{:,}".format
    return environment


def write_page(template: str, path: Path, **content: object) -> None:
    """Fill a template and save it. A file's name need not be valid text, so its odd bytes are spelled out."""
    path.write_bytes(_environment().get_template(template).render(content).encode(errors="backslashreplace"))


def bounded(name: str) -> str:
    """A name in full, unless it is absurdly long. A digest then stands for its middle, so no two look alike."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{digest_of(name)[:6]}…{name[-half:]}"


def within(room: int, rows: Iterable[T]) -> list[T]:
    """As many of the first rows as fit in so many bytes of a page."""
    kept = []
    for row in rows:
        if (room := room - len(json.dumps(row, ensure_ascii=False).encode(errors="replace"))) < 0:
            break
        kept.append(row)
    return kept
