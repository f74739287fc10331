"""`apply_pyfunc`, under tf.Transform's module path."""

from tft_compat.py_func import apply_pyfunc

__all__ = ["apply_pyfunc"]
