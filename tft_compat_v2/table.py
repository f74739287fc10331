"""Lookup tables that live outside the batch graph, and are saved with a model."""

import uuid
from collections.abc import Callable
from typing import Any

import tensorflow as tf


class Table(tf.saved_model.experimental.TrackableResource):
    """A table that starts empty, under a name that no other has."""

    def __init__(self, key_dtype: tf.DType, value_dtype: tf.DType) -> None:
        super().__init__()
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self._name = uuid.uuid4().hex

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(
            key_dtype=self.key_dtype, value_dtype=self.value_dtype, shared_name=self._name
        )

    def _destroy_resource(self) -> None:
        # In a graph, the table goes with its Session.
        if tf.executing_eagerly():
            tf.raw_ops.DestroyResourceOp(resource=self.resource_handle, ignore_lookup_error=True)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        children: dict[str, Any] = super()._trackable_children(*args, **kwargs)
        # Not for a saved copy: callers often keep a loaded model's signature, and drop the model.
        children.pop("_destroy_resource", None)
        return children


class FilledTable(Table):
    """Maps keys to int64. `source` is an asset or a tensor, from which `fill` loads the table."""

    def __init__(
        self, key_dtype: tf.DType, source: Any, fill: Callable[[tf.Tensor, tf.Tensor], Any]
    ) -> None:
        super().__init__(key_dtype, tf.int64)
        self._source = source
        self._fill = fill
        self._initialize()

    def _initialize(self) -> None:
        self._fill(self.resource_handle, tf.convert_to_tensor(self._source))
