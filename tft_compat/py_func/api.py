"""Python functions inside a transform_fn. The graph holds each as a pickled constant."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import tensorflow as tf

from tft_compat.core import recording
from tft_compat.core.front_ends import GraphDef
from tft_compat.core.python_calls import PICKLED_FUNCTION, python_nodes


@functools.lru_cache(maxsize=256)
def _unpickled(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def _call(pickled: bytes, *args: Any) -> Any:
    return _unpickled(pickled)(*args)


@functools.cache
def _dispatcher() -> tf.Operation:
    """Registers `_call` with TensorFlow, for as long as the returned op lives."""
    with tf.Graph().as_default():
        return tf.compat.v1.py_func(_call, [], tf.int64).op


@recording.public_mapper
def apply_pyfunc(
    func: Callable[..., Any], Tout: Any, stateful: bool = True, name: str | None = None, *args: Any
) -> Any:
    """Applies a function of NumPy arrays, like `tf.numpy_function`, and stores it in the model.

    Only this library can run the model, and only with `allow_pickle=True` once it is stored.
    """
    many = isinstance(Tout, list | tuple)
    if many and not Tout:
        raise ValueError("apply_pyfunc needs a function that returns at least one tensor.")
    with recording.scope(name, "apply_pyfunc"):
        results = (tf.raw_ops.PyFunc if stateful else tf.raw_ops.PyFuncStateless)(
            input=[tf.constant(cloudpickle.dumps(func), name=PICKLED_FUNCTION), *args],
            token=_dispatcher().get_attr("token"),
            Tout=list(Tout) if many else [Tout],
        )
    return results if many else results[0]


def reconnect(graph_def: GraphDef) -> None:
    """Points the calls of `apply_pyfunc` in a stored graph at this process."""
    for node in python_nodes(graph_def):
        node.attr["token"].s = _dispatcher().get_attr("token")
