"""The private TensorFlow names that this front end needs, each with its reason."""

import contextlib
import threading
import uuid
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.trackable import resource

# TensorFlow's stack of trackers is shared by all threads.
_TRACKER_LOCK = threading.RLock()


@contextlib.contextmanager
def tracking_resources() -> Iterator[list[Any]]:
    """Collects the tables made in the block. Under init_scope they leave no trace in the graph."""
    tracker = resource.ResourceTracker()
    with _TRACKER_LOCK, resource.resource_tracker_scope(tracker):
        yield tracker.resources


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
        # The default name holds the absolute path of the table's file.
        table._shared_name = uuid.uuid4().hex
        # Made without init_scope: the function fills it, from tensors that only it can reach.
        if isinstance(table._init_op, tf.Operation):
            table._initialize = lambda: None
