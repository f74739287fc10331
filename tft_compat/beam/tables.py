"""In-memory data as record batches, and the schema that its values suggest."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tft_compat.beam.io import read_parquet, reader
from tft_compat.coders import list_arrays
from tft_compat.coders.columns import INT64_MAX, Column, Kind, Layout
from tft_compat.coders.errors import show
from tft_compat.coders.flat_batches import FlatBatches, flat_columns
from tft_compat.coders.instances import InstancesToArrow
from tft_compat.tf_metadata import schema_utils

_ROWS = 1 << 16


def to_batches(data: Any, metadata: Any) -> tuple[list[pa.RecordBatch], Layout]:
    """Converts a DataFrame, an Arrow table or a list of dicts. `metadata` may be None."""
    layout = None if metadata is None else Layout(metadata)
    if layout is not None and isinstance(data, list | tuple):
        convert = InstancesToArrow(layout.schema).convert
        return [convert(data[i : i + _ROWS]) for i in range(0, len(data), _ROWS)], layout
    wanted = None if layout is None else {*layout.columns, *(f.name for f in layout.composites)}
    table = _as_table(data, wanted)
    if layout is None:
        if not table.num_rows or not table.num_columns:
            raise ValueError("The data is empty, so no schema can be inferred. Pass metadata.")
        specs = {name: _inferred(name, table[name]) for name in table.column_names}
        layout = Layout(schema_utils.schema_from_feature_spec(specs))
    batches, first_row = [], 0
    for batch in table.to_batches(_ROWS):
        batches.append(_conformed(batch, layout, first_row))
        first_row += batch.num_rows
    if len(data) and not batches:
        raise ValueError(f"The data lacks the columns {list(layout.columns)}")
    return batches, layout


def _as_table(data: Any, wanted: set[str] | None) -> pa.Table:
    columns: Iterable[tuple[Any, Any]]
    if isinstance(data, pa.Table | pa.RecordBatch):
        columns = zip(data.schema.names, data.columns, strict=True)
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        columns = data.items()
    elif isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        columns = ((name, [row.get(name) for row in data]) for name in names)
    else:
        raise TypeError(
            "data must be a pandas DataFrame, an Arrow table or a list of dicts. "
            f"Got: {type(data).__name__}"
        )
    arrays = {}
    for name, values in columns:
        if wanted is None or name in wanted:
            if not isinstance(name, str) or name in arrays:
                raise ValueError(f"Columns need distinct names that are text. Got: {show(name)}")
            arrays[name] = _as_array(name, values)
    return pa.table(arrays)


def _as_array(name: str, values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    is_pandas = not isinstance(values, list)
    if not is_pandas or values.dtype == object:
        # Arrow takes no matrices, and would read NaN inside a list as a missing value.
        cells = [x.tolist() if isinstance(x, np.ndarray | np.generic) else x for x in values]
        if is_pandas:
            cells = [None if gone else x for x, gone in zip(cells, values.isna(), strict=True)]
        values, is_pandas = cells, False
    try:
        return pa.array(values, from_pandas=is_pandas)
    except (pa.ArrowException, OverflowError, UnicodeError):
        # The cause may print the user's data.
        raise ValueError(
            f'Column "{name}" must hold all valid text, all numbers (integers within int64), or '
            "all lists of those."
        ) from None


def _inferred(name: str, column: pa.ChunkedArray) -> Any:
    """Returns a dense feature if all rows have one shape, and else a VarLenFeature."""
    if column.null_count == len(column):
        raise _unclear(name, "has no values")
    values, shape = column, []
    while list_arrays.is_list(values.type):
        lengths = pc.unique(pc.list_value_length(values)).to_pylist()
        shape.append(lengths[0] if len(lengths) == 1 else None)
        values = pc.list_flatten(values)
    dtype = _dtype(name, values)
    if values.null_count and (shape or dtype != tf.float32):
        raise _unclear(
            name,
            "has missing values",
            "Fill them in, or pass metadata with a default_value or a VarLenFeature.",
        )
    if all(shape):
        return tf.io.FixedLenFeature(shape, dtype)
    if len(shape) > 1:
        raise _unclear(name, "holds lists of lists that differ in length")
    return tf.io.VarLenFeature(dtype)


def _unclear(name: str, problem: str, remedy: str = "Pass metadata.") -> ValueError:
    return ValueError(f'Cannot infer a feature for column "{name}", which {problem}. {remedy}')


def _dtype(name: str, values: pa.ChunkedArray) -> tf.DType:
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if list_arrays.is_text(values.type):
        return tf.string
    if pa.types.is_uint64(values.type) and (largest := pc.max(values).as_py() or 0) > INT64_MAX:
        raise _unclear(name, f"holds {largest}, beyond int64", "Convert it to text or floats.")
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return tf.int64
    if pa.types.is_floating(values.type):
        _check_fits_float32(name, values.to_numpy())
        return tf.float32
    raise _unclear(name, f"is of type {values.type}", "Convert it to numbers or text, or drop it.")


def _check_fits_float32(name: str, wide: np.ndarray) -> None:
    finite = wide[np.isfinite(wide)]
    with np.errstate(over="ignore", under="ignore"):
        narrow = finite.astype(np.float32)
    lost = finite[np.isinf(narrow) | ((narrow == 0) & (finite != 0))]
    if len(lost):
        raise _unclear(name, f"holds {lost[0]}, beyond float32's range", "Rescale it.")
    # This is how pandas holds integers with missing values.
    if np.isnan(wide).any() and (finite == np.trunc(finite)).all() and (narrow != finite).any():
        raise _unclear(
            name,
            "holds missing values and integers that float32 would round, such as "
            f"{finite[narrow != finite][0]:.0f}",
            "Fill them in and convert it to integers, or pass metadata.",
        )


def _conformed(batch: pa.RecordBatch, layout: Layout, first_row: int) -> pa.RecordBatch:
    arrays = flat_columns(batch, layout)
    if missing := [k for k, c in layout.columns.items() if k not in arrays and c.default is None]:
        raise ValueError(f"The data lacks the columns {missing}")
    columns = [
        (column, _with_nan(column, arrays[key]) if key in arrays else pa.nulls(batch.num_rows))
        for key, column in layout.columns.items()
    ]
    return reader.convert_rows(
        functools.partial(_convert, FlatBatches(layout), columns),
        batch.num_rows,
        lambda index: f"Row {first_row + index}, counting from 0",
    )


def _with_nan(column: Column, array: pa.Array) -> pa.Array:
    """A missing float with no default is NaN, which analyzers skip."""
    is_scalar = column.kind is Kind.FLOAT and column.shape == () and column.default is None
    if is_scalar and array.null_count and pa.types.is_floating(array.type):
        return pa.array(array.to_numpy(zero_copy_only=False))
    return array


def _convert(
    batches: FlatBatches, columns: Sequence[tuple[Column, pa.Array]], start: int, stop: int
) -> pa.RecordBatch:
    return batches.assemble(
        {column.key: read_parquet.as_lists(column, array[start:stop]) for column, array in columns}
    )
