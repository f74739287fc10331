"""A value that is pickled once, however often Beam pickles the transform that holds it."""

import uuid
from typing import Generic, TypeVar

# Beam has no public way to pickle a value as it pickles the user's own DoFns.
from apache_beam.internal import pickler

from tft_compat.beam import process_cache

T = TypeVar("T")


class Packed(Generic[T]):
    """Each process unpacks it once. Its `id` can own other entries of the process cache."""

    def __init__(self, value: T) -> None:
        self.id = uuid.uuid4().hex
        self._bytes = pickler.dumps(value)

    def get(self) -> T:
        value: T = process_cache.get(self.id, "value", lambda: pickler.loads(self._bytes))
        return value
