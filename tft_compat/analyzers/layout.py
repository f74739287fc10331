"""How values are pooled into statistics: all together, by position, or by key."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tft_compat.analyzers.groups import as_keys
from tft_compat.core import tables
from tft_compat.core.analyzer import Column, Output
from tft_compat.core.recording import Result
from tft_compat.core.tracing import values_of


@dataclasses.dataclass(frozen=True)
class Layout:
    """The pooling of one analyzer's input.

    With a `key_dtype`, a result has a row for each key, after one for keys that the data lacked.
    """

    dtype: tf.DType
    # The shape of one instance, or None to pool the positions.
    shape: tuple[int | None, ...] | None = None
    # Whether the keys are the positions of a sparse tensor's values.
    sparse: bool = False
    key_dtype: tf.DType | None = None

    @property
    def keyed(self) -> bool:
        return self.sparse or self.key_dtype is not None

    @property
    def row_shape(self) -> tuple[int | None, ...]:
        """The shape of the statistics of one key."""
        return () if self.sparse else self.shape or ()

    def output(self, name: str, dtype: tf.DType, shown: bool = True, *more: int) -> Output:
        shape = self.shape or () if self.key_dtype is None else (None, *self.row_shape)
        return Output(name, dtype, (*shape, *more), shown)

    def key_outputs(self) -> list[Output]:
        return [] if self.key_dtype is None else [Output("keys", self.key_dtype, (None,))]

    def no_data(self) -> dict[str, Any]:
        """Returns the columns of an empty batch."""
        shape = (0, *(size or 0 for size in self.row_shape))
        columns: dict[str, Any] = {"values": np.zeros(shape, self.dtype.as_numpy_dtype)}
        if self.keyed:
            is_text = self.key_dtype == tf.string
            columns["keys"] = pa.array([], pa.large_binary() if is_text else pa.int64())
        if self.sparse:
            columns["extent"] = np.zeros(len(self.shape or ()), np.int64)
        return columns

    def rows(self, values: np.ndarray, keys: Column | None) -> tuple[np.ndarray, pa.Array | None]:
        """Returns values with one row a key, in the shape of their statistics."""
        if keys is None:
            return (values if self.row_shape else values.ravel()), None
        keys = as_keys(keys)
        if self.row_shape:
            return values, keys
        if values.size != len(keys):
            keys = keys.take(spread(np.arange(len(keys)), values.size, "keys"))
        return values.ravel(), keys

    def positions(self, keys: np.ndarray, extent: np.ndarray) -> tuple[Any, tuple[int, ...]]:
        """Returns the indices that sparse keys pack, and the shape of an instance."""
        shape = zip(self.shape or (), extent.tolist(), strict=True)
        bits = _bits_per_axis(len(extent))
        indices = tuple((keys >> bits * axis) % (1 << bits) for axis in range(len(extent)))
        return indices, tuple(found if known is None else known for known, found in shape)


def _bits_per_axis(rank: int) -> int:
    return 62 // rank


def spread(per_row: np.ndarray, size: int, what: str) -> np.ndarray:
    """Repeats one item a row for each of the row's values."""
    repeats = size // max(per_row.size, 1)
    if repeats * per_row.size != size:
        raise ValueError(f"A batch has {size} values but {per_row.size} {what}.")
    return per_row.ravel() if repeats == 1 else np.repeat(per_row.ravel(), repeats)


def is_composite(x: Any) -> bool:
    return isinstance(x, tf.SparseTensor | tf.RaggedTensor)


def row_ids(x: tf.SparseTensor | tf.RaggedTensor) -> tf.Tensor:
    """Returns the instance that each value belongs to."""
    if isinstance(x, tf.SparseTensor):
        return x.indices[:, 0]
    rows, *inner = x.nested_value_rowids()
    for ids in inner:
        rows = tf.gather(rows, ids)
    return rows


def aligned(x: Any, other: Any, what: str) -> tf.Tensor | None:
    """Returns keys, weights or labels with one item for each value, or each row, of x's values."""
    if other is None:
        return None
    if not is_composite(x):
        if is_composite(other):
            raise ValueError(f"A dense x needs dense {what}. Got: {type(other).__name__}")
        other, shape = tf.convert_to_tensor(other), values_of(x).shape
        while (other.shape.rank or 0) > 1 and other.shape[-1] == 1:
            other = tf.squeeze(other, -1)
        if other.shape.rank and not shape[: other.shape.rank].is_compatible_with(other.shape):
            raise ValueError(f"The {what} of shape {other.shape} do not fit x of shape {shape}.")
        return other
    if not is_composite(other):
        other = tf.convert_to_tensor(other)
        if isinstance(x, tf.SparseTensor) and other.shape[1:].num_elements() != 1:
            return tf.gather_nd(other, x.indices) if other.shape.rank else other
        return tf.gather(tf.reshape(other, [-1]), row_ids(x))
    if type(x) is not type(other):
        raise ValueError(f"x is a {type(x).__name__}, but its {what} are a {type(other).__name__}.")
    if isinstance(x, tf.RaggedTensor):
        ours, theirs = x.nested_row_splits, other.nested_row_splits
    else:
        shared = None if x.shape.rank == other.shape.rank else 1
        ours, theirs = [x.indices[:, :shared]], [other.indices[:, :shared]]
    message = f"x and its {what} must have values at the same positions"
    checks = [
        tf.debugging.Assert(_same(a, b), [message]) for a, b in zip(ours, theirs, strict=True)
    ]
    with tf.control_dependencies(checks):
        return tf.identity(values_of(other))


def _same(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    equal = tf.raw_ops.Equal(x=a, y=tf.cast(b, a.dtype), incompatible_shape_error=False)
    return tf.reduce_all(equal) & tf.equal(tf.size(a), tf.size(b))


def _instance_shape(x: Any) -> tuple[int | None, ...]:
    if x.shape.rank is None:
        raise ValueError("Elementwise statistics need a tensor of known rank. Use set_shape.")
    return tuple(x.shape.as_list()[1:])


def _packed_positions(x: tf.SparseTensor) -> tf.Tensor:
    """Returns each value's position as one integer, whatever the shape of this batch."""
    rank = x.shape.rank - 1
    bits = _bits_per_axis(rank)
    message = f"Elementwise statistics of this rank need dimensions of at most 2**{bits}"
    fits = tf.debugging.Assert(tf.reduce_all(x.dense_shape[1:] <= 1 << bits), [message])
    with tf.control_dependencies([fits]):
        return tf.reduce_sum(x.indices[:, 1:] * [1 << bits * axis for axis in range(rank)], axis=1)


class Pooled:
    """The graph side of a layout: an analyzer's inputs, and each value's share of its result.

    A result `for_lookup` is only for `at_values`, so it need not have the shape of an instance.
    """

    def __init__(
        self, x: Any, elementwise: bool, key: Any = None, for_lookup: bool = False
    ) -> None:
        self.values = values_of(x)
        dtype = self.values.dtype
        if not (dtype.is_floating or dtype.is_integer):
            raise TypeError(f"Expected a tensor of numbers. Got: {dtype!r}")
        self.inputs = {"values": self.values}
        self._rows: dict[Result, tf.Tensor] = {}
        shape = _instance_shape(x if is_composite(x) else self.values) if elementwise else None
        if not (shape and is_composite(x)):
            if key is not None:
                self.inputs["keys"] = self._keys(x, key, elementwise)
            self.layout = Layout(
                dtype, shape, False, None if key is None else self.inputs["keys"].dtype
            )
        elif key is not None:
            raise NotImplementedError("Elementwise statistics per key need a dense x.")
        else:
            x = x.to_sparse() if isinstance(x, tf.RaggedTensor) else x
            self.inputs["keys"] = tf.reshape(_packed_positions(x), tf.shape(self.values))
            if not for_lookup:
                self.inputs["extent"] = x.dense_shape[1:]
            self.layout = (
                Layout(dtype, key_dtype=tf.int64) if for_lookup else Layout(dtype, shape, True)
            )

    def _keys(self, x: Any, key: Any, elementwise: bool) -> tf.Tensor:
        keys = tables.as_key_type(aligned(x, key, "keys"))
        if None in (keys.shape.rank, self.values.shape.rank):
            raise ValueError("Statistics per key need tensors of known rank. Use set_shape.")
        if elementwise and keys.shape.rank != 1:
            raise ValueError(f"Elementwise statistics need one key a row. Got: {keys.shape}")
        return keys

    def rows(self, result: Result) -> tf.Tensor:
        """Returns the row of a result for each key; 0 for an unseen one."""
        if result not in self._rows:
            self._rows[result] = tables.index_in(result.source("keys"), self.inputs["keys"]) + 1
        return self._rows[result]

    def at_values(self, result: Result, name: str) -> tf.Tensor:
        """Returns an output in a shape that broadcasts against the values."""
        if not self.layout.keyed:
            return result[name]
        rows = self.rows(result)
        if not self.layout.row_shape:
            for _ in range(rows.shape.rank, self.values.shape.rank):
                rows = tf.expand_dims(rows, -1)
        return tf.gather(result[name], rows)

    def like_input(self, x: Any, values: tf.Tensor) -> Any:
        """Returns `x` with other values."""
        values.set_shape(self.values.shape)
        return with_values(x, values)


def with_values(x: Any, values: tf.Tensor) -> Any:
    if isinstance(x, tf.SparseTensor):
        return tf.SparseTensor(x.indices, values, x.dense_shape)
    return x.with_flat_values(values) if isinstance(x, tf.RaggedTensor) else values


def float_type(dtype: tf.DType, requested: tf.DType | None = None) -> tf.DType:
    """Returns the type of a statistic or a scaled value: float32 for integers."""
    return tf.as_dtype(requested) if requested else dtype if dtype.is_floating else tf.float32
