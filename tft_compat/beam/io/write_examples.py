"""Writes TFRecord files of tf.Examples."""

import functools
import gzip
import os
from typing import IO, Any

import pyarrow as pa

from tft_compat.beam.io import tfrecords
from tft_compat.beam.io.record_files import is_gzip
from tft_compat.beam.io.writer import Writer
from tft_compat.coders.example_batches import ExampleBatchEncoder

_GZIP_LEVEL = 6  # zlib's default. Python's, 9, is several times slower for little gain.


class WriteExamples(Writer):
    """Writes a transformed dataset as TFRecord files of tf.Examples.

    Args:
        file_path_prefix: The start of each file's path; `-00000-of-00001` and the like follow.
        file_name_suffix: The end of each file's path. If the path ends in `.gz`, it is gzipped.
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
        shard = "-" if shard_name_template is None else shard_name_template
        compress = is_gzip(os.fspath(file_path_prefix) + shard + file_name_suffix)
        make_file = functools.partial(_ExampleFile, compress=compress)
        super().__init__(
            make_file, file_path_prefix, file_name_suffix, num_shards, shard_name_template
        )


class _ExampleFile:
    def __init__(self, raw: IO[bytes], schema: Any, compress: bool) -> None:
        # No name or time in the gzip header, so that equal data gives equal files.
        self._gzip = gzip.GzipFile("", "wb", _GZIP_LEVEL, raw, mtime=0) if compress else None
        self._file = self._gzip or raw
        self._encoder = ExampleBatchEncoder(schema)

    def write(self, batch: pa.RecordBatch) -> None:
        self._file.write(tfrecords.frame(self._encoder.encode_to_array(batch)))

    def finish(self) -> None:
        if self._gzip:
            self._gzip.close()
