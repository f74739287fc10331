"""Dense, sparse and ragged tensors, treated alike."""

from typing import Any

import tensorflow as tf


def values_of(x: Any) -> tf.Tensor:
    """Returns the values of a dense, sparse or ragged tensor."""
    if isinstance(x, tf.SparseTensor):
        return x.values
    return x.flat_values if isinstance(x, tf.RaggedTensor) else tf.convert_to_tensor(x)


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


def with_values(x: Any, values: tf.Tensor) -> Any:
    if isinstance(x, tf.SparseTensor):
        return tf.SparseTensor(x.indices, values, x.dense_shape)
    return x.with_flat_values(values) if isinstance(x, tf.RaggedTensor) else values
