"""Opens a Parquet file, for those who list its rows and those who decode them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from kmassets.core import files

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_BUFFER_BYTES = 2**16
_CELLS_AT_ONCE = 8


@contextmanager
def open_parquet(path: str, footer: "pq.FileMetaData | None" = None) -> "Iterator[pq.ParquetFile]":
    """Open a file so that pages are read one at a time. Damage that is met inside is an ``OSError``."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with files.open_file(path) if files.address_of(path) else pa.OSFile(path) as file:
            yield pq.ParquetFile(
                file, metadata=footer, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise OSError(str(error)) from error


def leaf_of(file: "pq.ParquetFile", column: str) -> int:
    """The number by which the footer knows a column, or a field of one."""
    return [file.schema.column(number).path for number in range(len(file.schema))].index(column)


def cells(file: "pq.ParquetFile", group: int, column: str) -> "Iterator[pa.Array]":
    """A column of one row group, a few rows at a time. The column may be a field, as ``audio.bytes`` is."""
    import pyarrow as pa

    for batch in file.iter_batches(_CELLS_AT_ONCE, [group], [column], use_threads=False):
        values = batch.column(0)
        values = values.flatten()[0] if pa.types.is_struct(values.type) else values
        yield values if lies_in_order(values.type) else values.cast(pa.large_binary())


def lies_in_order(kind: "pa.DataType") -> bool:
    """Whether cells of this type are bytes that follow each other in one buffer, as ``contents`` needs."""
    import pyarrow as pa

    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def contents(values: "pa.Array") -> "tuple[pa.Buffer, list[int]]":
    """The buffer of a binary array, and the edges of its cells in it. Asking for a cell itself would copy it."""
    import pyarrow as pa

    _, offsets, data = values.buffers()
    edges = np.frombuffer(offsets, np.int64 if pa.types.is_large_binary(values.type) else np.int32)
    return data or pa.py_buffer(b""), edges[values.offset : values.offset + len(values) + 1].tolist()
