"""Typed Arrow columns, as Parquet files and DataFrames have, to a schema's flat columns."""

import contextlib
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from tft_compat.coders.columns import ARROW_TYPES, EXPECTED, Column, Kind
from tft_compat.coders.errors import DecodeError, convert_rows, show
from tft_compat.coders.flat_batches import FlatBatches
from tft_compat.core import list_arrays


def convert(
    batches: FlatBatches, arrays: Mapping[str, pa.Array], rows: int, place: Callable[[int], str]
) -> pa.RecordBatch:
    """Makes a batch of an array for each column. `place` words a row's index for an error."""

    def some(start: int, stop: int) -> pa.RecordBatch:
        columns = batches.layout.columns.items()
        return batches.assemble({k: _as_lists(c, arrays[k][start:stop]) for k, c in columns})

    return convert_rows(some, rows, place)


def _as_lists(column: Column, array: pa.Array) -> pa.LargeListArray:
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
