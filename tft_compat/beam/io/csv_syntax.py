"""Finds where CSV records end, and removes the spaces that pad cells.

pyarrow splits the cells, but it accepts any quoting, so that one stray quote would swallow
rows, and it takes a quote after a space for text.
"""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tft_compat.coders.csv_cells import QUOTED

LINE_END = re.compile(rb"\r\n?|\n")


class CsvSyntax:
    """RFC 4180, plus spaces around cells and quotes within unquoted cells."""

    def __init__(self, delimiter: str, skip_initial_space: bool) -> None:
        self.delimiter = delimiter
        self._is_padded = skip_initial_space and delimiter != " "
        between = rb"\x%02x" % ord(delimiter)
        ends = rb"%s\r\n" % between
        space, pad = (b" ", b" *") if self._is_padded else (b"", b"")
        bare = rb'(?:[^"%s%s][^%s]*)?' % (space, ends, ends)
        cell = rb"%s(?:%s%s|%s)" % (pad, QUOTED, pad, bare)
        tight_cell = rb"(?:%s|%s)" % (QUOTED, bare)
        self._record = re.compile(rb"%s(?:%s%s)*(?:\r\n?|\n|\Z)" % (cell, between, cell))
        # These are for Arrow's RE2, which checks a whole block in one quick pass.
        self._valid = rb"\A%s(?:[%s]%s)*\z" % (cell, ends, cell)
        self._tight = rb"\A%s(?:[%s]%s)*\z" % (tight_cell, ends, tight_cell)
        self._padded_cell = rb"%s(?:(%s)%s|(%s))([%s]|\z)" % (pad, QUOTED, pad, bare, ends)

    def record_end(self, text: bytes, start: int) -> int | None:
        """Where the record at `start` ends; None if one of its quotes does not close properly."""
        match = self._record.match(text, start)
        return match.end() if match else None

    def record_ends(self, text: bytes) -> Iterator[int]:
        end: int | None = 0
        while end is not None and end < len(text):
            end = self.record_end(text, end)
            if end is not None:
                yield end

    def whole_records(self, lines: bytes) -> int:
        """The length of the longest prefix that is made of whole records."""
        if b'"' not in lines or _matches(lines, self._valid):
            return len(lines)
        return max(self.record_ends(lines), default=0)

    def unpad(self, records: bytes) -> bytes:
        """Removes spaces before cells and after closing quotes."""
        if not self._is_padded or b" " not in records:
            return records
        if b'"' not in records:  # The usual padding, in a fraction of the time.
            records = records.replace(self.delimiter.encode() + b" ", self.delimiter.encode())
        if _matches(records, self._tight):
            return records
        tight = pc.replace_substring_regex(_array(records), self._padded_cell, rb"\1\2\3")
        return bytes(tight[0].as_py())


def count_lines(text: bytes) -> int:
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + lone_returns


def whole_lines(text: bytes) -> bytes:
    """Drops an unfinished last line. A final CR may be half of a CRLF, and so ends nothing."""
    end = text.rfind(b"\n") + 1
    return text[: max(end, text.rfind(b"\r", end, len(text) - 1) + 1)]


def _array(text: bytes) -> pa.Array:
    return pa.array([text], pa.large_binary())


def _matches(text: bytes, pattern: bytes) -> bool:
    return bool(pc.match_substring_regex(_array(text), pattern)[0].as_py())
