"""Columns with a row for each file or utterance. They are kept beside a receipt, so that the receipt stays small."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmassets.core.errors import InputError
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.locks import private_folder
from kmassets.store.stamps import look_at

Columns = Mapping[str, Sequence[Any]]
_MOST_INLINE_ROWS = 64  # So few are not worth a file, nor the time that loading pyarrow takes.


@dataclass(frozen=True)
class Table:
    """Either the columns themselves, or the name and size of the Arrow file that has them."""

    rows: int = 0
    columns: dict[str, list[Any]] | None = None
    file: str | None = None
    size: int = 0

    @classmethod
    def of(cls, columns: Columns) -> "Table":
        """A table in memory, from columns of equal length."""
        return cls(len(next(iter(columns.values()), ())), {name: list(column) for name, column in columns.items()})

    def path(self, folder: Path) -> Path | None:
        """The table's Arrow file, given its receipt's folder. None if the receipt holds the columns."""
        return folder / PRIVATE / "tables" / Path(self.file).name if self.file else None

    def is_lost(self, folder: Path) -> bool:
        """Whether its file is gone or cut short."""
        path = self.path(folder)
        return path is not None and look_at(path).size != self.size

    def read(self, folder: Path, names: Sequence[str]) -> list[list[Any]]:
        """The named columns. One that the table lacks is all None."""
        path = self.path(folder)
        if path is None:
            return [(self.columns or {}).get(name, [None] * self.rows) for name in names]
        import pyarrow as pa

        try:
            table = pa.ipc.open_file(path.read_bytes()).read_all()
            table.validate(full=True)
            return [table[name].to_pylist() if name in table.column_names else [None] * self.rows for name in names]
        except (OSError, pa.ArrowException) as error:
            remedy = "Run again when no other run writes here; if that fails too, delete the file"
            raise InputError(path, "is damaged, or was replaced by another run", remedy) from error

    def stored(self, folder: Path, name: str) -> "Table":
        """Move a long table to a file beside its receipt. The name is new, so no reader meets another run's rows."""
        if self.columns is None or self.rows <= _MOST_INLINE_ROWS:
            return self
        import pyarrow as pa

        table, path = pa.table(self.columns), private_folder(folder, "tables") / f"{name}.{uuid.uuid4().hex[:8]}.arrow"
        with replacing(path) as temporary, temporary.open("wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        return Table(self.rows, None, path.name, path.stat().st_size)
