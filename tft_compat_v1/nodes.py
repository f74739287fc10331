"""Edits one node of a GraphDef."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def make_constant(node: tf.compat.v1.NodeDef, value: Any, dtype: Any) -> None:
    tensor = tf.make_tensor_proto(value, tf.as_dtype(dtype))
    node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op="Const"))
    node.attr["dtype"].type = tensor.dtype
    node.attr["value"].tensor.CopyFrom(tensor)


def add_constant(graph_def: tf.compat.v1.GraphDef, name: str, value: Any, dtype: Any) -> str:
    """Adds a constant, and returns its name, which is `name` unless that is taken."""
    taken = {node.name for node in graph_def.node}
    while name in taken:
        name += "_1"
    make_constant(graph_def.node.add(name=name), value, dtype)
    return name


def replace_outputs(
    graph_def: tf.compat.v1.GraphDef,
    node: tf.compat.v1.NodeDef,
    values: Sequence[Any],
    dtypes: Sequence[int],
) -> None:
    """Makes a node give fixed values, one for each of its outputs, and do nothing else."""
    node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op="IdentityN" if dtypes else "NoOp"))
    for value, dtype in zip(values, dtypes, strict=True):
        node.input.append(add_constant(graph_def, f"{node.name}/value", value, dtype))
        node.attr["T"].list.type.append(dtype)
