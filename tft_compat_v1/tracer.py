"""Traces a function over placeholders."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import tensorflow as tf

from tft_compat_v1 import variables
from tft_compat_v1.program import Program

T = TypeVar("T")

_TRAINABLE = """\
The preprocessing function contained trainable variables, which nothing would train: {}. Give each \
tf.Variable trainable=False. A Keras layer with weights needs Context(force_tf_compat_v1=False), \
or else save it as a SavedModel and call tf.saved_model.load in the function."""


class Tracer:
    """One call of the user's function in a graph of its own."""

    is_eager = False

    def __init__(self) -> None:
        self.graph = tf.Graph()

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
            if trainable := [variable.name for variable in tf.compat.v1.trainable_variables()]:
                raise ValueError(_TRAINABLE.format(trainable))
            program.initializers += variables.freeze_traced(program.graph_def, program.initializers)
        return program

    def file(self, path: str) -> tf.Tensor:
        tensor = tf.constant(path, name="asset")
        self.graph.add_to_collection(tf.compat.v1.GraphKeys.ASSET_FILEPATHS, tensor)
        return tensor

    def table(
        self, key_dtype: tf.DType, source: tf.Tensor, fill: Callable[[tf.Tensor, tf.Tensor], Any]
    ) -> tf.Tensor:
        with self.graph.as_default(), tf.control_dependencies(None):
            handle = tf.raw_ops.HashTableV2(
                key_dtype=key_dtype, value_dtype=tf.int64, use_node_name_sharing=True
            )
            initializer = fill(handle, tf.convert_to_tensor(source))
        self.add_initializer(initializer)
        return handle

    def add_initializer(self, op: tf.Operation) -> None:
        self.graph.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, op)

    def once(self, factory: Callable[[], T], name: str | None) -> T:
        raise ValueError(
            "make_and_track_object needs the tf.function front end. Create the object directly, "
            'or use Context(force_tf_compat_v1=False); in a golden test, front_ends="v2".'
        )
