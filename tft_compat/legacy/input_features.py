"""Chooses and shapes the features of an Estimator's input function."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tft_compat.tf_metadata import schema_utils

Keys = Sequence[str] | None
Features = dict[str, Any]


def specs_of(metadata: Any) -> Features:
    return schema_utils.schema_as_feature_spec(schema_utils.as_schema_proto(metadata)).feature_spec


def chosen(specs: Features, keys: Iterable[str], argument: str) -> Features:
    if unknown := sorted(set(keys) - specs.keys()):
        raise ValueError(f"{argument} names {unknown}, but the features are: {sorted(specs)}")
    return {key: specs[key] for key in keys}


def shaped(features: Mapping[str, Any], as_vectors: bool) -> Features:
    return {
        name: x[:, None] if as_vectors and isinstance(x, tf.Tensor) and x.shape.rank == 1 else x
        for name, x in features.items()
    }


def features_of(specs: Features, labels: Collection[str], keys: Keys) -> Features:
    """Returns the specs of `keys`, or if that is None, of all that are not labels."""
    keys = sorted(specs.keys() - set(labels)) if keys is None else keys
    if both := sorted(set(keys) & set(labels)):
        raise ValueError(f"{both} cannot be both features and labels or excluded keys.")
    return chosen(specs, keys, "The list of features")
