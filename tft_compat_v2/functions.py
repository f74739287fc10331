"""Applies a GraphDef: inside the graph being built, or as a function."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf


def inline(
    graph_def: tf.compat.v1.GraphDef, values: Mapping[str, Any], fetches: Sequence[str]
) -> list[Any]:
    """Copies what `fetches` need into the default graph. `values` replace the tensors they name."""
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
    values = {name if ":" in name else f"{name}:0": value for name, value in values.items()}
    computed = [name for name in fetches if name not in values]
    needed, replaced = _needed(graph_def, values, computed)
    graph, wanted = tf.compat.v1.get_default_graph(), replaced.union(fetches)
    results = {
        # An op is what makes a function capture a tensor from outside.
        name: value if tf.is_symbolic_tensor(value) and value.graph is graph else tf.identity(value)
        for name, value in values.items()
        if name in wanted
    }
    if computed:
        mapping = {name: results[name] for name in replaced}
        imported = tf.graph_util.import_graph_def(needed, mapping, computed, "transform")
        results.update(zip(computed, imported, strict=True))
    return [results[name] for name in fetches]


def _needed(
    graph_def: tf.compat.v1.GraphDef, values: Mapping[str, Any], fetches: Sequence[str]
) -> tuple[tf.compat.v1.GraphDef, set[str]]:
    """Returns the nodes that lie between `values` and `fetches`, and the values that they read.

    A replaced node is left out, so that the path that it may hold does not reach a saved model.
    """
    inputs = {node.name: node.input for node in graph_def.node}
    reached: set[str] = set()
    replaced: set[str] = set()
    stack = list(fetches)
    while stack:
        name = stack.pop().lstrip("^").partition(":")[0]
        if name not in reached:
            reached.add(name)
            for source in inputs[name]:
                tensor = source if ":" in source else f"{source.lstrip('^')}:0"
                if tensor not in values:
                    stack.append(source)
                elif source[0] != "^":
                    replaced.add(tensor)
    needed = tf.compat.v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    needed.node.extend(node for node in graph_def.node if node.name in reached)
    for node in needed.node:
        if node.input and node.input[-1][0] == "^":
            node.input[:] = [name for name in node.input if name[0] != "^" or name[1:] in reached]
        # A colocation group may name a node that is gone.
        if "_class" in node.attr:
            del node.attr["_class"]
    return needed, replaced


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
