"""The module in which tf.Transform kept `map` and `apply_function`, until 0.28."""

from tft_compat.legacy.functions import apply_function as apply_function
from tft_compat.legacy.functions import map as map
