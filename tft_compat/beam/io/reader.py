"""The pipeline shape that all readers share: list files, cut them into parts, read the parts."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import apache_beam as beam
import pyarrow as pa
from apache_beam.io.filesystems import FileSystems
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig

from tft_compat.beam.common import count
from tft_compat.coders.columns import Layout
from tft_compat.coders.errors import DecodeError, EncodeError
from tft_compat.coders.flat_batches import FlatBatches

DEFAULT_BLOCK_SIZE = 4 << 20

Patterns = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Part = TypeVar("Part")


class FileFormat(Protocol, Generic[Part]):
    """How to read one kind of file."""

    def plan(self, path: str, size: int) -> Iterable[Part]:
        """Cuts a file into parts that different workers can read."""

    def read(self, part: Part) -> Iterable[pa.RecordBatch]:
        """Reads a part as batches of the schema's flat columns."""


class Reader(beam.PTransform):
    """Applied to a pipeline, gives the dataset `(record batches, TensorAdapterConfig)`."""

    def __init__(
        self, file_pattern: Patterns, layout: Layout, file_format: FileFormat[Any]
    ) -> None:
        super().__init__()
        is_single = isinstance(file_pattern, str | os.PathLike)
        patterns: Any = [file_pattern] if is_single else file_pattern
        self._patterns = [os.fspath(pattern) for pattern in patterns]
        self._layout = layout
        self._format = file_format

    # Beam reads the annotations of `expand` as type hints, and warns about tuples.
    def expand(self, pipeline: Any) -> Any:
        parts = (
            pipeline
            | "Files" >> beam.Create(self._files())
            | "Plan" >> beam.FlatMap(_plan, self._format).with_output_types(Any)
        )
        batches = _read_parts(parts, self._format, "Read", is_counted=True)
        batches.tft_source = (parts, self._format)
        flat = FlatBatches(self._layout)
        return batches, TensorAdapterConfig(flat.arrow_schema, flat.tensor_representations)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Reads the files here and now, in order, with no pipeline."""
        for file in self._files():
            for part in _plan(file, self._format):
                yield from _read(part, self._format, is_counted=False)

    def _files(self) -> list[tuple[str, int]]:
        sizes = {}
        for pattern in self._patterns:
            matches = FileSystems.match([pattern])[0].metadata_list
            if not matches:
                raise FileNotFoundError(f"No files match {pattern}")
            sizes.update({match.path: match.size_in_bytes for match in matches})
        return sorted(sizes.items())


def reread(data: Any, label: str) -> Any:
    """Returns a reader's batches read anew, for another pass; any other data as it is.

    A runner stores batches that wait for an analyzer's result, which costs many times more
    than parsing the files again.
    """
    if not hasattr(data, "tft_source"):
        return data
    parts, file_format = data.tft_source
    return _read_parts(parts, file_format, label, is_counted=False)


def convert_rows(
    convert: Callable[[int, int], pa.RecordBatch], rows: int, place: Callable[[int], str]
) -> pa.RecordBatch:
    """Returns `convert(0, rows)`, or raises the error of the first bad row, found by bisection.

    This lets conversions work on whole columns, and quote the first value when they fail.
    """
    try:
        return convert(0, rows)
    except (DecodeError, EncodeError) as error:
        problem = error
    start, stop = 0, rows
    while start < stop:
        middle = (start + stop + 1) // 2
        try:
            convert(start, middle)
            start = middle
        except (DecodeError, EncodeError) as error:
            problem, stop = error, middle
            if stop - start == 1:
                break
    raise DecodeError(f"{place(start)}: {problem}")


def _plan(file: tuple[str, int], file_format: Any) -> Iterator[Any]:
    yield from file_format.plan(*file)


def _read_parts(parts: beam.PCollection, file_format: Any, label: str, is_counted: bool) -> Any:
    # A shuffle for each pass, or the runner fuses the passes' reads and stores their batches.
    read = beam.FlatMap(_read, file_format, is_counted).with_output_types(pa.RecordBatch)
    return parts | f"{label}/Spread" >> beam.Reshuffle() | label >> read


def _read(part: Any, file_format: Any, is_counted: bool) -> Iterator[pa.RecordBatch]:
    for batch in file_format.read(part):
        if is_counted:
            count("rows_read", batch.num_rows)
        if batch.num_rows:
            yield batch
