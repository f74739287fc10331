"""Reads Parquet files."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tft_compat.beam.io import reader
from tft_compat.beam.io.record_files import open_raw
from tft_compat.coders import list_arrays
from tft_compat.coders.columns import ARROW_TYPES, EXPECTED, Column, Kind, Layout
from tft_compat.coders.errors import DecodeError, show
from tft_compat.coders.flat_batches import FlatBatches, flat_columns

# Sizes in the file are of encoded values, and a dictionary can make those tiny.
_MIN_BYTES_PER_VALUE = 4


class ReadParquet(reader.Reader):
    """Reads Parquet files as a dataset. Workers share a file by its row groups.

    Args:
        file_pattern: A path or glob, or a list of them.
        metadata: The features to read, as DatasetMetadata, a schema or a feature spec.
        block_size: About how many bytes of values make one batch.
    """

    def __init__(
        self,
        file_pattern: reader.Patterns,
        metadata: Any,
        *,
        block_size: int = reader.DEFAULT_BLOCK_SIZE,
    ) -> None:
        layout = Layout(metadata)
        super().__init__(file_pattern, layout, _ParquetFormat(layout, block_size))


@dataclasses.dataclass
class _RowGroups:
    path: str
    first_row: int
    indices: list[int] = dataclasses.field(default_factory=list)
    rows: int = 0
    size: int = 0


class _ParquetFormat:
    def __init__(self, layout: Layout, block_size: int) -> None:
        self._layout = layout
        self._batches = FlatBatches(layout)
        self._block_size = block_size

    def plan(self, path: str, size: int) -> Iterator[_RowGroups]:
        with _open(path) as file:
            metadata = file.metadata
        part = _RowGroups(path, 1)
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            part.indices.append(index)
            part.rows += group.num_rows
            least = group.num_rows * group.num_columns * _MIN_BYTES_PER_VALUE
            part.size += max(group.total_byte_size, least)
            if part.size >= self._block_size:
                yield part
                part = _RowGroups(path, part.first_row + part.rows)
        if part.rows:
            yield part

    def read(self, part: _RowGroups) -> Iterator[pa.RecordBatch]:
        wanted = {*self._layout.columns, *(feature.name for feature in self._layout.composites)}
        pieces = max(part.size // self._block_size, 1)
        batch_size = max(-(-part.rows // pieces), 1)
        first_row = part.first_row
        with _open(part.path) as file:
            names = [name for name in file.schema_arrow.names if name in wanted]
            for batch in file.iter_batches(batch_size, part.indices, names, use_threads=False):
                yield self._convert(part.path, first_row, batch)
                first_row += batch.num_rows

    def _convert(self, path: str, first_row: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = flat_columns(batch, self._layout)
        missing = [key for key in self._layout.columns if key not in arrays]
        if missing:
            raise DecodeError(f"{path} lacks the columns {missing}")
        return reader.convert_rows(
            functools.partial(self._convert_rows, arrays),
            batch.num_rows,
            lambda index: f"{path}, row {first_row + index}",
        )

    def _convert_rows(self, arrays: dict[str, pa.Array], start: int, stop: int) -> pa.RecordBatch:
        columns = self._layout.columns
        return self._batches.assemble(
            {key: as_lists(column, arrays[key][start:stop]) for key, column in columns.items()}
        )


@contextlib.contextmanager
def _open(path: str) -> Iterator[pq.ParquetFile]:
    with open_raw(path) as file:
        try:
            yield pq.ParquetFile(file)
        except (pa.ArrowInvalid, OSError) as error:
            raise DecodeError(f"{path} cannot be read as Parquet: {error}") from error


def as_lists(column: Column, array: pa.Array) -> pa.LargeListArray:
    if not list_arrays.is_list(array.type):
        return list_arrays.from_cells(_cast(column, array))
    offsets, values = list_arrays.split(array)
    for size in (column.shape or ())[1:]:  # A dense matrix may be stored as lists of lists.
        if list_arrays.is_list(values.type):
            inner_offsets, values = list_arrays.split(values)
            if size >= 0 and np.any(np.diff(inner_offsets) != size):
                raise DecodeError(f"{column.label} expects shape {list(column.shape or ())}")
            offsets = inner_offsets[offsets]
    if values.null_count:
        raise DecodeError(f"{column.label} has a null inside a list")
    return pa.LargeListArray.from_arrays(offsets, _cast(column, values))


def _cast(column: Column, values: pa.Array) -> pa.Array:
    """Changes widths and number types, but never text to numbers or numbers to text."""
    target = ARROW_TYPES[column.kind]
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    is_text = list_arrays.is_text(values.type)
    is_number = any(
        test(values.type)
        for test in (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_decimal,
            pa.types.is_boolean,
        )
    )
    if is_text if column.kind is Kind.BYTES else is_number:
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(target, safe=column.kind is not Kind.FLOAT)
    shown = show(values[0].as_py()) if len(values) == 1 else "values"
    raise DecodeError(
        f"{column.label} expects {EXPECTED[column.kind]}, got {shown} of type {values.type}"
    )
