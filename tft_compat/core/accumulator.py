"""Folds a stream of states, in bounded memory and without merging too often."""

from tft_compat.core.analyzer import Analyzer, State

_PENDING_BYTES = 8 << 20
_PENDING_STATES = 256


class Accumulator:
    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._states: list[State] = []
        self._merged_bytes = 0
        self.nbytes = 0

    def add(self, state: State) -> None:
        self._states.append(state)
        self.nbytes += _nbytes(state)
        # Waiting until the size has tripled keeps the total work linear.
        pending = self.nbytes - self._merged_bytes
        many = len(self._states) > _PENDING_STATES
        if (many or pending > _PENDING_BYTES) and pending > 2 * self._merged_bytes:
            self.total()

    def total(self) -> State:
        merged = self._analyzer.merge(self._states or [self._analyzer.empty()])
        self._states = [merged]
        self.nbytes = self._merged_bytes = _nbytes(merged)
        return merged


def _nbytes(state: State) -> int:
    return sum(array.nbytes for array in state.values())
