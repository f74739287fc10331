"""Writes a concrete function as an object-based SavedModel."""

import copy
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tft_compat_v2 import internals


def write(
    function: Any, root: Any, path: str, options: tf.saved_model.SaveOptions | None = None
) -> None:
    for table in root.resources:
        internals.prepare_for_export(table)
    module = tf.__internal__.tracking.AutoTrackable()
    for name in ("assets", "resources", "created_variables", "trackable_objects"):
        setattr(module, name, list(getattr(root, name)))
    module.transform_fn = function
    tf.saved_model.save(module, path, _serving_signature(function), copy.copy(options))


def _flat(features: Mapping[str, Any]) -> dict[str, Any]:
    """Names each part of each feature, in the order in which tf.nest flattens them."""
    flat = {}
    for name in sorted(features):
        parts = tf.nest.flatten(features[name], expand_composites=True)
        if isinstance(features[name], tf.SparseTensor | tf.SparseTensorSpec):
            suffixes = ["$indices", "$values", "$dense_shape"]
        elif len(parts) > 1:
            suffixes = ["$values", *(f"$row_splits_{i}" for i in range(1, len(parts)))]
        else:
            suffixes = [""]
        flat.update({name + suffix: part for suffix, part in zip(suffixes, parts, strict=True)})
    return flat


def _serving_signature(function: Any) -> Any:
    ((specs,), _) = function.structured_input_signature
    parts = {key: tf.TensorSpec(s.shape, s.dtype, key) for key, s in _flat(specs).items()}

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return _flat(function(tf.nest.pack_sequence_as(specs, tensors, expand_composites=True)))

    return tf.function(serve, autograph=False).get_concrete_function(*parts.values())
