"""Utterances as the columns of a table. Paths are kept from the corpus's root, so that it can be moved."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from kmassets.core.addresses import STARTS
from kmassets.core.corpus import STORED_FIELDS, Utterance
from kmassets.corpus.sequences import Stored
from kmassets.formats.inputs.listing import folder_prefix
from kmassets.store.receipt import Receipt
from kmassets.store.stamps import digest_of


def _prefix(root: Path | str | None) -> str:
    return folder_prefix(root) if root else ""


def to_columns(utterances: Iterable[Utterance], root: Path | None) -> dict[str, list[Any]]:
    """Utterances as a column for each stored field."""
    columns = list(map(list, zip(*utterances, strict=True)))[: len(STORED_FIELDS)] or [[] for _ in STORED_FIELDS]
    prefix = _prefix(root)
    columns[1] = [path.removeprefix(prefix) for path in columns[1]]
    return dict(zip(STORED_FIELDS, columns, strict=True))


def from_columns(columns: Sequence[list[Any]], root: Path | str | None) -> list[Utterance]:
    """Utterances from the columns that ``to_columns`` made, in the order of the fields."""
    prefix, is_absolute = _prefix(root), os.path.isabs
    paths = [
        path if is_absolute(path) or (path.startswith(STARTS) and "://" in path) else prefix + path
        for path in columns[1]
    ]
    return list(map(Utterance, columns[0], paths, *columns[2:]))


def identity_of(utterances: Iterable[Utterance], root: Path | None) -> str:
    """A digest of a list of utterances, which does not depend on where its root is."""
    return digest_of(to_columns(utterances, root))


def utterances_in(receipt: Receipt[object], root: str | None) -> Sequence[Utterance] | None:
    """The utterances in the receipt of a rank of features or labels, or None if nothing named them."""
    rows = receipt.record.rows
    return Stored(rows.rows, lambda: from_columns(receipt.columns(*STORED_FIELDS), root)) if rows else None


def column_in(receipt: Receipt[object], name: str) -> Sequence[Any]:
    """One column of a rank's receipt, which is read only when it is used."""
    return Stored(receipt.record.rows.rows if receipt.record.rows else 0, lambda: receipt.columns(name)[0])
