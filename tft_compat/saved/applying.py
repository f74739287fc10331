"""Applies a stored transform_fn to tensors: eagerly, in a tf.function, or in a Session's graph."""

import dataclasses
import threading
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from tft_compat.core import front_ends
from tft_compat.core.subgraph import Subgraph
from tft_compat.core.wiring import Wiring
from tft_compat.saved import features, hoisting, loading


class Outputs(dict[str, Any]):
    """Transformed features. As in tf.Transform, popping an absent one gives None."""

    def pop(self, key: str, default: Any = None) -> Any:
        return super().pop(key, default)


@dataclasses.dataclass
class _Part:
    """The part of the graph that one set of features determines."""

    outputs: front_ends.Features
    graph_def: front_ends.GraphDef
    feeds: dict[str, tf.TensorSpec]
    fetches: list[str]
    function: Any = None


class LoadedTransform:
    """A transform_fn whose tables live in one context: the eager one, or a graph."""

    def __init__(self, model_dir: str, allow_pickle: bool = False) -> None:
        self.program = loading.load_program(model_dir, allow_pickle)
        self.wiring = Wiring(self.program.graph_def, self.program.initializers)
        with tf.init_scope():
            # A model that is exported with this transform inside must track `root`.
            self.root, self._captures = hoisting.hoist(self.program, self.wiring)
        self._parts: dict[frozenset[str], _Part] = {}

    def outputs_for(self, given: Collection[str]) -> front_ends.Features:
        """Returns the outputs that the given features determine."""
        return self._part(given).outputs

    def _part(self, given: Collection[str]) -> _Part:
        key = frozenset(given)
        if key not in self._parts:
            inputs = self.program.inputs
            if unknown := sorted(key - inputs.keys()):
                raise ValueError(
                    f"Unexpected inputs to transform: {unknown}. It takes: {sorted(inputs)}"
                )
            subgraph = Subgraph(self.program, self.wiring, sorted(key))
            outputs = {
                name: (spec, parts)
                for name, (spec, parts) in self.program.outputs.items()
                if subgraph.can_compute(parts)
            }
            fetches = [part for _, parts in outputs.values() for part in parts]
            graph_def, feeds = subgraph.cut(fetches, self._captures)
            specs = {
                part: part_spec
                for spec, parts in inputs.values()
                for part, part_spec in zip(parts, tf.nest.flatten(spec, True), strict=True)
            }
            self._parts[key] = _Part(outputs, graph_def, {f: specs[f] for f in feeds}, fetches)
        return self._parts[key]

    def __call__(
        self, raw_features: Mapping[str, Any], replacements: Mapping[str, tf.Tensor] | None = None
    ) -> Outputs:
        """Returns exactly the outputs that the given features determine."""
        part, tensors = self._part(raw_features), {}
        for name, value in raw_features.items():
            spec, names = self.program.inputs[name]
            tensors.update(zip(names, features.tensors_of(name, value, spec), strict=True))
        if tf.executing_eagerly():
            if part.function is None:
                part.function = front_ends.as_function(
                    part.graph_def, part.feeds, self._captures, part.fetches
                )
            results = part.function(*(tensors[name] for name in part.feeds))
        else:
            values = {**self._captures, **tensors, **(replacements or {})}
            results = front_ends.inline(part.graph_def, values, part.fetches)
        remaining = iter(results)
        return Outputs(
            (name, _assembled(spec, [next(remaining) for _ in names]))
            for name, (spec, names) in part.outputs.items()
        )


def _assembled(spec: tf.TypeSpec, parts: list[tf.Tensor]) -> Any:
    if tf.is_symbolic_tensor(parts[0]):
        for part, part_spec in zip(parts, tf.nest.flatten(spec, True), strict=True):
            part.set_shape(part_spec.shape)
    if isinstance(spec, tf.TensorSpec):
        return parts[0]
    return tf.nest.pack_sequence_as(spec, parts, expand_composites=True)


class StoredTransform:
    """A transform_fn's SavedModel, loaded on first use in each context."""

    def __init__(self, model_dir: str, allow_pickle: bool = False) -> None:
        self.model_dir = model_dir
        self._allow_pickle = allow_pickle
        self._eager: list[LoadedTransform] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model_dir, self._allow_pickle)

    def loaded(self) -> LoadedTransform:
        if self._eager and tf.compat.v1.executing_eagerly_outside_functions():
            return self._eager[0]
        with self._lock, tf.init_scope():
            # A collection lives as long as its graph. One whose key is no string is not exported.
            here = (
                self._eager if tf.executing_eagerly() else tf.compat.v1.get_collection_ref((self,))
            )
            if not here:
                here.append(LoadedTransform(self.model_dir, self._allow_pickle))
            loaded: LoadedTransform = here[0]
            return loaded
