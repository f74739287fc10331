"""Turns what callers pass for a feature into the tensors that a transform_fn takes."""

from typing import Any

import numpy as np
import tensorflow as tf


def _expected(spec: tf.TypeSpec) -> str:
    kind = type(spec).__name__.removesuffix("Spec")
    return f"a {kind} of {spec.dtype.name} with shape {spec.shape}"


def _mismatch(name: str, spec: tf.TypeSpec, got: str) -> ValueError:
    return ValueError(f"Feature {name!r} must be {_expected(spec)}. Got: {got}")


def tensors_of(name: str, value: Any, spec: tf.TypeSpec) -> list[tf.Tensor]:
    """Returns the feature's tensors in tf.nest's order, or raises an error that names it."""
    if isinstance(value, tf.compat.v1.SparseTensorValue):
        value = tf.SparseTensor.from_value(value)
    elif not isinstance(value, tf.Tensor | tf.SparseTensor | tf.RaggedTensor):
        value = _converted(name, value, spec)
    if isinstance(spec, tf.TensorSpec):
        value = _without_last_axis(value, spec)
    elif isinstance(value, tf.RaggedTensor):
        is_sparse = isinstance(spec, tf.SparseTensorSpec)
        value = (
            value.to_sparse() if is_sparse else value.with_row_splits_dtype(spec.row_splits_dtype)
        )
    actual = tf.type_spec_from_value(value)
    parts = tf.nest.flatten(value, expand_composites=True)
    if (
        type(actual) is not type(spec)
        or actual.dtype != spec.dtype
        or not _fits(actual, spec)
        or len(parts) != len(tf.nest.flatten(spec, expand_composites=True))
    ):
        raise _mismatch(name, spec, _expected(actual))
    return list(parts)


def _fits(actual: tf.TypeSpec, spec: tf.TypeSpec) -> bool:
    return bool(actual.shape.is_compatible_with(spec.shape))


def _without_last_axis(value: Any, spec: tf.TensorSpec) -> Any:
    """Accepts an `(n, 1)` column, as Keras makes them, for a scalar feature."""
    is_column = isinstance(value, tf.Tensor) and value.shape.rank == 2 and value.shape[1] == 1
    return tf.squeeze(value, 1) if is_column and spec.shape.rank == 1 else value


def _converted(name: str, value: Any, spec: tf.TypeSpec) -> Any:
    """Converts arrays and lists, but never by changing a value's kind or dropping a fraction."""
    try:
        if tf.is_tensor(value):
            return tf.convert_to_tensor(value)
        if not isinstance(spec, tf.TensorSpec):
            ragged_rank = getattr(spec, "ragged_rank", (spec.shape.rank or 2) - 1)
            return tf.ragged.constant(value, spec.dtype, ragged_rank)
        array = np.asarray(value, object if spec.dtype == tf.string else None)
        if array.size and spec.dtype != tf.string:
            if array.dtype.kind == "O":
                array = np.asarray(array.tolist())
            array = array.astype(spec.dtype.as_numpy_dtype, casting=_casting(spec.dtype))
        return tf.convert_to_tensor(array, spec.dtype)
    except (TypeError, ValueError, OverflowError):
        kind = getattr(value, "dtype", None)
        got = type(value).__name__ + (f" of {kind}" if kind is not None else "")
        # The cause would print the user's data.
        raise _mismatch(name, spec, f"a {got} that cannot be converted to that") from None


def _casting(dtype: tf.DType) -> Any:
    return "safe" if dtype.is_integer else "same_kind"
