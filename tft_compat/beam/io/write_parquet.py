"""Writes Parquet files."""

import os
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tft_compat.beam.io.writer import Writer
from tft_compat.coders.features import Layout
from tft_compat.coders.flat_batches import FlatBatches, flat_columns
from tft_compat.core import list_arrays

_ROW_GROUP_BYTES = 32 << 20


class WriteParquet(Writer):
    """Writes a transformed dataset as Parquet: scalars as plain columns, all else as lists.

    Args:
        file_path_prefix: The start of each file's path; `-00000-of-00001` and the like follow.
        file_name_suffix: The end of each file's path.
        num_shards: How many files to write. By default the runner decides, which is fastest.
        shard_name_template: As for Beam's sinks. "" writes one file, with no shard number.
    """

    def __init__(
        self,
        file_path_prefix: str | os.PathLike[str],
        *,
        file_name_suffix: str = "",
        num_shards: int = 0,
        shard_name_template: str | None = None,
    ) -> None:
        super().__init__(
            _ParquetFile, file_path_prefix, file_name_suffix, num_shards, shard_name_template
        )


class _ParquetFile:
    def __init__(self, raw: IO[bytes], schema: Any) -> None:
        self._raw = raw
        self._layout = Layout(schema)
        self._batches = FlatBatches(self._layout)
        # Made for the first batch, since the schema does not list passthrough columns.
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        arrays = flat_columns(batch, self._layout)
        checked = self._batches.assemble(arrays)
        for column, array in zip(self._layout.columns.values(), checked.columns, strict=True):
            arrays[column.key] = list_arrays.split(array)[1] if column.shape == () else array
        self._waiting.append(pa.RecordBatch.from_pydict(dict(sorted(arrays.items()))))
        self._waiting_bytes += self._waiting[-1].nbytes
        if self._waiting_bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        if self._writer is None and not self._waiting:  # A file with no rows still has columns.
            self.write(pa.RecordBatch.from_pylist([], self._batches.arrow_schema))
        self._flush()
        if self._writer is not None:
            self._writer.close()

    def _flush(self) -> None:
        if self._waiting:
            table = pa.Table.from_batches(self._waiting)
            if self._writer is None:
                self._writer = pq.ParquetWriter(self._raw, table.schema)
            self._writer.write_table(table)
            self._waiting, self._waiting_bytes = [], 0
