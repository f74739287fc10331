"""Names for the types that cross the API."""

from typing import Any, TypeVar

import tensorflow as tf

TensorType = tf.Tensor | tf.SparseTensor | tf.RaggedTensor
ConsistentTensorType = TypeVar("ConsistentTensorType", tf.Tensor, tf.SparseTensor, tf.RaggedTensor)
FeatureSpecType = (
    tf.io.FixedLenFeature | tf.io.VarLenFeature | tf.io.SparseFeature | tf.io.RaggedFeature
)
InstanceDictType = dict[str, Any]
