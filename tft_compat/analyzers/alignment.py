"""Lines keys, weights and labels up with the values of the tensor that they describe."""

import contextlib
from typing import Any

import tensorflow as tf

from tft_compat.core import recording
from tft_compat.core.tensors import is_composite, row_ids, values_of


def aligned(x: Any, other: Any, what: str, by_value: bool = False) -> tf.Tensor | None:
    """Returns keys, weights or labels with one item for each value, or each row, of x's values.

    For a sparse or ragged x, a vector has an item for each row, or `by_value` for each value. Its
    length cannot decide, since a batch may have as many of the one as of the other.
    """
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
        if by_value and other.shape.rank == 1 and not _is_dense_input(other):
            hint = "value of x. For one a row, give them the shape [batch, 1]"
            with _checking_length(other, tf.shape(values_of(x))[0], what, hint):
                return tf.identity(other)
        with _checking_length(other, _row_count(x), what, "row of x"):
            return tf.gather(tf.reshape(other, [-1]), row_ids(x))
    if type(x) is not type(other):
        raise ValueError(f"x is a {type(x).__name__}, but its {what} are a {type(other).__name__}.")
    if isinstance(x, tf.RaggedTensor):
        ours, theirs = x.nested_row_splits, other.nested_row_splits
    else:
        shared = None if x.shape.rank == other.shape.rank else 1
        ours, theirs = [x.indices[:, :shared]], [other.indices[:, :shared]]
    message = f"x and its {what} must have values at the same positions"
    with _checking(what, list(map(_same, ours, theirs)), message):
        return tf.identity(values_of(other))


def _is_dense_input(tensor: tf.Tensor) -> bool:
    """Whether a tensor is a dense feature, and so certain to have an item for each row."""
    while tf.is_symbolic_tensor(tensor) and tensor.op.type in ("Cast", "Identity"):
        tensor = tensor.op.inputs[0]
    return any(tensor is feature for feature in recording.current().inputs)


def _row_count(x: Any) -> tf.Tensor:
    return x.dense_shape[0] if isinstance(x, tf.SparseTensor) else x.nrows()


def _checking_length(other: tf.Tensor, length: tf.Tensor, what: str, each: str) -> Any:
    fits = tf.equal(tf.size(other, tf.int64), tf.cast(length, tf.int64))
    return _checking(what, [fits], f"The {what} must have one item for each {each}")


def _checking(what: str, conditions: list[tf.Tensor], message: str) -> Any:
    # A tf.function runs every assert, and a request need not have weights or labels.
    if what != "keys" and recording.current().has_result():
        return contextlib.nullcontext()
    return tf.control_dependencies([tf.debugging.Assert(x, [message]) for x in conditions])


def _same(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    a, b = tf.reshape(a, [-1]), tf.reshape(tf.cast(b, a.dtype), [-1])
    shared = tf.minimum(tf.size(a), tf.size(b))
    return tf.reduce_all(tf.equal(a[:shared], b[:shared])) & tf.equal(tf.size(a), tf.size(b))


def one_a_row(labels: tf.SparseTensor) -> tf.Tensor:
    """Returns the values of a VarLen feature that has exactly one in each row."""
    each_row = _same(labels.indices[:, 0], tf.range(labels.dense_shape[0]))
    message = "Sparse labels must have exactly one value in each row"
    with _checking("labels", [each_row], message):
        return tf.identity(labels.values)
