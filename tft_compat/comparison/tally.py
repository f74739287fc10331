"""Counts the rows on which one output of two transform_fns differs."""

from collections.abc import Iterator
from typing import Any

from tft_compat.comparison.findings import Difference, counted
from tft_compat.comparison.values import by_how_much, distances


class Tally:
    """How one output of two transform_fns compares, over any number of batches."""

    def __init__(self, name: str, rtol: float) -> None:
        self._name, self._rtol = name, rtol
        self.compared = 0
        # Rows on which the old one alone, the new one alone, or both raised an error.
        self.refused = {"old": 0, "new": 0, "both": 0}
        self.example = ""
        self._gaps: list[float] = []
        self._reshaped = ""

    def add(self, old: list[Any], new: list[Any], old_size: Any, new_size: Any) -> int | None:
        """Returns the index of the first row that differs, unless an earlier batch had one."""
        if len(old) != len(new):
            self._reshaped = f"{counted(len(old), 'row')} became {len(new)}"
            return None
        if old_size != new_size:
            self._reshaped = f"the size of its sparse rows went from {old_size} to {new_size}"
        self.compared += len(old)
        gaps, is_first = distances(old, new, self._rtol), not self._gaps
        self._gaps += filter(None, gaps)
        return gaps.index(self._gaps[0]) if is_first and self._gaps else None

    def differences(self) -> Iterator[Difference]:
        if count := len(self._gaps):
            verb = "differs" if count == 1 else "differ"
            detail = f"{count} of {counted(self.compared, 'row')} {verb}{by_how_much(self._gaps)}"
            yield Difference("feature", self._name, f"{detail} ({self.example})")
        if self._reshaped:
            yield Difference("feature", self._name, self._reshaped)
        for side in ("old", "new"):
            if self.refused[side]:
                detail = f"only the {side} one fails on {counted(self.refused[side], 'row')}"
                yield Difference("feature", self._name, detail)
