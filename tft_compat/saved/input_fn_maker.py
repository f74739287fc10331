"""Input functions for Estimators, with the arguments of tf.Transform 0.14.

With `convert_scalars_to_vectors`, a scalar feature comes out with the shape `[batch, 1]`.
"""

from tft_compat.legacy.serving_inputs import (
    InputFnOps,
    build_csv_transforming_serving_input_fn,
    build_csv_transforming_serving_input_receiver_fn,
    build_default_transforming_serving_input_fn,
    build_default_transforming_serving_input_receiver_fn,
    build_json_example_transforming_serving_input_fn,
    build_json_example_transforming_serving_input_receiver_fn,
    build_parsing_transforming_serving_input_fn,
    build_parsing_transforming_serving_input_receiver_fn,
)
from tft_compat.legacy.training_inputs import (
    build_training_input_fn,
    build_transforming_training_input_fn,
)

__all__ = [
    "InputFnOps",
    "build_csv_transforming_serving_input_fn",
    "build_csv_transforming_serving_input_receiver_fn",
    "build_default_transforming_serving_input_fn",
    "build_default_transforming_serving_input_receiver_fn",
    "build_json_example_transforming_serving_input_fn",
    "build_json_example_transforming_serving_input_receiver_fn",
    "build_parsing_transforming_serving_input_fn",
    "build_parsing_transforming_serving_input_receiver_fn",
    "build_training_input_fn",
    "build_transforming_training_input_fn",
]
