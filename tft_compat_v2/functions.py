"""Applies a GraphDef: inside the graph being built, or as a function."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf


def inline(
    graph_def: tf.compat.v1.GraphDef, values: Mapping[str, Any], fetches: Sequence[str]
) -> list[Any]:
    """Copies a graph into the default one, with `values` in place of the tensors they name."""
    if fetches and tf.inside_function():
        # A tf.function's control edges break TF 1's loops and conditions. `as_function` adds none.
        if all(":" in name for name in fetches) and any(n.op == "Merge" for n in graph_def.node):
            return list(as_function(graph_def, {}, values, fetches)())
        if graph_def.library.function:
            # Unlike wrap_function, a tf.function does not register an imported graph's functions.
            library = tf.compat.v1.GraphDef(library=graph_def.library, versions=graph_def.versions)
            tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(library), [])
    return _imported(graph_def, values, fetches)


def _imported(
    graph_def: tf.compat.v1.GraphDef, values: Mapping[str, Any], fetches: Sequence[str]
) -> list[Any]:
    if not fetches:
        return []
    present = {node.name for node in graph_def.node}
    graph = tf.compat.v1.get_default_graph()
    mapping = {
        # An op is what makes a function capture a tensor from outside.
        name: value if tf.is_symbolic_tensor(value) and value.graph is graph else tf.identity(value)
        for name, value in values.items()
        if name.partition(":")[0] in present
    }
    return list(tf.graph_util.import_graph_def(graph_def, mapping, list(fetches), "transform"))


def as_function(
    graph_def: tf.compat.v1.GraphDef,
    feeds: Mapping[str, tf.TensorSpec],
    captures: Mapping[str, Any],
    fetches: Sequence[str],
) -> tf.types.experimental.ConcreteFunction:
    """Returns a function from the tensors in `feeds` to a list of the tensors in `fetches`.

    Nodes among the fetches are run for their effect. No control edges are added, so nothing else
    runs than what the fetches need.
    """

    def transform(*arguments: tf.Tensor) -> list[tf.Tensor]:
        results = _imported(
            graph_def, {**captures, **dict(zip(feeds, arguments, strict=True))}, fetches
        )
        effects = [result for result in results if isinstance(result, tf.Operation)]
        with tf.control_dependencies(effects):
            return [tf.identity(0)] if effects else results

    return tf.compat.v1.wrap_function(transform, list(feeds.values()))
