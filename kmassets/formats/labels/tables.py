"""A row for each utterance, in the JSON lines or Parquet that Hugging Face ``datasets`` opens."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kmassets.core.arrays import Labels
from kmassets.formats.labels.json_lines import write_json_lines

_NUMBERS_A_GROUP = 2**20
_NUMBERS_A_NAME = 256
"""What a row's own objects weigh, in numbers."""


class Row(NamedTuple):
    """One utterance."""

    id: str
    speaker: str
    """Empty where it is unknown. A null would leave a JSON reader to guess the column's type."""
    numbers: Sequence[Labels]
    """One array for each further column."""


def _write_json(rows: Iterable[Row], columns: Sequence[str], path: Path) -> None:
    names = "id", "speaker", *columns
    values = ((row.id, row.speaker, *(own.tolist() for own in row.numbers)) for row in rows)
    write_json_lines((dict(zip(names, own, strict=True)) for own in values), path)


def _groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group, size = list[Row](), 0
    for row in rows:
        group.append(row)
        size += _NUMBERS_A_NAME + sum(map(len, row.numbers))
        if size >= _NUMBERS_A_GROUP:
            yield group
            group, size = [], 0
    if group:
        yield group


def _write_parquet(rows: Iterable[Row], columns: Sequence[str], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    fields = [("id", pa.string()), ("speaker", pa.string()), *((name, pa.list_(pa.int32())) for name in columns)]
    with path.open("wb") as file, parquet.ParquetWriter(file, schema := pa.schema(fields)) as writer:
        for group in _groups(rows):
            ids, speakers, numbers = zip(*group, strict=True)
            writer.write_table(pa.table([ids, speakers, *zip(*numbers, strict=True)], schema=schema))


TABLE_FORMS: Mapping[str, Callable[[Iterable[Row], Sequence[str], Path], None]] = {
    "jsonl": _write_json,
    "parquet": _write_parquet,
}
"""By the name that ``--form`` takes. Each is given the rows, the names of their ``numbers``, and a path."""


def table_name(form: str, split: str) -> str:
    """The path of a split's table. Each form has a folder of its own, in which ``load_dataset`` finds the splits."""
    return f"{form}/{split}.{form}"
