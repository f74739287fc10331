"""Gathers rows, or small record batches, into large ones. Each batch has a fixed cost."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from tft_compat.beam import common
from tft_compat.coders.instances import InstancesToArrow

_TARGET_BYTES = 32 << 20
_TARGET_ROWS = 1 << 16
# Dicts take far more memory than their values do.
_TARGET_DICT_BYTES = 4 << 20
_FIRST_DICT_ROWS = 256


class _Gather(beam.DoFn):
    def __init__(self, stage: str) -> None:
        self._stage = stage

    def start_bundle(self) -> None:
        self._held: list[Any] = []

    def finish_bundle(self) -> Iterator[Any]:
        if self._held:
            yield GlobalWindows.windowed_value(self._release())

    def _build(self, held: list[Any]) -> pa.RecordBatch:
        raise NotImplementedError

    def _release(self) -> pa.RecordBatch:
        held, self._held = self._held, []
        batch = self._build(held)
        common.count(f"{self._stage}_input_rows", batch.num_rows)
        return batch


class GatherDicts(_Gather):
    def __init__(self, stage: str, converter: InstancesToArrow, size: int | None) -> None:
        super().__init__(stage)
        self._converter = converter
        self._fixed = size is not None
        self._size = size or _FIRST_DICT_ROWS

    def process(self, row: Any) -> list[pa.RecordBatch] | None:
        self._held.append(row)
        return [self._release()] if len(self._held) >= self._size else None

    def _build(self, held: list[Any]) -> pa.RecordBatch:
        batch = self._converter.convert(held)
        nbytes = batch.nbytes
        common.count(f"{self._stage}_input_bytes", nbytes)
        if not self._fixed:
            self._size = max(1, min(_TARGET_ROWS, _TARGET_DICT_BYTES * len(held) // max(nbytes, 1)))
        return batch


class GatherBatches(_Gather):
    def __init__(self, stage: str, size: int | None) -> None:
        super().__init__(stage)
        self._size = size or _TARGET_ROWS

    def start_bundle(self) -> None:
        super().start_bundle()
        self._rows = self._bytes = 0

    def process(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        if not isinstance(batch, pa.RecordBatch):
            raise TypeError(
                "With a TensorAdapterConfig, the data must be Arrow record batches. For dicts, "
                f"give a DatasetMetadata. Got: {type(batch).__name__}"
            )
        nbytes = batch.nbytes
        common.count(f"{self._stage}_input_bytes", nbytes)
        if self._held and (
            self._rows + batch.num_rows > self._size or batch.schema != self._held[0].schema
        ):
            yield self._release()
        if batch.num_rows:
            self._held.append(batch)
            self._rows += batch.num_rows
            self._bytes += nbytes
            if self._rows >= self._size or self._bytes >= _TARGET_BYTES:
                yield self._release()

    def _build(self, held: list[Any]) -> pa.RecordBatch:
        self._rows = self._bytes = 0
        if len(held) == 1 and held[0].get_total_buffer_size() < 2 * held[0].nbytes:
            return held[0]
        # A slice is copied too: Beam would pickle the whole of what it is a slice of.
        columns = [
            pa.concat_arrays(parts) for parts in zip(*(b.columns for b in held), strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=held[0].schema)


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, batch.num_rows, rows):
        yield batch if batch.num_rows <= rows else batch.slice(start, rows)
