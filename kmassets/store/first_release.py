"""Receipts of version 1, read as those of today. ``corpus.first_release`` judges whether their work is current."""

import os
from pathlib import PureWindowsPath
from typing import Any

from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import STORED_FIELDS, Utterance

Json = dict[str, Any]
_SAMPLED_MEMBERS = 32
_UNVERIFIED = -1  # No file has this inode, so the file is hashed once: its size and time may hide an exchange.


def upgraded(content: Json) -> Json:
    """The same receipt in today's layout. Its version stays 1 until its task has taken it over."""
    settings, facts, inputs = dict(content["settings"]), dict(content["facts"]), content["inputs"]
    described = facts if "front_end" in facts else settings
    kind = FrameKind(_known(described.get("front_end")), described.get("options", {}), _known(described.get("rate")))
    if "front_end" in settings:
        settings |= {f"option {name}": value for name, value in settings["options"].items()}
        settings |= {
            "front_end": FrameKind(_known(settings["front_end"])).portable_name,
            "rate": _known(settings["rate"]),
        }
    if "sample" in settings:
        settings |= {**(settings["sample"] or {}), "sample": settings["sample"] and True}
    if "labels_of" in settings:
        settings["codebook"] = settings["labels_of"]
    rows = _rows(settings, facts, inputs)
    members = _members(facts)
    renamed = {
        "kind": vars(kind),
        "rate": _known(facts.get("rate")),
        "seams": settings.get("seams"),
        "split": settings.get("split", ""),
        "files": settings.get("files", {}),
        "forms": settings.get("forms", []),
        "codebook": facts.get("codebook") or settings.get("codebook"),
        "k": facts.get("k") or settings.get("k"),
        "latest": settings.get("set"),
        "ranks": [(PureWindowsPath(path).name, digest) for path, _, _, digest in inputs]
        if "forms" in settings
        else [],
        "released": [settings.get("utterances"), facts.get("root")] if "seams" in settings else None,
    }
    stamps = [(size, time, 0, _UNVERIFIED if size >= 0 and digest else 0, digest) for _, size, time, digest in inputs]
    return {
        "version": 1,
        "stage": _stage(settings, facts),
        "settings": settings | {"first_input": inputs[0][0] if inputs else None},
        "outputs": {name: (size, time, 0, 0, digest) for name, size, time, digest in content["outputs"]},
        "inputs": _table(("size", "modified", "changed", "inode", "digest"), stamps),
        "rows": rows,
        "members": members[:: len(members) // _SAMPLED_MEMBERS + 1],
        "member_count": len(members),
        "skipped": facts.get("skipped", []),
        "seconds": facts.get("seconds", 0),
        "facts": facts | renamed,
    }


def _known(value: Any) -> Any:  # noqa: ANN401
    return None if value == "unknown" else value


def _table(names: tuple[str, ...], rows: list[Any]) -> Json:
    return {"rows": len(rows), "columns": dict(zip(names, map(list, zip(*rows, strict=True)), strict=False))}


def _stage(settings: Json, facts: Json) -> str | None:
    if "effort" in settings and "k" in settings and "sample" not in settings:
        return "speakers' codebooks" if "speakers" in facts else "a codebook"
    return None


def _members(facts: Json) -> list[tuple[str, str]]:
    """The files and segments that an old receipt's work was made from, if it lists its utterances."""
    if isinstance(facts.get("utterances"), list):
        return [(row[1], Utterance(*row).part) for row in facts["utterances"]]
    return []


def _rows(settings: Json, facts: Json, inputs: list[Any]) -> Json | None:
    """The utterances of a rank of features or labels."""
    if not isinstance(facts.get("utterances"), list):
        return None
    digests, prefix = {path: digest for path, _, _, digest in inputs}, os.path.join(facts["root"] or "\0", "")  # noqa: PTH118
    offsets = facts.get("offsets") or [0] * (len(facts["utterances"]) + 1)
    rows = [
        (row[0], row[1].removeprefix(prefix), *Utterance(*row)[2:-1], frames, start, stop, digests.get(row[1]))
        for row, frames, start, stop in zip(facts["utterances"], facts["lengths"], offsets, offsets[1:], strict=False)
    ]
    table = _table((*STORED_FIELDS, "frames", "first_byte", "end_byte", "content"), rows)
    table["columns"]["made_by"] = [settings.get("labels_of")] * len(rows)
    return table
