"""A transform_fn as a layer of Keras 3 or tf-keras. Importing this package imports neither."""

from types import ModuleType
from typing import Any

__all__ = ["layer_class"]


def layer_class(keras: ModuleType | None = None) -> Any:
    """Returns TransformFeaturesLayer for the module `keras` or `tf_keras`; by default, tf.keras."""
    from tft_compat.keras_layers import flavors, layer

    return layer.class_for(flavors.resolve(keras))
