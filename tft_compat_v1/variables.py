"""Replaces a graph's variables by their values."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tft_compat_v1.nodes import make_constant


def freeze_session(graph_def: tf.compat.v1.GraphDef, session: tf.compat.v1.Session) -> None:
    variables = session.graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
    freeze(graph_def, session.run({variable.op.name: variable for variable in variables}))


def freeze(graph_def: tf.compat.v1.GraphDef, values: Mapping[str, Any]) -> None:
    """Makes each named variable a constant, and removes whatever writes to one."""
    if not values:
        return
    frozen = {n.name for n in graph_def.node if n.name in values and n.op.startswith("Var")}
    removed = set()
    for node in graph_def.node:
        if node.name in frozen:
            make_constant(node, values[node.name], node.attr["dtype"].type)
        elif node.input and node.input[0] in frozen and node.op != "Identity":
            dtype = node.attr["dtype"].type if "dtype" in node.attr else None
            if node.op == "ReadVariableOp":
                node.op = "Identity"
                node.ClearField("attr")
                node.attr["T"].type = dtype
            elif node.op == "ResourceGather":
                indices = node.attr["Tindices"].type
                node.op = "Gather"
                node.ClearField("attr")
                node.attr["Tparams"].type, node.attr["Tindices"].type = dtype, indices
            elif node.op.startswith(("Assign", "VarIsInitialized", "IsVariableInitialized")):
                removed.add(node.name)
    kept = []
    for node in graph_def.node:
        if node.name in removed or any(
            i.lstrip("^").partition(":")[0] in removed for i in node.input
        ):
            removed.add(node.name)
        else:
            node.attr.pop("_class", None)
            kept.append(node)
    kept = [tf.compat.v1.NodeDef.FromString(node.SerializeToString()) for node in kept]
    del graph_def.node[:]
    graph_def.node.extend(kept)
