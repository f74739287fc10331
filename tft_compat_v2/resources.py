"""Tables and variables that live outside the batch graph, and are saved with a model."""

import uuid
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# The ops that make a resource, and the attributes that say what it holds.
RESOURCE_OPS = {
    "HashTableV2": ("key_dtype", "value_dtype"),
    "MutableHashTableV2": ("key_dtype", "value_dtype"),
    "MutableHashTableOfTensorsV2": ("key_dtype", "value_dtype", "value_shape"),
    "VarHandleOp": ("dtype", "shape"),
}


class Resource(tf.saved_model.experimental.TrackableResource):
    """A resource that starts empty, under a name that no other has."""

    def __init__(self, op: str, **attrs: Any) -> None:
        super().__init__()
        self._op = op
        self._attrs = attrs
        self._name = uuid.uuid4().hex

    @classmethod
    def like(cls, node: tf.compat.v1.NodeDef) -> "Resource":
        """Returns a resource of the kind that a node makes."""
        attrs = {}
        for key in RESOURCE_OPS[node.op]:
            attr = node.attr[key]
            is_shape = key.endswith("shape")
            attrs[key] = tf.TensorShape(attr.shape) if is_shape else tf.as_dtype(attr.type)
        return cls(node.op, **attrs)

    def _create_resource(self) -> tf.Tensor:
        if tf.executing_eagerly() and self._op == "HashTableV2":
            # It is quicker to make than a named one, and goes with its handle.
            return tf.raw_ops.AnonymousHashTable(**self._attrs)
        return getattr(tf.raw_ops, self._op)(**self._attrs, shared_name=self._name)

    def _destroy_resource(self) -> None:
        # In a graph, the resource goes with its Session.
        if tf.executing_eagerly() and self._op != "HashTableV2":
            tf.raw_ops.DestroyResourceOp(resource=self.resource_handle, ignore_lookup_error=True)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        children: dict[str, Any] = super()._trackable_children(*args, **kwargs)
        # Not for a saved copy: callers often keep a loaded model's signature, and drop the model.
        children.pop("_destroy_resource", None)
        return children


class FilledTable(Resource):
    """Maps keys to int64. `fill` loads the table from a file."""

    def __init__(
        self,
        key_dtype: tf.DType,
        file: tf.saved_model.Asset,
        fill: Callable[[tf.Tensor, tf.Tensor], Any],
    ) -> None:
        super().__init__("HashTableV2", key_dtype=key_dtype, value_dtype=tf.int64)
        self.key_dtype, self.value_dtype = key_dtype, tf.int64
        self._file = file
        self._fill = fill
        self._initialize()

    def _initialize(self) -> None:
        self._fill(self.resource_handle, self._file.asset_path)
