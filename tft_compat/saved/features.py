"""Turns what callers pass for a feature into the tensors that a transform_fn takes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tft_compat.coders.errors import first_refused, show

_TENSORS = (tf.Tensor, tf.SparseTensor, tf.RaggedTensor)
_REFUSALS = (TypeError, ValueError, OverflowError)


def check_is_dict(features: Any) -> None:
    if not isinstance(features, Mapping):
        raise TypeError(
            "A transform_fn takes a dict from each feature's name to a batch of its values. "
            f"Got: {type(features).__name__}"
            + ". Pass dict(frame) for a DataFrame."
            * hasattr(features, "columns")
        )


def _described(spec: tf.TypeSpec) -> str:
    kind = type(spec).__name__.removesuffix("Spec")
    ragged = f" and ragged rank {spec.ragged_rank}" if kind == "RaggedTensor" else ""
    return f"a {kind} of {spec.dtype.name} with shape {spec.shape}{ragged}"


def _converts(source: Any, target: tf.DType) -> bool:
    """Whether numbers may change type: never to another kind, nor by dropping a fraction."""
    if not (target.is_floating or target.is_integer):
        return bool(source == target.as_numpy_dtype)
    return np.can_cast(source, target.as_numpy_dtype, "safe" if target.is_integer else "same_kind")


def _is_open(shape: tf.TensorShape) -> bool:
    return shape.rank is None or all(size is None for size in shape.as_list())


def _leaves(value: Any) -> Iterator[Any]:
    value = np.asarray(value).tolist() if hasattr(value, "__array__") else value
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


class Reader:
    """Returns one feature's tensors in tf.nest's order, or raises an error that names it."""

    def __init__(self, name: str, spec: tf.TypeSpec) -> None:
        self._name, self._spec, self._dtype = name, spec, spec.dtype
        self._part_count = len(tf.nest.flatten(spec, expand_composites=True))
        shape = spec.shape
        is_plain = isinstance(spec, tf.TensorSpec) and shape.rank and shape.as_list()[0] is None
        self._row = (
            tuple(shape.as_list()[1:]) if is_plain and shape[1:].is_fully_defined() else None
        )

    def __call__(self, value: Any) -> list[tf.Tensor]:
        # Serving passes here for each feature of each request, and TypeSpecs are slow to compare.
        if isinstance(value, tf.Tensor) and value.dtype is self._dtype:
            shape = value.shape
            if shape.rank and tuple(shape.as_list()[1:]) == self._row:
                return [value]
        if isinstance(value, tf.compat.v1.SparseTensorValue):
            value = tf.SparseTensor.from_value(value)
        elif not isinstance(value, _TENSORS):
            value = self._converted(value)
        given, spec = tf.type_spec_from_value(value), self._spec
        value = self._cast(self._reshaped(value))
        actual = tf.type_spec_from_value(value)
        parts = tf.nest.flatten(value, expand_composites=True)
        if (
            type(actual) is not type(spec)
            or actual.dtype != spec.dtype
            or not actual.shape.is_compatible_with(spec.shape)
            or len(parts) != self._part_count
        ):
            raise self._mismatch(_described(given))
        if isinstance(spec, tf.TensorSpec) and not actual.shape.is_subtype_of(spec.shape):
            # Otherwise a wrong shape could broadcast, and give wrong numbers.
            return [tf.ensure_shape(value, spec.shape)]
        return list(parts)

    def _mismatch(self, got: str) -> ValueError:
        return ValueError(
            f"Feature {self._name!r} must be a batch: {_described(self._spec)}. Got: {got}"
        )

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
        return value

    def _cast(self, value: Any) -> Any:
        source = value.dtype
        # Half precision means that a mixed-precision model has already rounded the raw values.
        is_full = source.is_integer or source in (tf.float32, tf.float64)
        if source != self._dtype and is_full and _converts(source.as_numpy_dtype, self._dtype):
            return tf.cast(value, self._dtype)
        return value

    def _converted(self, value: Any) -> Any:
        spec = self._spec
        try:
            if tf.is_tensor(value):
                return tf.convert_to_tensor(value)
            if isinstance(spec, tf.TensorSpec):
                return self._dense(value)
            is_nested = isinstance(value, list | tuple | np.ndarray)
            rows = value if is_nested else np.asarray(value, object)
            ragged_rank = getattr(spec, "ragged_rank", (spec.shape.rank or 2) - 1)
            # As objects, so that the values are converted by the same rules as dense ones.
            ragged = tf.compat.v1.ragged.constant_value(rows, object, ragged_rank)
            return tf.RaggedTensor.from_nested_row_splits(
                self._dense(ragged.flat_values), ragged.nested_row_splits, validate=False
            )
        except _REFUSALS:
            kind = getattr(value, "dtype", None)
            got = type(value).__name__ + (f" of {kind}" if kind is not None else "")
            # The cause would print the user's data.
            raise self._mismatch(f"a {got} {self._fault(value)}") from None

    def _fault(self, value: Any) -> str:
        """Names the first value that does not convert. If all do, the nesting is at fault."""

        def converts(some: list[Any]) -> bool:
            try:
                self._dense(some)
            except _REFUSALS:
                return False
            return True

        leaves = [] if tf.is_tensor(value) else list(_leaves(value))
        if converts(leaves):
            return "that cannot be converted to that"
        return f"that holds {show(first_refused(leaves, converts)[0])}"

    def _dense(self, value: Any) -> tf.Tensor:
        dtype = self._dtype
        array = np.asarray(value, object if dtype == tf.string else None)
        if dtype != tf.string:
            if array.dtype.kind == "O" and array.size:
                array = np.asarray(array.tolist())
            if array.size and not _converts(array.dtype, dtype):
                raise TypeError
            with np.errstate(over="ignore"):  # Beyond float32 is infinity, as in a tf.Example.
                array = array.astype(dtype.as_numpy_dtype)
        return tf.convert_to_tensor(array, dtype)
