"""A DataFrame, an Arrow table or a list of dicts, as record batches."""

import bisect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tft_compat.coders import typed_arrays
from tft_compat.coders.columns import Column, Kind
from tft_compat.coders.errors import show
from tft_compat.coders.features import Layout
from tft_compat.coders.flat_batches import FlatBatches, flat_columns
from tft_compat.coders.inference import inferred_feature
from tft_compat.coders.instances import InstancesToArrow
from tft_compat.tf_metadata import schema_utils

_ROWS = 1 << 16
_REFUSALS = (pa.ArrowException, OverflowError, UnicodeError)


def to_batches(data: Any, metadata: Any) -> tuple[list[pa.RecordBatch], Layout]:
    """Converts a DataFrame, an Arrow table or a list of dicts. `metadata` may be None."""
    layout = None if metadata is None else Layout(metadata)
    if layout is not None and isinstance(data, list | tuple):
        convert = InstancesToArrow(layout.schema).convert
        return [convert(data[i : i + _ROWS]) for i in range(0, len(data), _ROWS)], layout
    table = _as_table(data, None if layout is None else layout.names)
    if layout is None:
        if not table.num_rows or not table.num_columns:
            raise ValueError("The data is empty, so no schema can be inferred. Pass metadata.")
        specs = {name: inferred_feature(name, table[name]) for name in table.column_names}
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
    except _REFUSALS:
        cells = list(values)
    # The first value that makes the column fail, since it may be fine in a column of its own.
    end = bisect.bisect_left(range(len(cells)), True, key=lambda i: not _is_column(cells[: i + 1]))
    row = min(end, len(cells) - 1)
    raise ValueError(
        f'Column "{name}" must hold all valid text, all numbers (integers within int64), or all '
        f"lists of those. Row {row}, counting from 0, has {show(cells[row])}"
    )


def _is_column(cells: list[Any]) -> bool:
    try:
        pa.array(cells)
    except _REFUSALS:
        return False
    return True


def _conformed(batch: pa.RecordBatch, layout: Layout, first_row: int) -> pa.RecordBatch:
    arrays = flat_columns(batch, layout)
    if missing := [k for k, c in layout.columns.items() if k not in arrays and c.default is None]:
        raise ValueError(f"The data lacks the columns {missing}")
    arrays = {
        key: _with_nan(column, arrays[key]) if key in arrays else pa.nulls(batch.num_rows)
        for key, column in layout.columns.items()
    }
    return typed_arrays.convert(
        FlatBatches(layout),
        arrays,
        batch.num_rows,
        lambda i: f"Row {first_row + i}, counting from 0",
    )


def _with_nan(column: Column, array: pa.Array) -> pa.Array:
    """A missing float with no default is NaN, which analyzers skip."""
    is_scalar = column.kind is Kind.FLOAT and column.shape == () and column.default is None
    if is_scalar and array.null_count and pa.types.is_floating(array.type):
        return pa.array(array.to_numpy(zero_copy_only=False))
    return array
