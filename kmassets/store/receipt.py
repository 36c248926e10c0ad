"""The record of what made some files. docs/architecture.md gives the format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmassets.core.errors import InputError
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.stamps import Stamp, digest_of, look_at, remember, same_content

VERSION = 1

Facts = dict[str, Any]
"""JSON values."""


@dataclass(frozen=True)
class Receipt:
    """The settings and inputs behind some outputs, and what the work found."""

    folder: Path
    name: str
    settings: Facts
    inputs: list[Stamp]
    outputs: list[Stamp]
    facts: Facts
    redone: str | None = None
    """Why the work was just done; None if it was found finished."""

    @property
    def paths(self) -> list[Path]:
        """The outputs."""
        return [Path(stamp.path) for stamp in self.outputs]

    @property
    def inputs_digest(self) -> str:
        """One name for the content of all inputs."""
        return digest_of([stamp.digest for stamp in self.inputs])

    @property
    def skipped(self) -> list[InputError]:
        """The bad inputs that the work left out."""
        return [InputError(*problem) for problem in self.facts.get("skipped", [])]

    def damage(self) -> str | None:
        """What has happened to the outputs since, if anything."""
        for before in self.outputs:
            now = look_at(before.path)
            if not same_content(before, now):
                return f"{Path(before.path).name} was {'deleted' if now.size < 0 else 'edited'}"
        return None

    def write(self) -> None:
        """Outputs are named from the folder, so that it can be moved."""
        content = {
            "version": VERSION,
            "settings": self.settings,
            "facts": self.facts,
            "outputs": [(Path(stamp.path).relative_to(self.folder).as_posix(), *stamp[1:]) for stamp in self.outputs],
            "inputs": self.inputs,
        }
        with replacing(receipt_path(self.folder, self.name)) as temporary:
            temporary.write_text(json.dumps(content), encoding="utf-8")


def receipt_path(folder: Path, name: str) -> Path:
    """Where the receipt of that name lies."""
    return folder / PRIVATE / f"{name}.json"


def read_receipt(folder: Path, name: str) -> Receipt | None:
    """None if there is none, or if it is damaged: the work is then simply redone."""
    path = receipt_path(folder, name)
    try:
        content = json.loads(path.read_bytes())
        newer = content["version"] > VERSION
        if not newer:
            inputs = [Stamp(*stamp) for stamp in content["inputs"]]
            outputs = [Stamp(str(folder / output), *rest) for output, *rest in content["outputs"]]
            remember(inputs + outputs)
            return Receipt(folder, name, dict(content["settings"]), inputs, outputs, dict(content["facts"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None
    raise InputError(path, "was written by a newer kmassets", "Upgrade kmassets")


def receipts_in(folder: Path) -> list[str]:
    """The names of a folder's receipts."""
    return sorted(path.stem for path in (folder / PRIVATE).glob("*.json"))
