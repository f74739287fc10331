"""The sink that all writers share.

Beam's FileBasedSink writes each bundle under a temporary name and renames the files of the
bundles that succeeded, so retries duplicate nothing and no partial file has a final name.
"""

import os
from collections.abc import Callable, Mapping
from typing import IO, Any, Protocol

import apache_beam as beam
import pyarrow as pa
from apache_beam.io.filebasedsink import FileBasedSink
from apache_beam.io.filesystem import CompressionTypes

from tft_compat.beam.common import count
from tft_compat.beam.dict_meter import DictMeter
from tft_compat.beam.embedded import EmbeddableTransform
from tft_compat.beam.io.encode import batch_of
from tft_compat.coders.instances import InstancesToArrow
from tft_compat.core import sizes
from tft_compat.tf_metadata import schema_utils

_ROWS_PER_BATCH = 4096


class BatchFile(Protocol):
    """One shard in some format, built from an open file and a schema."""

    def write(self, batch: pa.RecordBatch) -> None: ...

    def finish(self) -> None: ...


MakeFile = Callable[[IO[bytes], Any], BatchFile]


class Writer(EmbeddableTransform):
    """Takes `(data, metadata)`, as dicts or record batches; gives the names of the files."""

    def __init__(
        self,
        file_path_prefix: str | os.PathLike[str],
        *,
        file_name_suffix: str = "",
        num_shards: int = 0,
        shard_name_template: str | None = None,
    ) -> None:
        """Names the files.

        Args:
            file_path_prefix: The start of each file's path; `-00000-of-00001` and the like follow.
            file_name_suffix: The end of each file's path.
            num_shards: How many files to write. By default the runner decides, which is fastest.
            shard_name_template: As for Beam's sinks. "" writes one file, with no shard number.
        """
        super().__init__()
        shard = "-" if shard_name_template is None else shard_name_template
        self._make_file = self._file_maker(os.fspath(file_path_prefix) + shard + file_name_suffix)
        self._naming = {
            "file_path_prefix": os.fspath(file_path_prefix),
            "file_name_suffix": file_name_suffix,
            "num_shards": num_shards,
            "shard_name_template": shard_name_template,
        }

    def _file_maker(self, path: str) -> MakeFile:
        """Returns what opens a shard, given a path that ends as the shards' do."""
        raise NotImplementedError

    def expand(self, dataset: Any) -> Any:
        data, metadata = dataset
        sink = _Sink(self._make_file, schema_utils.as_schema_proto(metadata), self._naming)
        return data | "Write" >> beam.io.Write(sink)


class _Shard:
    """An open file, and the instance dicts that wait to make up a batch."""

    def __init__(self, raw: IO[bytes], make_file: MakeFile, schema: Any) -> None:
        self._raw = raw
        self._file = make_file(raw, schema)
        self._to_arrow = InstancesToArrow(schema)
        self._rows: list[Mapping[str, Any]] = []
        self._meter = DictMeter(schema, _ROWS_PER_BATCH)

    def add(self, element: Any) -> None:
        if not isinstance(element, Mapping):
            self._write(batch_of(element))
            return
        self._rows.append(element)
        if self._meter.is_full_with(element):
            self._flush()

    def close(self) -> None:
        with self._raw:
            self._flush()
            self._file.finish()

    def _flush(self) -> None:
        if self._rows:
            self._write(self._to_arrow.convert(self._rows))
            self._rows = []
            self._meter.reset()

    def _write(self, batch: pa.RecordBatch) -> None:
        for piece in sizes.slices(batch):
            self._file.write(piece)
        count("rows_written", batch.num_rows)


class _Sink(FileBasedSink):
    def __init__(self, make_file: MakeFile, schema: Any, naming: Mapping[str, Any]) -> None:
        super().__init__(coder=None, compression_type=CompressionTypes.UNCOMPRESSED, **naming)
        self._make_file = make_file
        self._schema = schema

    def open(self, temp_path: str) -> _Shard:
        return _Shard(super().open(temp_path), self._make_file, self._schema)

    def write_record(self, file_handle: _Shard, value: Any) -> None:
        file_handle.add(value)
