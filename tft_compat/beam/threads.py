"""Overlaps work that TensorFlow and Arrow do outside the interpreter's lock."""

import collections
import concurrent.futures
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

# A runner has its own workers on the other cores, and each item in flight takes memory.
_THREADS = min(2, os.cpu_count() or 1)


def map_in_order(function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """Like `map`, but works a little ahead of its caller."""
    if len(items) < 2:
        yield from map(function, items)
        return
    with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
        running: collections.deque[concurrent.futures.Future[U]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > _THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
