"""Pages from the templates beside this module. Everything put into one is escaped."""

from functools import cache
from pathlib import Path

import jinja2


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("kmassets.analysis.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def write_page(template: str, path: Path, **content: object) -> None:
    """A file's name need not be valid text, so its odd bytes are spelled out."""
    path.write_bytes(_environment().get_template(template).render(content).encode(errors="backslashreplace"))
