"""Replaces a graph's variables by their values."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tft_compat_v1.nodes import add_constant, make_constant, replace_outputs

# The uses of a variable that a constant can serve, or that go when it becomes one.
_READS = ("ReadVariableOp", "ResourceGather")
_WRITES = ("Assign", "VarIsInitialized", "IsVariableInitialized")


def freeze_traced(graph_def: tf.compat.v1.GraphDef, initializers: list[str]) -> list[str]:
    """Moves the default graph's initial values into its GraphDef. Returns the new initializers."""
    # A loaded model's mutable tables are filled from its checkpoint, which may not last.
    has_checkpoint = any(node.op == "RestoreV2" for node in graph_def.node)
    restores = _restores(initializers) if has_checkpoint else {}
    variables = tf.compat.v1.global_variables()
    if not variables and not restores:
        return []
    with tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.global_variables_initializer())
        for node in [node for node in graph_def.node if node.name in restores]:
            values = session.run(restores[node.name].outputs)
            replace_outputs(graph_def, node, values, list(node.attr["dtypes"].list.type))
        return freeze(graph_def, session.run({x.op.name: x for x in variables}))


def _restores(initializers: list[str]) -> dict[str, tf.Operation]:
    """Returns the ops that read a checkpoint for the initializers."""
    stack = list(map(tf.compat.v1.get_default_graph().get_operation_by_name, initializers))
    reached = set()
    while stack:
        if (op := stack.pop()) not in reached:
            reached.add(op)
            stack += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return {op.name: op for op in reached if op.type == "RestoreV2"}


def freeze_session(graph_def: tf.compat.v1.GraphDef, session: tf.compat.v1.Session) -> list[str]:
    """Moves a Session's variables and mutable tables into its GraphDef, as they are now.

    Returns the new initializers.
    """
    graph = session.graph
    variables = {
        x.op.name: x for x in graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
    }
    tables = {}
    with graph.as_default():
        for node in graph_def.node:
            # No collection lists the variables of a TF 2 model.
            if node.op == "VarHandleOp" and node.name not in variables:
                handle, dtype = graph.get_tensor_by_name(f"{node.name}:0"), node.attr["dtype"].type
                if session.run(tf.raw_ops.VarIsInitializedOp(resource=handle)):
                    variables[node.name] = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
            elif node.op.startswith("MutableHashTable"):
                tables[node.name] = tf.raw_ops.LookupTableExportV2(
                    table_handle=graph.get_tensor_by_name(f"{node.name}:0"),
                    Tkeys=node.attr["key_dtype"].type,
                    Tvalues=node.attr["value_dtype"].type,
                )
    imports = [_fill(graph_def, name, entries, session) for name, entries in tables.items()]
    return [*imports, *freeze(graph_def, session.run(variables))]


def _fill(
    graph_def: tf.compat.v1.GraphDef, table: str, entries: Any, session: tf.compat.v1.Session
) -> str:
    keys, values = (
        add_constant(graph_def, f"{table}/stored_entries", value, tensor.dtype)
        for tensor, value in zip(entries, session.run(entries), strict=True)
    )
    node = graph_def.node.add(name=f"{values}/import", op="LookupTableImportV2")
    node.input[:] = [table, keys, values]
    node.attr["Tin"].type, node.attr["Tout"].type = (x.dtype.as_datatype_enum for x in entries)
    return str(node.name)


def freeze(graph_def: tf.compat.v1.GraphDef, values: Mapping[str, Any]) -> list[str]:
    """Makes each named variable a constant, and removes whatever writes to one.

    A function or a loop takes a variable's handle, so such a variable stays. Returns the nodes
    that give those their values.
    """
    if not values:
        return []
    variables = {n.name: n for n in graph_def.node if n.name in values and n.op.startswith("Var")}
    passed_on = {
        name
        for node in graph_def.node
        if not node.op.startswith(_READS + _WRITES)
        for name in node.input
        if name in variables and variables[name].op == "VarHandleOp"
    }
    assignments = [_assign(graph_def, variables[name], values[name]) for name in sorted(passed_on)]
    _make_constants(graph_def, {name: values[name] for name in variables.keys() - passed_on})
    return assignments


def _assign(graph_def: tf.compat.v1.GraphDef, variable: tf.compat.v1.NodeDef, value: Any) -> str:
    dtype = variable.attr["dtype"].type
    constant = add_constant(graph_def, f"{variable.name}/stored_value", value, dtype)
    node = graph_def.node.add(name=f"{constant}/assign", op="AssignVariableOp")
    node.input[:] = [variable.name, constant]
    node.attr["dtype"].type = dtype
    return str(node.name)


def _make_constants(graph_def: tf.compat.v1.GraphDef, frozen: Mapping[str, Any]) -> None:
    removed = set()
    for node in graph_def.node:
        if node.name in frozen:
            make_constant(node, frozen[node.name], node.attr["dtype"].type)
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
            elif node.op.startswith(_WRITES):
                removed.add(node.name)
    kept = []
    for node in graph_def.node:
        if node.name in removed or any(name.partition(":")[0] in removed for name in node.input):
            removed.add(node.name)
        else:
            node.input[:] = [name for name in node.input if name.lstrip("^") not in removed]
            node.attr.pop("_class", None)
            kept.append(node)
    kept = [tf.compat.v1.NodeDef.FromString(node.SerializeToString()) for node in kept]
    del graph_def.node[:]
    graph_def.node.extend(kept)
