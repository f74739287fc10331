"""Lets a loaded Dataset of a file be saved again. tf.Transform fills gzip vocabularies from one.

TensorFlow saves a resource by calling its creator in the exported graph, where a loaded creator
cannot reach the file that it captured. The hook for that step and its parts are all private.
"""

import copy
import functools
from collections.abc import Iterable
from typing import Any

import tensorflow as tf


def make_saveable(loaded: Iterable[Any]) -> None:
    for holder in loaded:
        if (resource := getattr(holder, "_variant_tracker", None)) is not None:
            resource._export_to_saved_model_graph = functools.partial(_export, resource)


def _export(resource: Any, object_map: Any, tensor_map: Any, **_: Any) -> list[tf.Tensor]:
    (create,) = resource._create_resource.concrete_functions
    exported = object_map[resource] = copy.copy(resource)
    (handle,) = tf.nest.flatten(
        create._call_flat([], [tensor_map[x] for x in create.captured_inputs])
    )
    exported._resource_handle = tensor_map[resource.resource_handle] = handle
    return [resource.resource_handle]
