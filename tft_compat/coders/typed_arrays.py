"""Typed Arrow columns, as Parquet files and DataFrames have, to a schema's flat columns."""

import contextlib
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from tft_compat.coders.columns import ARROW_TYPES, EXPECTED, Column, Kind
from tft_compat.coders.errors import DecodeError, convert_rows, first_refused, show
from tft_compat.coders.flat_batches import FlatBatches
from tft_compat.core import list_arrays

_NUMBER_TESTS = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_boolean,
)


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
    return _cast_values(column.label, values, ARROW_TYPES[column.kind])


def conformed(label: str, array: pa.Array, target: pa.DataType) -> pa.Array:
    """Returns a column of lists with values of the type that those of `target` have."""
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), target)
    _cast_values(label, list_arrays.leaves(array), list_arrays.leaf_type(target))
    if list_arrays.depth(array.type) != list_arrays.depth(target):
        raise DecodeError(f"{label} expects a column of {target}, got {array.type}")
    if isinstance(array.type, pa.FixedSizeListType):
        array = pa.LargeListArray.from_arrays(*list_arrays.split(array))
    return array.cast(target, safe=False)


def _cast_values(label: str, values: pa.Array, target: pa.DataType) -> pa.Array:
    """Changes widths and number types, but never text to numbers or numbers to text."""
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = Kind.FLOAT if pa.types.is_floating(target) else Kind.INT
    kind = Kind.BYTES if list_arrays.is_text(target) else kind
    is_number = any(test(values.type) for test in _NUMBER_TESTS)

    def fits(some: pa.Array) -> pa.Array | None:
        if list_arrays.is_text(some.type) if kind is Kind.BYTES else is_number:
            with contextlib.suppress(pa.ArrowInvalid):
                return some.cast(target, safe=kind is not Kind.FLOAT)
        return None

    if (result := fits(values)) is None:
        bad = first_refused(values.drop_null(), lambda some: fits(some) is not None)[0].as_py()
        raise DecodeError(
            f"{label} expects {EXPECTED[kind]}, got {show(bad)} of type {values.type}"
        )
    return result
