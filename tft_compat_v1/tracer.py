"""Traces a function over placeholders."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import tensorflow as tf

from tft_compat_v1 import variables
from tft_compat_v1.program import Program

T = TypeVar("T")


class Tracer:
    """One call of the user's function in a graph of its own."""

    binds_by_tracing = False

    def __init__(self) -> None:
        self.graph = tf.Graph()
        self.hidden_reads: dict[str, list[str]] = {}

    def trace(
        self, fn: Callable[[dict[str, Any]], dict[str, Any]], specs: Mapping[str, tf.TypeSpec]
    ) -> Program:
        def placeholder(part: tf.TensorSpec) -> tf.Tensor:
            return tf.compat.v1.placeholder(part.dtype, part.shape, name="input")

        with self.graph.as_default():
            features, inputs = {}, {}
            with tf.name_scope("inputs"):
                for name, spec in specs.items():
                    parts = list(map(placeholder, tf.nest.flatten(spec, expand_composites=True)))
                    features[name] = tf.nest.pack_sequence_as(spec, parts, expand_composites=True)
                    inputs[name] = (spec, [part.name for part in parts])
            program = Program.from_graph(self.graph, inputs, fn(features))
            if tf.compat.v1.trainable_variables():
                raise ValueError(
                    "The preprocessing function contained trainable variables. Pass "
                    "trainable=False, or load a trained model with pretrained_models."
                )
            if tf.compat.v1.global_variables():
                with tf.compat.v1.Session() as session:
                    session.run(tf.compat.v1.global_variables_initializer())
                    variables.freeze_session(program.graph_def, session)
        return program

    def stand_in(self, dtype: tf.DType, shape: tf.TensorShape) -> tf.Tensor:
        return tf.compat.v1.placeholder(dtype, shape, name="pending")

    def stand_in_file(self, write_stub: Callable[[], str]) -> tf.Tensor:
        # Nothing is read while tracing, so no stub is needed.
        return self.stand_in(tf.string, tf.TensorShape([]))

    def file(self, path: str) -> tf.Tensor:
        tensor = tf.constant(path, name="asset")
        self.graph.add_to_collection(tf.compat.v1.GraphKeys.ASSET_FILEPATHS, tensor)
        return tensor

    def expose(self, file: tf.Tensor) -> tf.Tensor:
        # Every use of a file is an edge of this graph, so there is nothing to watch.
        return file

    def table(
        self, key_dtype: tf.DType, source: Any, fill: Callable[[tf.Tensor, tf.Tensor], Any]
    ) -> tf.Tensor:
        with self.graph.as_default(), tf.control_dependencies(None):
            handle = tf.raw_ops.HashTableV2(
                key_dtype=key_dtype, value_dtype=tf.int64, use_node_name_sharing=True
            )
            initializer = fill(handle, tf.convert_to_tensor(source))
        self.graph.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, initializer)
        return handle

    def once(self, factory: Callable[[], T], name: str | None) -> T:
        raise ValueError(
            "make_and_track_object needs the tf.function front end. Create the object directly, "
            'or use Context(force_tf_compat_v1=False); in a golden test, front_ends="v2".'
        )
