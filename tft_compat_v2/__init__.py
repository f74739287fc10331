"""The tf.function front end.

It keeps tables, variables and files in objects beside the graph, and runs concrete functions.
"""

from tft_compat_v2.functions import as_function, inline
from tft_compat_v2.loader import load, recognizes
from tft_compat_v2.program import Program
from tft_compat_v2.tracer import Tracer

__all__ = ["Program", "Tracer", "as_function", "inline", "load", "recognizes"]
