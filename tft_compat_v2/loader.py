"""Reads an object-based SavedModel that has a `transform_fn`."""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tft_compat_v2.program import Program


def recognizes(model: saved_model_pb2.SavedModel) -> bool:
    roots = [node for m in model.meta_graphs for node in m.object_graph_def.nodes[:1]]
    return any(child.local_name == "transform_fn" for root in roots for child in root.children)


def load(
    path: str, model: saved_model_pb2.SavedModel, repair: Callable[[tf.compat.v1.GraphDef], None]
) -> Program:
    """Loads into the outermost context, eager or graph, where the tables then live."""
    with tf.init_scope():
        root = tf.saved_model.load(path)
    function = root.transform_fn
    if hasattr(function, "concrete_functions"):
        (function,) = function.concrete_functions
    # Only repaired copies of the graph run, so a model that holds `root` need not save these.
    del root.transform_fn, root.signatures
    program = Program(function, root)
    repair(program.graph_def)
    return program
