"""A traced or loaded concrete function."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from tft_compat_v2 import export, internals
from tft_compat_v2.functions import as_function

Features = dict[str, tuple[tf.TypeSpec, list[str]]]


def _features(specs: Mapping[str, Any], tensors: Iterable[tf.Tensor]) -> Features:
    """Deals out a function's flat tensors, which follow the sorted feature names."""
    remaining = iter(tensors)
    features = {}
    for name in sorted(specs):
        spec = specs[name]
        spec = spec if isinstance(spec, tf.TypeSpec) else tf.type_spec_from_value(spec)
        if isinstance(spec, tf.TensorSpec):
            spec = tf.TensorSpec(spec.shape, spec.dtype)
        parts = tf.nest.flatten(spec, expand_composites=True)
        features[name] = (spec, [next(remaining).name for _ in parts])
    return features


class Program:
    """A function of a dict of features, with the objects that hold its tables and files."""

    def __init__(self, function: Any, root: Any, keep_alive: object = None) -> None:
        self._function = function
        self._keep_alive = keep_alive
        self.root = root
        self.graph = function.graph
        ((specs,), _) = function.structured_input_signature
        self.inputs = _features(specs, function.inputs)
        self.outputs = _features(function.structured_outputs, function.outputs)
        captured = function.captured_inputs
        placeholders = function.inputs[len(function.inputs) - len(captured) :]
        self.captures = {p.name: value for p, value in zip(placeholders, captured, strict=True)}
        self.initializers: list[str] = []
        self.assets: dict[str, str] = {}

    @functools.cached_property
    def graph_def(self) -> tf.compat.v1.GraphDef:
        return self.graph.as_graph_def()

    def bind(self, values: Mapping[str, Any], files: Mapping[str, str]) -> NoReturn:
        raise NotImplementedError("This front end binds results by tracing again.")

    def compile(
        self,
        graph_def: tf.compat.v1.GraphDef,
        feeds: Sequence[str],
        fetches: Sequence[str],
        setup: Sequence[str],
    ) -> tuple[Callable[..., list[Any]], tf.Graph]:
        tensors = map(self.graph.get_tensor_by_name, feeds)
        specs = {tensor.name: tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors}
        with internals.eager_mode():
            function = as_function(graph_def, specs, self.captures, fetches)
        dtypes = [spec.dtype for spec in specs.values()]

        def run(*arrays: Any) -> list[Any]:
            with internals.eager_mode(), tf.device("CPU"):
                results = function(*map(tf.convert_to_tensor, arrays, dtypes))
                return [result.numpy() for result in results]

        return run, function.graph

    def export(self, path: str, options: tf.saved_model.SaveOptions | None = None) -> None:
        with internals.eager_mode():
            export.write(self._function, self.root, path, options)
