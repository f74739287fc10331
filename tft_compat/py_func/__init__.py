"""Python functions inside a transform_fn."""

from tft_compat.py_func.api import apply_pyfunc

__all__ = ["apply_pyfunc"]
