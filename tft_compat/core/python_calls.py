"""The nodes of a graph that call Python."""

from typing import Any

from tft_compat.core.front_ends import GraphDef

PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
# The name of the constant in which `apply_pyfunc` stores its function.
PICKLED_FUNCTION = "pickled_function"


def python_nodes(graph_def: GraphDef) -> list[Any]:
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    return [node for body in bodies for node in body if node.op in PYTHON_OPS]


def calls_pickle(node: Any) -> bool:
    """Whether the graph holds the function. That of `tf.numpy_function` ends with its process."""
    return bool(node.input) and PICKLED_FUNCTION in node.input[0]
