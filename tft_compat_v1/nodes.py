"""Edits one node of a GraphDef."""

from typing import Any

import tensorflow as tf


def make_constant(node: tf.compat.v1.NodeDef, value: Any, dtype: Any) -> None:
    tensor = tf.make_tensor_proto(value, tf.as_dtype(dtype))
    node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op="Const"))
    node.attr["dtype"].type = tensor.dtype
    node.attr["value"].tensor.CopyFrom(tensor)
