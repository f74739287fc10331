"""Errors for data that does not fit its schema."""

import reprlib
from typing import Any


class DecodeError(ValueError):
    """A record or file cannot be read under the schema."""


class EncodeError(ValueError):
    """An instance dict does not fit the schema."""


class ValueTypeError(EncodeError, TypeError):
    """A value is of the wrong type."""


class MissingValueError(ValueTypeError, KeyError):
    """A required feature is absent (a KeyError in tf.Transform) or None (a TypeError)."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


def show(value: Any) -> str:
    """Quotes one offending value, shortened so that no document lands in a log."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return _SHORT.repr(value)
