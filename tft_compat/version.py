"""The version of this library, under tf.Transform's module path."""

from tft_compat import __version__

__all__ = ["__version__"]
