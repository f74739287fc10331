"""The placeholder and Session front end.

It calls the user's function once, and binds results by rewiring the graph.
"""

from tft_compat_v1.loader import load, recognizes
from tft_compat_v1.tracer import Tracer

__all__ = ["Tracer", "load", "recognizes"]
