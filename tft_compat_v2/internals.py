"""The private TensorFlow names that this front end needs, each with its reason."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.trackable import resource

# TensorFlow's stack of trackers is shared by all threads.
_TRACKER_LOCK = threading.RLock()


@contextlib.contextmanager
def tracking_resources() -> Iterator[list[Any]]:
    """Collects the tables made in the block, which nothing else keeps alive."""
    tracker = resource.ResourceTracker()
    with _TRACKER_LOCK, resource.resource_tracker_scope(tracker):
        yield tracker.resources


def owner(handle: tf.Tensor) -> Any:
    """Returns the table or other resource whose handle this is, which a model must save."""
    parent = getattr(handle, "_parent_trackable", lambda: None)()
    return parent if isinstance(parent, resource.CapturableResource) else None


def private_tables() -> contextlib.AbstractContextManager[None]:
    """Keeps the block's tables to themselves.

    Otherwise a table is shared by the path of its file for the life of the process, and a later
    pipeline would find the file's old contents in it.
    """

    def create(constructor: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return constructor(*args[:3], **options | {"experimental_is_anonymous": True})

    manager: contextlib.AbstractContextManager[None] = ops.resource_creator_scope(
        ["HashTable", "StaticHashTable", "StaticHashTableV1"], create
    )
    return manager


def eager_mode() -> contextlib.AbstractContextManager[None]:
    """Runs a block eagerly, even in a program that has turned eager execution off."""
    manager: contextlib.AbstractContextManager[None] = context.eager_mode()
    return manager


def birth_order(tensor: tf.Tensor) -> int:
    """Orders eager tensors by creation, the only sign of what one may have been computed from."""
    return int(tensor._id)


def prepare_for_export(table: Any) -> None:
    """Makes a user's table fit to save."""
    if isinstance(table, tf.lookup.StaticHashTable):
        # A Session finds a table by name. The default one holds the absolute path of its file.
        table._is_anonymous, table._shared_name = False, uuid.uuid4().hex
        # Made without init_scope: the function fills it, from tensors that only it can reach.
        if isinstance(table._init_op, tf.Operation):
            table._initialize = lambda: None
