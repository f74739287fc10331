"""Computes sizes ahead of time. Shape inference on import sees only plain constants."""

import tensorflow as tf

from tft_compat_v1.nodes import make_constant


def with_integers_folded(graph: tf.Graph) -> tf.Graph:
    """Returns a copy in which integers that need no input, table or state are constants."""
    fixed: set[tf.Operation] = set()
    folded = {}
    for op in graph.get_operations():
        is_pure = op.type == "Const" or (len(op.inputs) and not op.op_def.is_stateful)
        if is_pure and not op.control_inputs and all(x.op in fixed for x in op.inputs):
            fixed.add(op)
            if op.type != "Const" and len(op.outputs) == 1 and op.outputs[0].dtype.is_integer:
                folded[op.name] = op.outputs[0]
    with tf.compat.v1.Session(graph=graph) as session:
        values = session.run({k: x for k, x in folded.items() if graph.is_fetchable(x.op)})
    graph_def = graph.as_graph_def(add_shapes=True)
    for node in graph_def.node:
        if node.name in values:
            make_constant(node, values[node.name], folded[node.name].dtype)
    with tf.Graph().as_default() as copy:
        tf.graph_util.import_graph_def(graph_def, name="")
    return copy
