"""Turns what callers pass for a feature into the tensors that a transform_fn takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tft_compat.coders import values
from tft_compat.core.tensors import values_of, with_values

_TENSORS = (tf.Tensor, tf.SparseTensor, tf.RaggedTensor)
_REFUSALS = (TypeError, ValueError, OverflowError)


def check_is_dict(features: Any) -> None:
    if not isinstance(features, Mapping):
        hint = ". Pass dict(frame) for a DataFrame." if hasattr(features, "columns") else ""
        raise TypeError(
            "A transform_fn takes a dict from each feature's name to a batch of its values. "
            f"Got: {type(features).__name__}{hint}"
        )


def _described(spec: tf.TypeSpec) -> str:
    kind = type(spec).__name__.removesuffix("Spec")
    ragged = f" and ragged rank {spec.ragged_rank}" if kind == "RaggedTensor" else ""
    return f"a {kind} of {spec.dtype.name} with shape {spec.shape}{ragged}"


def _is_open(shape: tf.TensorShape) -> bool:
    return shape.rank is None or all(size is None for size in shape.as_list())


def _is_number(dtype: tf.DType) -> bool:
    return bool(dtype.is_floating or dtype.is_integer)


def _unwrapped(value: Any) -> Any:
    """Returns a NumPy array, or a list if making one would hide missing values or round others."""
    if isinstance(getattr(value, "dtype", None), np.dtype) and not np.ma.isMaskedArray(value):
        return np.asarray(value)
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, list | tuple) and value:
        forms = {(row.dtype, row.shape) if type(row) is np.ndarray else None for row in value}
        if len(forms) == 1 and None not in forms:
            return np.stack(value)
    return value


class Reader:
    """Returns one feature's tensors in tf.nest's order, or raises an error that names it.

    `default` has the flat values of a dense feature in a row that lacks it.
    """

    def __init__(self, name: str, spec: tf.TypeSpec, default: tuple[Any, ...] | None) -> None:
        self._name, self._spec, self._dtype = name, spec, spec.dtype
        self._label = f"Feature {name!r}"
        self._part_count = len(tf.nest.flatten(spec, expand_composites=True))
        shape = spec.shape
        is_plain = isinstance(spec, tf.TensorSpec) and shape.rank and shape.as_list()[0] is None
        self._row = (
            tuple(shape.as_list()[1:]) if is_plain and shape[1:].is_fully_defined() else None
        )
        self._default = None
        if default is not None and self._row is not None:
            self._default = np.array(default, object).reshape(self._row)

    def __call__(self, value: Any) -> tuple[list[tf.Tensor], int | None]:
        """Also returns the number of rows, if a dense tensor's shape tells it."""
        # Serving passes here for each feature of each request, and TypeSpecs are slow to compare.
        if isinstance(value, tf.Tensor) and value.dtype is self._dtype:
            shape = value.shape
            if shape.rank and tuple((sizes := shape.as_list())[1:]) == self._row:
                return [value], sizes[0]
        if isinstance(value, tf.compat.v1.SparseTensorValue):
            value = tf.SparseTensor.from_value(value)
        try:
            tensor = value if isinstance(value, _TENSORS) else self._converted(value)
            given, spec = tf.type_spec_from_value(tensor), self._spec
            tensor = self._cast(self._reshaped(tensor))
        except _REFUSALS as error:
            found = getattr(error, "found", "")
            fault = f"that holds {found}" if found else "that cannot be converted to that"
            # The cause could print the user's data.
            raise self._mismatch(f"a {type(value).__name__} {fault}") from None
        actual = tf.type_spec_from_value(tensor)
        parts = tf.nest.flatten(tensor, expand_composites=True)
        if (
            type(actual) is not type(spec)
            or actual.dtype != spec.dtype
            or not actual.shape.is_compatible_with(spec.shape)
            or len(parts) != self._part_count
        ):
            raise self._mismatch(_described(given))
        if isinstance(spec, tf.TensorSpec) and not actual.shape.is_subtype_of(spec.shape):
            # Otherwise a wrong shape could broadcast, and give wrong numbers.
            return [tf.ensure_shape(tensor, spec.shape)], None
        return list(parts), None

    def _mismatch(self, got: str) -> ValueError:
        return ValueError(f"{self._label} must be a batch: {_described(self._spec)}. Got: {got}")

    def _reshaped(self, value: Any) -> Any:
        spec = self._spec
        if isinstance(value, tf.RaggedTensor):
            if isinstance(spec, tf.RaggedTensorSpec):
                return value.with_row_splits_dtype(spec.row_splits_dtype)
            # A SparseFeature has a size of its own, and positions that rows of values lack.
            if isinstance(spec, tf.SparseTensorSpec) and _is_open(spec.shape):
                return value.to_sparse()
        elif isinstance(value, tf.Tensor) and self._row == () and value.shape.rank == 2:
            # An `(n, 1)` column, as Keras makes them, for a scalar feature.
            return tf.squeeze(value, 1) if value.shape.as_list()[1] == 1 else value
        elif isinstance(value, tf.Tensor) and self._row == (1,) and value.shape.rank == 1:
            return value[:, None]
        return value

    def _cast(self, value: Any) -> Any:
        source = value.dtype
        # Half precision means that a mixed-precision model has already rounded the raw values.
        is_full = source.is_integer or source in (tf.bool, tf.float32, tf.float64)
        if source == self._dtype or not is_full or not _is_number(self._dtype):
            return value
        flat = values_of(value)
        if self._dtype.is_integer and source.is_floating and self._has_one_default:
            assert self._default is not None
            gaps = tf.math.is_nan(flat)
            present = values.fit_tensor(self._label, tf.where(gaps, 0.0, flat), self._dtype)
            return tf.where(gaps, tf.constant(self._default.item(), self._dtype), present)
        return with_values(value, values.fit_tensor(self._label, flat, self._dtype))

    @property
    def _has_one_default(self) -> bool:
        return self._default is not None and self._default.size == 1

    def _converted(self, value: Any) -> Any:
        if tf.is_tensor(value):
            return tf.convert_to_tensor(value)
        spec, rows = self._spec, _unwrapped(value)
        if isinstance(spec, tf.TensorSpec):
            return self._tensor(self._filled(rows))
        if not isinstance(rows, list | tuple | np.ndarray):
            raise TypeError
        rows = [[] if values.is_missing(row) else row for row in rows]
        ragged_rank = getattr(spec, "ragged_rank", (spec.shape.rank or 2) - 1)
        # As objects, so that the values are converted by the same rules as dense ones.
        ragged = tf.compat.v1.ragged.constant_value(rows, object, ragged_rank)
        return tf.RaggedTensor.from_nested_row_splits(
            self._tensor(ragged.flat_values), ragged.nested_row_splits, validate=False
        )

    def _filled(self, rows: Any) -> np.ndarray:
        """Puts the default in missing rows. NaN in a float feature is left to the stored graph."""
        is_float = self._dtype.is_floating
        if isinstance(rows, np.ndarray):
            is_whole = rows.dtype != object and (is_float or rows.dtype.kind != "f")
            if is_whole or self._default is None or not rows.ndim:
                return rows
        if self._default is None or not isinstance(rows, list | tuple | np.ndarray):
            return np.asarray(rows, object)
        if not self._has_one_default:
            filler = self._default.tolist()
            return np.asarray([filler if values.is_missing(row) else row for row in rows], object)
        # A row is one value or a list of one, and the rows that are there show which.
        present: Any = next((row for row in rows if not values.is_missing(row)), None)
        filler = self._default.reshape(np.shape(present)).tolist()
        cells = np.array([filler if self._lacks(row) else row for row in rows], object)
        cells.flat[[i for i, cell in enumerate(cells.flat) if self._lacks(cell)]] = filler
        return cells

    def _lacks(self, cell: Any) -> bool:
        return values.is_missing(cell) and not (self._dtype.is_floating and values.is_nan(cell))

    def _tensor(self, array: np.ndarray) -> tf.Tensor:
        dtype = self._dtype
        if dtype != tf.string and not _is_number(dtype):  # Only a hand-made graph takes others.
            return tf.convert_to_tensor(array.tolist(), dtype)
        fitted = values.fit_numpy(self._label, array, dtype.as_numpy_dtype)
        return tf.convert_to_tensor(fitted, dtype)
