"""What a front end must do, and the choice between the two. No other module names them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import tft_compat_v1
import tft_compat_v2
from tft_compat_v1 import export as _v1_export
from tft_compat_v1.loader import asset_names
from tft_compat_v1.program import write_session
from tft_compat_v1.variables import freeze_session as freeze_variables
from tft_compat_v2 import as_function, inline
from tft_compat_v2.internals import eager_mode
from tft_compat_v2.table import Table

__all__ = [
    "Table",
    "as_function",
    "asset_names",
    "eager_mode",
    "freeze_variables",
    "inline",
    "write_session",
]

T = TypeVar("T")
GraphDef: TypeAlias = tf.compat.v1.GraphDef
# For each feature: its type, and the names of its tensors in tf.nest's order.
Features = dict[str, tuple[tf.TypeSpec, list[str]]]

V1_TAG = _v1_export.TAG
V1_SIGNATURE = _v1_export.SIGNATURE


class Program(Protocol):
    """A traced or loaded preprocessing function."""

    inputs: Features
    outputs: Features
    # Values that live outside the graph, by the name of the tensor that stands for each.
    captures: dict[str, tf.Tensor]
    # Nodes that must run once before anything else.
    initializers: list[str]
    # Constants that hold the path of a file, by node name.
    assets: dict[str, str]

    @property
    def root(self) -> Any:
        """The trackable object that owns the captures, if there are any."""

    @property
    def graph(self) -> tf.Graph: ...

    @property
    def graph_def(self) -> GraphDef: ...

    def bind(self, values: Mapping[str, Any], files: Mapping[str, str]) -> "Program":
        """Replaces stand-ins, by node name. Only for tracers that do not bind by tracing."""

    def compile(
        self,
        graph_def: GraphDef,
        feeds: Sequence[str],
        fetches: Sequence[str],
        setup: Sequence[str],
    ) -> tuple[Callable[..., list[Any]], tf.Graph]:
        """Makes a part of the graph a function on NumPy arrays, after running `setup` once.

        Also returns that part as it was imported, with the shapes of its tensors.
        """

    def export(self, path: str, options: tf.saved_model.SaveOptions | None = None) -> None: ...


class Tracer(Protocol):
    """One trace of a function."""

    binds_by_tracing: bool
    graph: tf.Graph
    # Nodes that depend on others with no edge to show it, such as a table made under init_scope.
    hidden_reads: dict[str, list[str]]

    def trace(
        self, fn: Callable[[dict[str, Any]], dict[str, Any]], specs: Mapping[str, tf.TypeSpec]
    ) -> Program: ...

    def stand_in(self, dtype: tf.DType, shape: tf.TensorShape) -> tf.Tensor:
        """Returns a tensor in place of a result that is not yet computed."""

    def stand_in_file(self, write_stub: Callable[[], str]) -> tf.Tensor:
        """Returns a tensor in place of the path of a file that is not yet written."""

    def file(self, path: str) -> tf.Tensor:
        """Returns the path of a file that is saved with the model."""

    def expose(self, file: tf.Tensor) -> tf.Tensor:
        """Returns a file's path in a form that the user's code can read anywhere."""

    def table(
        self, key_dtype: tf.DType, source: Any, fill: Callable[[tf.Tensor, tf.Tensor], Any]
    ) -> tf.Tensor:
        """Returns the handle of a table of int64, which `fill(handle, source)` loads once."""

    def once(self, factory: Callable[[], T], name: str | None) -> T:
        """Builds an object outside the batch graph, and saves it with the model."""


def uses_v1(force_tf_compat_v1: bool) -> bool:
    """Whether to trace with placeholders: on request, or in a program that runs as TF 1."""
    is_tf2 = tf.__internal__.tf2.enabled() and tf.compat.v1.executing_eagerly_outside_functions()
    return force_tf_compat_v1 or not is_tf2


def tracer_type(force_tf_compat_v1: bool) -> Callable[[], Tracer]:
    return tft_compat_v1.Tracer if uses_v1(force_tf_compat_v1) else tft_compat_v2.Tracer


def format_of(model: saved_model_pb2.SavedModel) -> str | None:
    """Returns "v1", "v2", or None for a SavedModel that is no transform_fn."""
    if tft_compat_v1.recognizes(model):
        return "v1"
    return "v2" if tft_compat_v2.recognizes(model) else None


def load(
    path: str, model: saved_model_pb2.SavedModel, repair: Callable[[GraphDef], None]
) -> Program:
    """Loads `model`, the parsed contents of `path`. `repair` may edit the graph first."""
    loader = tft_compat_v1.load if tft_compat_v1.recognizes(model) else tft_compat_v2.load
    return loader(path, model, repair)
