"""A traced or loaded graph, which runs in a Session."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tft_compat_v1 import export, folding, variables
from tft_compat_v1.nodes import make_constant

Features = dict[str, tuple[tf.TypeSpec, list[str]]]


def _describe(value: Any) -> tuple[tf.TypeSpec, list[str]]:
    parts = tf.nest.flatten(value, expand_composites=True)
    return tf.type_spec_from_value(value), [part.name for part in parts]


class Program:
    """A graph with named features, its table initializers and the files that they read."""

    root = None

    def __init__(
        self,
        graph_def: tf.compat.v1.GraphDef,
        inputs: Features,
        outputs: Features,
        initializers: list[str],
        assets: dict[str, str],
    ) -> None:
        self.graph_def = graph_def
        self.inputs = inputs
        self.outputs = outputs
        self.initializers = initializers
        self.assets = assets
        self.captures: dict[str, tf.Tensor] = {}

    @classmethod
    def from_graph(cls, graph: tf.Graph, inputs: Features, outputs: Mapping[str, Any]) -> "Program":
        keys = tf.compat.v1.GraphKeys
        described = {name: _describe(value) for name, value in outputs.items()}
        initializers = [getattr(x, "op", x) for x in graph.get_collection(keys.TABLE_INITIALIZERS)]
        files = graph.get_collection(keys.ASSET_FILEPATHS)
        program = cls(
            graph.as_graph_def(add_shapes=True),
            inputs,
            described,
            list(dict.fromkeys(op.name for op in initializers)),
            {
                file.op.name: file.op.get_attr("value").string_val[0].decode()
                for file in files
                if file.op.type == "Const"
            },
        )
        program.graph = graph
        return program

    @functools.cached_property
    def graph(self) -> tf.Graph:
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(self.graph_def, name="")
        return graph

    def bind(self, values: Mapping[str, Any], files: Mapping[str, str]) -> "Program":
        """Returns a copy in which the named placeholders are constants."""
        graph_def = tf.compat.v1.GraphDef()
        graph_def.CopyFrom(self.graph_def)
        values = {**values, **files}
        for node in graph_def.node:
            if node.name in values:
                make_constant(node, values[node.name], node.attr["dtype"].type)
        assets = {**files, **self.assets}
        bound = Program(graph_def, self.inputs, self.outputs, self.initializers, assets)
        return bound._with_known_shapes()

    def _with_known_shapes(self) -> "Program":
        """Adds to the outputs what can be inferred once results, such as a depth, are known."""
        vague = {
            name: (spec, tensors)
            for name, (spec, tensors) in self.outputs.items()
            if isinstance(spec, tf.TensorSpec) and not spec.shape[1:].is_fully_defined()
        }
        if vague:
            graph = folding.with_integers_folded(self.graph)
            self.outputs = dict(self.outputs)
            for name, (spec, tensors) in vague.items():
                shape = spec.shape.merge_with(graph.get_tensor_by_name(tensors[0]).shape)
                self.outputs[name] = (tf.TensorSpec(shape, spec.dtype), tensors)
        return self

    def compile(
        self,
        graph_def: tf.compat.v1.GraphDef,
        feeds: Sequence[str],
        fetches: Sequence[str],
        setup: Sequence[str],
    ) -> tuple[Callable[..., list[Any]], tf.Graph]:
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(graph_def, name="")
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        # Optimizing takes longer than it saves on graphs that run a few large batches.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        session = tf.compat.v1.Session(graph=graph, config=config)
        if setup:
            session.run(list(setup))
        run: Callable[..., list[Any]] = session.make_callable(list(fetches), list(feeds))
        return run, graph

    def export(
        self, path: str, options: tf.saved_model.SaveOptions | None = None, as_text: bool = False
    ) -> None:
        parts = self.graph_def, self.inputs, self.outputs, self.initializers, self.assets
        export.write(*parts, path, as_text)


def write_session(
    session: tf.compat.v1.Session,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    path: str,
    as_text: bool,
) -> None:
    """Exports a graph that the user built, with the values that its variables have now."""
    described = {name: _describe(value) for name, value in inputs.items()}
    program = Program.from_graph(session.graph, described, outputs)
    variables.freeze_session(program.graph_def, session)
    program.export(path, as_text=as_text)
