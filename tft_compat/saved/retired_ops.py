"""Replaces, in old graphs, the ops that TensorFlow has dropped or cannot put in a function."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tft_compat.core.front_ends import GraphDef

# These passed tables by reference. Their successors differ only in taking a resource.
_REFERENCE_OPS = (
    "HashTable",
    "InitializeTable",
    "InitializeTableFromTextFile",
    "LookupTableFind",
    "LookupTableSize",
)


def _count_at_or_below(x: tf.Tensor, boundaries: tf.Tensor) -> list[tf.Tensor]:
    """BucketizeWithInputBoundaries, which compared in the boundaries' type and put NaN last."""
    flat = tf.reshape(tf.cast(x, boundaries.dtype), [-1])
    return [tf.reshape(tf.searchsorted(tf.reshape(boundaries, [-1]), flat, "right"), tf.shape(x))]


def _count_below(*tensors: tf.Tensor) -> list[tf.Tensor]:
    """BoostedTreesBucketize, which never returned the last bucket and put NaN first."""
    count = len(tensors) // 2
    buckets = []
    for x, boundaries in zip(tensors[:count], tensors[count:], strict=True):
        x, boundaries = tf.reshape(x, [-1]), tf.reshape(boundaries, [-1])
        last = tf.maximum(tf.size(boundaries) - 1, 0)
        buckets.append(tf.minimum(tf.searchsorted(boundaries, x, "left"), last))
    return buckets


def repair(graph_def: GraphDef) -> None:
    bodies = [(graph_def.node, {}), *((f.node_def, f.ret) for f in graph_def.library.function)]
    for nodes, returns in bodies:
        for node in nodes:
            if node.op in _REFERENCE_OPS:
                node.op += "V2"
            elif node.op == "BucketizeWithInputBoundaries":
                types = [tf.as_dtype(node.attr["T"].type), tf.float32]
                _call_instead(node, _count_at_or_below, types, graph_def)
            elif node.op == "BoostedTreesBucketize":
                types = [tf.float32] * 2 * node.attr["num_features"].i
                _call_instead(node, _count_below, types, graph_def)
                # Inside a function, an edge also names the op's output argument.
                old, new = f"{node.name}:buckets:", f"{node.name}:output:"
                for reader in nodes:
                    reader.input[:] = [name.replace(old, new) for name in reader.input]
                for key in list(returns):
                    returns[key] = returns[key].replace(old, new)


def _call_instead(
    node: Any, body: Callable[..., list[tf.Tensor]], types: list[tf.DType], graph_def: GraphDef
) -> None:
    specs = [tf.TensorSpec(None, dtype) for dtype in types]
    function = tf.compat.v1.wrap_function(body, specs)
    graph_def.library.function.append(function.function_def)
    node.op = "PartitionedCall"
    node.ClearField("attr")
    node.attr["f"].func.name = function.function_def.signature.name
    node.attr["Tin"].list.type.extend(dtype.as_datatype_enum for dtype in types)
    node.attr["Tout"].list.type.extend(out.dtype.as_datatype_enum for out in function.outputs)
