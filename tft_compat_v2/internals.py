"""The private TensorFlow names that this front end needs, each with its reason."""

import contextlib
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import function_def_to_graph, ops
from tensorflow.python.ops import script_ops, variable_scope
from tensorflow.python.trackable import resource

# TensorFlow's stack of trackers is shared by all threads.
_TRACKER_LOCK = threading.RLock()


@contextlib.contextmanager
def tracking_resources() -> Iterator[list[Any]]:
    """Collects the tables made in the block, which nothing else keeps alive."""
    tracker = resource.ResourceTracker()
    with _TRACKER_LOCK, resource.resource_tracker_scope(tracker):
        yield tracker.resources


def is_resource(value: Any) -> bool:
    """Whether an object is a table, or anything else but a variable that has a handle."""
    return isinstance(value, resource.CapturableResource)


def owner(handle: tf.Tensor) -> Any:
    """Returns the table or other resource whose handle this is, which a model must save."""
    parent = getattr(handle, "_parent_trackable", lambda: None)()
    return parent if is_resource(parent) else None


def making_tables(
    create: Callable[..., tf.lookup.StaticHashTable],
) -> contextlib.AbstractContextManager[None]:
    """Has `create(constructor, *args, **options)` make each static table of the block."""
    manager: contextlib.AbstractContextManager[None] = ops.resource_creator_scope(
        ["HashTable", "StaticHashTable", "StaticHashTableV1"], create
    )
    return manager


def sources_of(initializer: Any) -> list[Any]:
    """Returns the tensors that a table's initializer reads."""
    file = getattr(initializer, "_filename", None)
    path = file.asset_path if isinstance(file, tf.saved_model.Asset) else file
    return [path, getattr(initializer, "_keys", None), getattr(initializer, "_values", None)]


def filling_op(table: tf.lookup.StaticHashTable) -> tf.Operation | None:
    """Returns the op that fills a table, or None if that was done eagerly."""
    return table._init_op if isinstance(table._init_op, tf.Operation) else None


def swap_handle(table: tf.lookup.StaticHashTable, handle: tf.Tensor) -> None:
    table._resource_handle = handle


def leave_unfilled(table: tf.lookup.StaticHashTable) -> None:
    """Has a table saved empty, and without its source, which only the traced graph can reach."""
    table._initialize = lambda: None
    if any(map(tf.is_symbolic_tensor, sources_of(table._initializer))):
        table._initializer._trackable_children = lambda *_, **__: {}


def give_own_name(table: tf.lookup.StaticHashTable) -> None:
    """A Session finds a saved table by name. The default one holds the path of its file."""
    table._is_anonymous, table._shared_name = False, uuid.uuid4().hex


def python_callbacks() -> MutableMapping[str, Callable[..., Any]]:
    """Returns the function of each tf.numpy_function and tf.py_function, held weakly by token."""
    callbacks: MutableMapping[str, Callable[..., Any]] = script_ops._py_funcs._funcs
    return callbacks


def body_as_graph(function: Any, library: Any) -> tuple[tf.compat.v1.GraphDef, dict[str, str]]:
    """Returns a FunctionDef's nodes as a graph has them, and each tensor's name in that graph."""
    with tf.Graph().as_default():
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef(library=library))
        graph_def, names = function_def_to_graph.function_def_to_graph_def(function)
    return graph_def, names


def on_eager_use(tensor: tf.Tensor, note: Callable[[], None]) -> None:
    """Calls `note` when code asks for a symbolic tensor's value, even if it catches the error."""
    convert = tensor.__tf_tensor__

    def numpy() -> None:
        note()
        raise TypeError(f"{tensor.name} has no value yet.")

    def converted(*args: Any, **kwargs: Any) -> tf.Tensor:
        # An eager op turns to its generated fallback for any input that is not an eager tensor.
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
        if tf.executing_eagerly() and any(name.endswith("_eager_fallback") for name in callers):
            note()
        return convert(*args, **kwargs)

    tensor.numpy, tensor.__tf_tensor__ = numpy, converted


def forget_named_variables(graph: tf.Graph) -> None:
    """A function's graph would share those of `get_variable` with every other in the process."""
    graph.clear_collection(variable_scope._VARSTORE_KEY)


def add_no_control_edges() -> None:
    """Keeps the tf.function being traced from chaining the stateful ops that it has so far."""
    graph = tf.compat.v1.get_default_graph()
    graph.experimental_acd_manager._n_operations = graph.num_operations()


def eager_mode() -> contextlib.AbstractContextManager[None]:
    """Runs a block eagerly, even in a program that has turned eager execution off."""
    manager: contextlib.AbstractContextManager[None] = context.eager_mode()
    return manager
