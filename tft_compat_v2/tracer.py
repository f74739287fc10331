"""Traces a function with tf.function."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import tensorflow as tf

from tft_compat_v2 import internals
from tft_compat_v2.program import Program
from tft_compat_v2.table import FilledTable

T = TypeVar("T")


class Tracer:
    """One trace of the user's function, and the objects that it made along the way."""

    binds_by_tracing = True
    graph: tf.Graph

    def __init__(self) -> None:
        self.hidden_reads: dict[str, list[str]] = {}
        self._assets: dict[int, tf.saved_model.Asset] = {}
        self._variables: list[tf.Variable] = []
        self._objects: dict[Any, Any] = {}
        self._stubs: dict[int, tuple[tf.Tensor, Callable[[], str]]] = {}
        self._exposed: list[tuple[int, str]] = []
        # The ids of eager tensors that are known to owe nothing to a stub.
        self._finished: set[int] = set()

    def trace(
        self, fn: Callable[[dict[str, Any]], dict[str, Any]], specs: Mapping[str, tf.TypeSpec]
    ) -> Program:
        def transform_fn(inputs: dict[str, Any]) -> dict[str, Any]:
            self.graph = tf.compat.v1.get_default_graph()
            with tf.variable_creator_scope(self._create_variable), internals.private_tables():
                # Copies, since the function may change the dict and its sparse tensors.
                return fn(tf.nest.map_structure(lambda x: x, inputs, expand_composites=True))

        signature = {name: _named(name, spec) for name, spec in specs.items()}
        with internals.eager_mode(), internals.tracking_resources() as resources:
            function = tf.function(transform_fn, autograph=False).get_concrete_function(signature)
        root = tf.__internal__.tracking.AutoTrackable()
        root.assets = list(self._assets.values())
        root.created_variables = [*self._variables, *function.variables]
        root.trackable_objects = [
            x for x in self._objects.values() if isinstance(x, tf.__internal__.tracking.Trackable)
        ]
        root.resources = list(filter(None, map(internals.owner, function.captured_inputs)))
        program = Program(function, root, keep_alive=(resources, self._objects))
        self._note_hidden_reads(program.captures)
        return program

    def _create_variable(self, create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        """Builds variables at once, so that tf.function has no cause to trace a second time."""
        if not tf.executing_eagerly():
            if options.get("trainable") is not False:
                raise ValueError(
                    "The preprocessing function contained trainable variables. Pass "
                    "trainable=False, or load a trained model with make_and_track_object."
                )
            if tf.is_tensor(options["initial_value"]):
                options["initial_value"] = tf.get_static_value(options["initial_value"])
        with tf.init_scope():
            variable = create(**options | {"experimental_enable_variable_lifting": False})
        self._variables.append(variable)
        return variable

    def stand_in(self, dtype: tf.DType, shape: tf.TensorShape) -> tf.Tensor:
        with self.graph.as_default():
            return tf.compat.v1.placeholder(dtype, shape, name="pending")

    def stand_in_file(self, write_stub: Callable[[], str]) -> tf.Tensor:
        """Returns a placeholder. `expose` turns it into a path that eager code can read."""
        placeholder = self.stand_in(tf.string, tf.TensorShape([]))
        self._stubs[id(placeholder)] = (placeholder, write_stub)
        return placeholder

    def file(self, path: str) -> tf.Tensor:
        asset = tf.saved_model.Asset(path)
        self._assets[id(asset.asset_path)] = asset
        self._finished.add(id(asset.asset_path))
        return asset.asset_path

    def expose(self, file: tf.Tensor) -> tf.Tensor:
        """Returns a path for the user's own code, which may read it under init_scope."""
        if id(file) not in self._stubs:
            return file
        placeholder, write_stub = self._stubs[id(file)]
        with tf.init_scope():
            path = tf.constant(write_stub())
        self._exposed.append((internals.birth_order(path), placeholder.op.name))
        return path

    def _note_hidden_reads(self, captures: Mapping[str, tf.Tensor]) -> None:
        """Whatever was made eagerly after a stub existed may have been computed from it."""
        for name, value in captures.items():
            stubs = [stub for born, stub in self._exposed if born <= internals.birth_order(value)]
            if stubs and id(value) not in self._finished:
                self.hidden_reads[name.partition(":")[0]] = stubs

    def table(
        self, key_dtype: tf.DType, source: Any, fill: Callable[[tf.Tensor, tf.Tensor], Any]
    ) -> tf.Tensor:
        if tf.is_symbolic_tensor(source) and source.op.type == "Placeholder":
            handle = self.stand_in(tf.resource, tf.TensorShape([]))
            self.hidden_reads[handle.op.name] = [source.op.name]
            return handle
        if tf.is_symbolic_tensor(source):
            # A path computed in the graph: the function itself has to fill the table.
            handle = tf.raw_ops.HashTableV2(
                key_dtype=key_dtype, value_dtype=tf.int64, use_node_name_sharing=True
            )
            fill(handle, source)
            return handle
        with tf.init_scope():
            table = FilledTable(key_dtype, self._assets.get(id(source), source), fill)
            handle = table.resource_handle
        if id(source) in self._assets or not tf.is_tensor(source):
            self._finished.add(id(handle))
        return handle

    def once(self, factory: Callable[[], T], name: str | None) -> T:
        key = name or object()
        if key not in self._objects:
            with tf.init_scope():
                self._objects[key] = factory()
        made: T = self._objects[key]
        return made


def _named(name: str, spec: tf.TypeSpec) -> tf.TypeSpec:
    """Prefixes a placeholder's name, which would otherwise take a scope name from an analyzer."""
    if isinstance(spec, tf.TensorSpec):
        return tf.TensorSpec(spec.shape, spec.dtype, "inputs_" + re.sub(r"[^A-Za-z0-9]", "_", name))
    return spec
