"""The tf.function front end.

It binds results by tracing the user's function again, with the results as constants.
"""

from tft_compat_v2.functions import as_function, inline
from tft_compat_v2.loader import load, recognizes
from tft_compat_v2.tracer import Tracer

__all__ = ["Tracer", "as_function", "inline", "load", "recognizes"]
