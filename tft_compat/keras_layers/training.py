"""What a trainer needs around its model: the training data, and a way in for raw Examples."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tft_compat.core.subgraph import inputs_needed
from tft_compat.keras_layers import flavors
from tft_compat.saved import applying

T = TypeVar("T")
Patterns = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Names = str | Collection[str]

_EXAMPLES = tf.TensorSpec([None], tf.string, name="examples")


def without(features: Mapping[str, T], exclude: Names) -> dict[str, T]:
    """Leaves out features. A misspelt name is an error, or a label could stay in unnoticed."""
    names = {exclude} if isinstance(exclude, str) else set(exclude)
    if unknown := sorted(names - features.keys()):
        raise ValueError(f"There are no features {unknown}. There are: {sorted(features)}")
    return {name: value for name, value in features.items() if name not in names}


def parsed_specs(feature_spec: Mapping[str, Any]) -> dict[str, tf.TypeSpec]:
    """Returns the types of a batch that is parsed with `feature_spec`."""
    parse = tf.function(lambda batch: tf.io.parse_example(batch, feature_spec), autograph=False)
    parsed = parse.get_concrete_function(_EXAMPLES).structured_outputs
    return {name: tf.type_spec_from_value(value) for name, value in parsed.items()}


def dataset(
    patterns: Patterns,
    feature_spec: Mapping[str, Any],
    batch_size: int,
    label: Names | None,
    shuffle_buffer: int,
    seed: int | None,
) -> tf.data.Dataset:
    if batch_size < 1:
        raise ValueError(f"batch_size must be positive. Got: {batch_size}")
    inputs = list(without(feature_spec, () if label is None else label))
    paths = _matches(patterns)
    compressions = ["GZIP" if path.endswith(".gz") else "" for path in paths]
    shards = tf.data.Dataset.from_tensor_slices((paths, compressions))

    @tf.autograph.experimental.do_not_convert
    def read(path: tf.Tensor, compression: tf.Tensor) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(path, compression)

    @tf.autograph.experimental.do_not_convert
    def parse(batch: tf.Tensor) -> Any:
        parsed = tf.io.parse_example(batch, feature_spec)
        if label is None:
            return parsed
        labels = parsed[label] if isinstance(label, str) else {name: parsed[name] for name in label}
        return {name: parsed[name] for name in inputs}, labels

    if shuffle_buffer:
        records = shards.shuffle(len(paths), seed).interleave(read, cycle_length=16)
        records = records.shuffle(shuffle_buffer, seed)
    else:
        records = shards.flat_map(read)
    return records.batch(batch_size).map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def _matches(patterns: Patterns) -> list[str]:
    listed = [patterns] if isinstance(patterns, str | os.PathLike) else list(patterns)
    if not listed:
        raise ValueError("file_pattern is an empty list.")
    paths = []
    for pattern in map(os.fsdecode, listed):
        try:
            found = tf.io.gfile.glob(pattern)
        except tf.errors.NotFoundError:
            found = []
        if not found:
            raise FileNotFoundError(f"No files match {pattern}")
        paths += sorted(found)
    return list(dict.fromkeys(paths))


def serving_signature(
    loaded: applying.LoadedTransform, feature_spec: Mapping[str, Any], model: Any, exclude: Names
) -> Any:
    feature_spec = without(feature_spec, exclude)
    given = feature_spec.keys() & loaded.program.inputs.keys()
    names = _input_names(model)
    if names is not None:
        outputs = loaded.outputs_for(given)
        if missing := sorted(set(tf.nest.flatten(names)) - outputs.keys()):
            raise ValueError(
                f"The model takes {missing}, but the transform_fn gives {sorted(outputs)}. "
                "serving_signature needs a model whose inputs are named after transformed features."
            )
        tensors = [part for name in tf.nest.flatten(names) for part in outputs[name][1]]
        given = set(inputs_needed(loaded.program, loaded.wiring, tensors))
    parsed = {name: feature_spec[name] for name in given}

    def serve(examples: tf.Tensor) -> Any:
        features = dict(loaded(tf.io.parse_example(examples, parsed)))
        before = len(applying.applied_in_graph())
        result = model(
            features if names is None else tf.nest.map_structure(features.__getitem__, names)
        )
        again = applying.applied_in_graph()[before:]
        if any(other.snapshot.digests == loaded.snapshot.digests for other in again):
            raise ValueError(
                "The model applies this transform_fn itself, so its features would be transformed "
                "twice. Pass the part of it that takes transformed features."
            )
        return result

    # Saving the model then saves the tables.
    count = sum(name.startswith("_transform_fn_") for name in vars(model))
    setattr(model, f"_transform_fn_{count}", flavors.exportable(loaded.root, model))
    function = tf.function(serve, input_signature=[_EXAMPLES], autograph=False)
    function.get_concrete_function()
    return function


def _input_names(model: Any) -> Any:
    """Returns the names of a functional model's inputs in their structure, or else None."""
    if not getattr(model, "inputs", None):
        return None
    inputs = getattr(model, "input", None)
    if inputs is None:
        inputs = model.inputs
    if isinstance(inputs, Mapping):
        return {name: name for name in inputs}
    return [x.name for x in inputs] if isinstance(inputs, list | tuple) else inputs.name
