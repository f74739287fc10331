"""Gathers rows, or small record batches, into large ones. Each batch has a fixed cost."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from tft_compat.beam import common
from tft_compat.coders.instances import InstancesToArrow
from tft_compat.core import list_arrays

_TARGET_BYTES = 16 << 20
_COLUMN_BYTES = 2 << 20
_TARGET_ROWS = 1 << 16
# Dicts take far more memory than their values do.
_TARGET_DICT_BYTES = 4 << 20
_FIRST_DICT_ROWS = 256


class _Gather(beam.DoFn):
    def __init__(self, stage: str, dense: Mapping[str, int]) -> None:
        self._stage, self._dense = stage, dense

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
        return _compacted(batch, self._dense)


class GatherDicts(_Gather):
    def __init__(
        self, stage: str, dense: Mapping[str, int], converter: InstancesToArrow, size: int | None
    ) -> None:
        super().__init__(stage, dense)
        self._converter = converter
        self._fixed = size is not None
        self._size = size or _FIRST_DICT_ROWS

    @beam.typehints.no_annotations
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
    def __init__(self, stage: str, dense: Mapping[str, int], size: int | None) -> None:
        super().__init__(stage, dense)
        self._size = size or _TARGET_ROWS

    def start_bundle(self) -> None:
        super().start_bundle()
        self._rows = self._bytes = 0

    @beam.typehints.no_annotations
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


def _compacted(batch: pa.RecordBatch, dense: Mapping[str, int]) -> pa.RecordBatch:
    """Drops dense columns' offsets and repeated strings: most of what a runner would store."""
    columns = batch.columns
    for i, name in enumerate(batch.schema.names):
        if name in dense and list_arrays.has_length(columns[i], dense[name]):
            values = columns[i].flatten()
            if list_arrays.is_text(values.type) and not values.null_count:
                values = _without_repeats(values.cast(pa.large_binary()))
            columns[i] = pa.FixedSizeListArray.from_arrays(values, dense[name])
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)


def _without_repeats(strings: pa.Array) -> pa.Array:
    encoded = strings.dictionary_encode()
    if len(encoded.dictionary) > len(strings) // 2:
        return strings
    indices = encoded.indices.to_numpy().astype(np.min_scalar_type(-len(encoded.dictionary)))
    return pa.DictionaryArray.from_arrays(indices, encoded.dictionary)


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    """Cuts a batch to at most `rows`, and further if a column is large: text grows when split."""
    if batch.get_total_buffer_size() > _COLUMN_BYTES:
        largest = max(column.nbytes for column in batch.columns)
        rows = min(rows, -(-batch.num_rows // -(-largest // _COLUMN_BYTES)))
    for start in range(0, batch.num_rows, rows):
        yield batch if batch.num_rows <= rows else batch.slice(start, rows)
