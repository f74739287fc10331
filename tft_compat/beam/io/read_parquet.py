"""Reads Parquet files."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tft_compat.beam.io import reader
from tft_compat.beam.io.record_files import open_raw
from tft_compat.coders import typed_arrays
from tft_compat.coders.errors import DecodeError, convert_rows
from tft_compat.coders.features import Layout
from tft_compat.coders.flat_batches import FlatBatches, flat_columns
from tft_compat.core import files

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
        file_pattern: files.Patterns,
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
        self._block_size = reader.checked_block_size(block_size)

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
        pieces = max(part.size // self._block_size, 1)
        batch_size = max(-(-part.rows // pieces), 1)
        first_row = part.first_row
        with _open(part.path) as file:
            names = [name for name in file.schema_arrow.names if name in self._layout.names]
            for batch in file.iter_batches(batch_size, part.indices, names, use_threads=False):
                yield self._convert(part.path, first_row, batch)
                first_row += batch.num_rows

    def _convert(self, path: str, first_row: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = flat_columns(batch, self._layout)
        missing = [key for key in self._layout.columns if key not in arrays]
        if missing:
            raise DecodeError(f"{path} lacks the columns {missing}")
        return convert_rows(
            lambda start, stop: typed_arrays.convert(
                self._batches, {key: array[start:stop] for key, array in arrays.items()}
            ),
            batch.num_rows,
            lambda index: f"{path}, row {first_row + index}",
        )


@contextlib.contextmanager
def _open(path: str) -> Iterator[pq.ParquetFile]:
    with open_raw(path) as file:
        try:
            yield pq.ParquetFile(file)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise DecodeError(f"{path} cannot be read as Parquet: {error}") from error
