"""Folds a stream of states, in bounded memory and without merging too often."""

from tft_compat.core.analyzer import Analyzer, State

_PENDING_BYTES = 8 << 20
_PENDING_STATES = 256
_UNSPLIT_BYTES = 2 << 20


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


class ShardedAccumulator:
    """Splits large states before it merges them: a shard's keys fit in the processor's cache."""

    def __init__(self, analyzer: Analyzer, count: int) -> None:
        self._analyzer, self._count = analyzer, count
        self._unsplit = Accumulator(analyzer)
        # Empty for as long as nothing was split, and always for an analyzer without keys.
        self._shards: list[Accumulator] = []

    @property
    def nbytes(self) -> int:
        return self._unsplit.nbytes + sum(shard.nbytes for shard in self._shards)

    def add(self, state: State) -> None:
        if _nbytes(state) < _UNSPLIT_BYTES or not self._split(state):
            self._unsplit.add(state)

    def parts(self) -> list[Accumulator]:
        """Returns the accumulator of each shard, or just one if the analyzer has no keys."""
        if self._unsplit.nbytes or not self._shards:
            if not self._split(self._unsplit.total()):
                return [self._unsplit]
            self._unsplit = Accumulator(self._analyzer)
        return self._shards

    def _split(self, state: State) -> bool:
        parts = self._analyzer.split(state, self._count)
        if parts is not None:
            self._shards = self._shards or [Accumulator(self._analyzer) for _ in parts]
            for shard, part in zip(self._shards, parts, strict=True):
                shard.add(part)
        return parts is not None


def _nbytes(state: State) -> int:
    return sum(array.nbytes for array in state.values())
