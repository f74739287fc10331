"""File objects for stores whose libraries give none that fetch only what is read."""

import io
import os
from collections.abc import Callable
from typing import IO, Any


def buffered(raw: Any, read_ahead: int) -> IO[bytes]:
    """Returns a file whose reads are never short."""
    return io.BufferedReader(raw, max(read_ahead, 1))


class RangeReader(io.RawIOBase):
    """Reads a file of `size` bytes through `fetch(start, stop)`."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch, self._position = size, fetch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._size)

    def _take(self, count: int) -> bytes:
        stop = min(self._position + count, self._size)
        data = self._fetch(self._position, stop) if stop > self._position else b""
        self._position += len(data)
        return data


class BlockWriter(io.RawIOBase):
    """Hands what is written to `put`, and calls `finish` when closed."""

    def __init__(self, put: Callable[[bytes], object], finish: Callable[[], object]) -> None:
        self._put, self._finish, self._position = put, finish, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        block = bytes(data)
        self._put(block)
        self._position += len(block)
        return len(block)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._finish()
