"""Finds the recordings in a Parquet or Arrow file, as Hugging Face ``datasets`` writes them, without reading them."""

import mmap
import os
from collections.abc import Iterable, Iterator
from io import BufferedReader
from itertools import pairwise, repeat
from pathlib import PurePath
from typing import NamedTuple

import pyarrow as pa

from kmassets.core import files
from kmassets.core.errors import InputError
from kmassets.core.locators import Row
from kmassets.core.parquet import cells, contents, leaf_of, lies_in_order, open_parquet
from kmassets.formats.inputs.archive_index import COPY_AGAIN, Index, Member, head_of
from kmassets.formats.inputs.column_names import AUDIO, IDS, SPEAKERS, AudioColumn, find_column, plain_name
from kmassets.formats.inputs.json_items import parsed_or_empty
from kmassets.formats.inputs.listing import without_suffix

_ARROW_MAGIC = b"ARROW1\0\0"
_UNFRAMED_SCHEMA = _ARROW_MAGIC + b"\4\0\0\0"  # With no length before its schema, a file is not also a stream.
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class _Layout(NamedTuple):
    """The columns that are used."""

    audio: str
    is_struct: bool
    has_paths: bool
    id: str | None
    speaker: str | None


def index_table(path: str, choice: AudioColumn) -> Index:
    """List a table's recordings. A damaged file gives the rows before the damage, if it can, and a fault."""
    index, is_parquet = Index(), head_of(path).startswith(b"PAR1") or path.lower().endswith(".parquet")
    try:
        for number, row in enumerate((_parquet_rows if is_parquet else _arrow_rows)(path, choice)):
            _add(index, f"{PurePath(path).stem}/{number}", *row)
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        detail = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        index.faults.append(("", f"is cut short or damaged ({detail})", COPY_AGAIN))
    return index


_Row = tuple[str, str | None, object, object]
"""The place of the bytes, if the row has any; then its path, its id and its speaker."""


def _add(index: Index, unnamed: str, place: str, file: str | None, key: object, speaker: object) -> None:
    """Add a row. A number is its id only as a last resort, since it may be of a sentence that many have read."""
    name = (file or "").replace("\\", "/").rpartition("/")[2]
    own = (isinstance(key, str) and key.strip()) or without_suffix(name) or (unnamed if key is None else str(key))
    if place or file:
        who = None if speaker is None else str(speaker).strip() or None
        index.members.append(Member(name or own if place else str(file), own, who, place))
    else:
        index.faults.append((own, "the row has neither audio nor a path", "Write the data set again without it"))


def _layout(path: str, schema: pa.Schema, choice: AudioColumn) -> _Layout | None:
    stated = parsed_or_empty((schema.metadata or {}).get(b"huggingface", b""))
    match stated:
        case {"info": {"features": dict(features)}}:
            kinds = {name: own.get("_type") for name, own in features.items() if isinstance(own, dict)}
        case _:
            kinds = {}
    holders = [own.name for own in schema if _holds_bytes(own.type)]
    unstated = [name for name in holders if kinds.get(name, "Value") == "Value"]
    evident = [name for name in holders if kinds.get(name) == "Audio"] or [
        name for name in unstated if any(word in plain_name(name) for word in (*AUDIO, "speech", "flac", "mp3"))
    ]
    if (audio := choice.among(path, schema.names, evident)) is None:
        return None
    if audio not in holders or "|" in audio:
        raise InputError(path, f"the column {audio!r} holds no audio files", "Cast it to datasets.Audio, and save it")
    kind = schema.field(audio).type
    is_struct = pa.types.is_struct(kind)
    plain = [own.name for own in schema if not pa.types.is_nested(own.type) and own.name not in holders]
    has_paths = is_struct and kind.get_field_index("path") >= 0 and not pa.types.is_null(kind.field("path").type)
    return _Layout(audio, is_struct, has_paths, find_column(plain, IDS), find_column(plain, SPEAKERS))


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return lies_in_order(kind) or bool(pa.types.is_binary_view(kind))


def _rows(layout: _Layout, table: pa.Table | pa.RecordBatch, places: Iterable[str]) -> Iterator[_Row]:
    paths = [own and own["path"] for own in table[layout.audio].to_pylist()] if layout.has_paths else repeat(None)
    keys, speakers = (table[name].to_pylist() if name else repeat(None) for name in (layout.id, layout.speaker))
    return zip(places, paths, keys, speakers, strict=False)


def _parquet_rows(path: str, choice: AudioColumn) -> Iterator[_Row]:
    with open_parquet(path) as file:
        if not (layout := _layout(path, file.schema_arrow, choice)):
            return
        column = f"{layout.audio}.bytes" if layout.is_struct else layout.audio
        leaf = leaf_of(file, column)
        small = list(filter(None, [layout.has_paths and f"{layout.audio}.path", layout.id, layout.speaker]))
        for group in range(file.num_row_groups):
            stated = file.metadata.row_group(group)
            if (counts := stated.column(leaf).statistics) and counts.null_count in {0, stated.num_rows}:
                held = [not counts.null_count] * stated.num_rows
            else:
                held = [own for values in cells(file, group, column) for own in values.is_valid().to_pylist()]
            places = (str(Row(group, number, column)) if own else "" for number, own in enumerate(held))
            yield from _rows(layout, file.read_row_group(group, small, use_threads=False), places)


class _Stream:
    """A file for Arrow to read from, which can tell where in it a buffer lies. A local one is mapped, not read."""

    closed = False

    def __init__(self, path: str, file: BufferedReader) -> None:
        self._file, self.read, self._at, self._latest = file, file.read, 0, pa.py_buffer(b"")
        self._map = (
            None if files.address_of(path) else memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        )
        self._size = files.stat(path).st_size

    def read_buffer(self, count: int) -> pa.Buffer:
        self._at = self._file.tell()
        count = min(count, self._size - self._at)
        data = self._map[self._at : self._file.seek(count, os.SEEK_CUR)] if self._map else self._file.read(count)
        self._latest = pa.py_buffer(data)
        return self._latest

    def offset_of(self, buffer: pa.Buffer) -> int | None:
        """Where in the file a buffer lies. None for one that had to be decompressed."""
        within: int = buffer.address - self._latest.address
        return self._at + within if 0 <= within <= self._latest.size - buffer.size else None


def _arrow_rows(path: str, choice: AudioColumn) -> Iterator[_Row]:
    with files.open_file(path) as file:
        if (head := file.read(len(_UNFRAMED_SCHEMA))) == _UNFRAMED_SCHEMA:
            cause = "is an Arrow file as polars writes it, which cannot be read in place"
            raise InputError(path, cause, "Save it as Parquet")
        file.seek(len(_ARROW_MAGIC) if head.startswith(_ARROW_MAGIC) else 0)
        stream = _Stream(path, file)
        batches = pa.ipc.open_stream(pa.PythonFile(stream, "r"))
        if not (layout := _layout(path, batches.schema, choice)):
            return
        end = file.tell()
        for batch in batches:
            batch.validate(full=True)
            end = file.tell()
            yield from _batch_rows(path, stream, layout, batch) if len(batch) else ()
        file.seek(end)
        if file.read(len(_END_OF_STREAM)) != _END_OF_STREAM:
            raise OSError("the mark that ends it is missing")


def _batch_rows(path: str, stream: _Stream, layout: _Layout, batch: pa.RecordBatch) -> Iterator[_Row]:
    values, small = batch[layout.audio], {name: batch[name] for name in (layout.id, layout.speaker) if name}
    held = values.is_valid().to_pylist()
    if layout.has_paths:
        small[layout.audio] = pa.StructArray.from_arrays([values.field("path")], ["path"], mask=values.is_null())
    audio = values.field("bytes") if layout.is_struct else values
    if not lies_in_order(audio.type):
        cause = f"its audio has the type {audio.type}, which cannot be read in place from an Arrow file"
        raise InputError(path, cause, "Save it as Parquet, or cast the audio to binary")
    data, edges = contents(audio)
    if (offset := stream.offset_of(data) if data.size else 0) is None:
        raise InputError(path, "is a compressed Arrow file", "Save it without compression, or as Parquet")
    spans = zip(held, pairwise(edges), strict=True)
    places = [f"{offset + start}:{stop - start}" if own and stop > start else "" for own, (start, stop) in spans]
    return _rows(layout, pa.table(small), places)
