"""The placeholder and Session front end. Its tables, variables and files are nodes of one graph."""

from tft_compat_v1.loader import load, recognizes
from tft_compat_v1.program import Program
from tft_compat_v1.tracer import Tracer

__all__ = ["Program", "Tracer", "load", "recognizes"]
