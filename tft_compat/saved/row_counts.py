"""Checks that the features of one request have the same number of rows, or they would broadcast."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

_PROBLEM = "The features of a request must have the same number of rows. Got"


def is_batch(spec: tf.TypeSpec) -> bool:
    """Whether an input has rows. That of a hand-made graph may be a scalar or of a fixed size."""
    if spec.shape.rank is None:
        return not isinstance(spec, tf.TensorSpec)
    return bool(spec.shape.rank) and spec.shape.as_list()[0] is None


def count(spec: tf.TypeSpec, parts: Sequence[tf.Tensor]) -> int | tf.Tensor:
    """Returns a feature's number of rows: as a tensor if it is known only when the graph runs."""
    if isinstance(spec, tf.SparseTensorSpec):
        known = tf.get_static_value(parts[2])
        return tf.cast(parts[2][0], tf.int32) if known is None else int(known[0])
    # The outermost row splits of a ragged tensor follow its values, and have one more item.
    is_ragged = isinstance(spec, tf.RaggedTensorSpec)
    tensor = parts[1] if is_ragged else parts[0]
    size = tf.compat.dimension_value(tensor.shape[0])
    if size is None:
        size = tf.size(tensor) if tensor.shape.rank == 1 else tf.shape(tensor)[0]
    return size - 1 if is_ragged else size


def check_known(counts: Mapping[str, int | tf.Tensor]) -> None:
    known = {rows: name for name, rows in counts.items() if type(rows) is int}
    if len(known) > 1:
        found = ", ".join(f"{rows} in {name!r}" for rows, name in known.items())
        raise ValueError(f"{_PROBLEM}: {found}")


def checked(counts: Mapping[str, int | tf.Tensor], tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the tensors, which then fail in a graph unless all the counts are equal."""
    if len(counts) < 2 or all(type(rows) is int for rows in counts.values()):
        return list(tensors)
    with tf.name_scope("same_rows"):
        rows = tf.stack(list(counts.values()))
        is_same = tf.equal(tf.reduce_min(rows), tf.reduce_max(rows))
        shown = [f"{_PROBLEM}, for {', '.join(counts)}:", rows]
        with tf.control_dependencies([tf.debugging.Assert(is_same, shown, len(counts))]):
            return [tf.identity(tensor) for tensor in tensors]
