"""Vocabularies: the tokens of a dataset, ranked and written to a file."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tft_compat.analyzers import groups, mutual_information, token_files
from tft_compat.analyzers.inputs import aligned
from tft_compat.analyzers.token_counts import TokenCounts, unweighted, weights_of
from tft_compat.core import recording
from tft_compat.core.analyzer import FileOutput, Output, State, finish_only
from tft_compat.core.tensors import is_composite, values_of
from tft_compat.legacy import arguments


@dataclasses.dataclass(frozen=True)
class Vocabulary(TokenCounts):
    """Ranks by falling score, then by falling bytes."""

    filename: str = finish_only("vocabulary")
    file_format: str = finish_only("text")
    top_k: int | None = finish_only(None)
    threshold: float | None = finish_only(None)
    store_frequency: bool = finish_only(False)
    whole_scores: bool = finish_only(True)
    reserved: tuple[bytes, ...] = finish_only(())
    adjusted: bool = finish_only(False)
    min_diff_from_avg: float | None = finish_only(None)
    coverage_top_k: int | None = finish_only(None)
    coverage_threshold: float | None = finish_only(None)
    key_fn: Callable[[bytes], Any] | None = finish_only(None)
    fingerprint_shuffle: bool = finish_only(False)

    def outputs(self) -> Sequence[Output | FileOutput]:
        stub = token_files.stub(self.store_frequency, self.file_format)
        return [FileOutput("file", stub, self.filename), Output("size", tf.int64)]

    def _candidates(self, keys: pa.Array, scores: np.ndarray) -> np.ndarray:
        """Returns the rows that may be in the vocabulary, without sorting them."""
        usable = np.ones(len(keys), bool)
        if self.file_format == "text" and self.token_dtype == tf.string:
            # Quirk, pinned by test_text_vocabulary_drops_what_a_line_cannot_hold.
            usable = token_files.fits_on_a_line(keys) & (pc.binary_length(keys).to_numpy() > 0)
        if self.key_fn is None:
            if self.threshold is not None:
                usable &= scores >= self.threshold
            if self.top_k is not None and usable.sum() > self.top_k:
                usable &= scores >= np.partition(scores[usable], -self.top_k)[-self.top_k]
        return np.flatnonzero(usable)

    def prune(self, shard: State) -> State:
        if self.labelled:
            # A score needs the labels' totals over all shards.
            return shard
        return groups.take(shard, self._candidates(shard["keys"], weights_of(shard)))

    def _chosen(self, tokens: pa.Array, scores: np.ndarray) -> np.ndarray:
        """Returns which of the ranked tokens are in the vocabulary."""
        chosen = scores >= (-np.inf if self.threshold is None else self.threshold)
        if self.top_k is not None:
            chosen[self.top_k :] = False
        if self.key_fn is not None:
            taken: collections.Counter[Any] = collections.Counter()
            floor = -np.inf if self.coverage_threshold is None else self.coverage_threshold
            for row, token in enumerate(tokens[: int((scores >= floor).sum())].to_pylist()):
                key = self.key_fn(token)
                taken[key] += 1
                chosen[row] |= self.coverage_top_k is None or taken[key] <= self.coverage_top_k
        return chosen

    def finish(self, state: State, folder: str) -> dict[str, Any]:
        keys, scores = state["keys"], weights_of(state)
        if self.labelled:
            keys, scores = mutual_information.scores(
                keys, state["label"], scores, self.adjusted, self.min_diff_from_avg
            )
        rows = self._candidates(keys, scores)
        table = pa.table({"score": scores[rows], "token": groups.as_text(keys.take(rows))})
        table = table.sort_by([("score", "descending"), ("token", "descending")])
        tokens, scores = _contiguous(table["token"]), table["score"].to_numpy()
        reserved = pa.array(self.reserved, pa.large_binary())
        is_reserved = pc.is_in(tokens, reserved).to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(self._chosen(tokens, scores) & ~is_reserved)
        if self.fingerprint_shuffle:
            rows = rows[token_files.fingerprint_order(tokens.take(rows))]
        tokens = pa.concat_arrays([reserved, tokens.take(rows)])
        texts = self._score_texts(scores[rows]) if self.store_frequency else None
        if not len(tokens):
            is_text = self.token_dtype == tf.string
            dummy = token_files.DUMMY_STRING if is_text else token_files.DUMMY_INTEGER
            tokens, texts = (
                pa.array([dummy], pa.large_binary()),
                texts if texts is None else pa.array([1]),
            )
        path = token_files.write(folder, self.filename, tokens, texts, self.file_format)
        return {"file": path, "size": np.int64(len(tokens))}

    def _score_texts(self, scores: np.ndarray) -> pa.Array:
        if self.whole_scores:
            return pa.array(np.append(np.full(len(self.reserved), -1), scores.astype(np.int64)))
        texts = [repr(x) if x or not self.labelled else "0" for x in scores.tolist()]
        return pa.array(["-1"] * len(self.reserved) + texts, pa.large_string())


def _contiguous(column: pa.ChunkedArray) -> pa.Array:
    return pa.concat_arrays([pa.array([], column.type), *column.chunks])


def _limit(value: Any, name: str) -> int | None:
    if value is not None and int(value) <= 0:
        raise ValueError(f"{name} must be positive. Got: {value}")
    return None if value is None else int(value)


def _threshold(value: Any, name: str) -> float | None:
    if value is not None and float(value) < 0:
        raise ValueError(f"{name} must be non-negative. Got: {value}")
    return None if value is None else float(value)


def reserved_bytes(tokens: Any, file_format: str) -> tuple[bytes, ...]:
    if tf.is_tensor(tokens) and (tokens := tf.get_static_value(tokens)) is None:
        raise ValueError("reserved_tokens must be a list or a constant tensor.")
    listed = () if tokens is None else tokens
    reserved = [t if isinstance(t, bytes) else str(t).encode() for t in listed]
    for token in reserved:
        if file_format == "text" and token.splitlines() != [token]:
            raise ValueError(
                f"A text vocabulary cannot hold the reserved token {token!r}. "
                "Use file_format='tfrecord_gzip'."
            )
    return tuple(dict.fromkeys(reserved))


def _inputs(x: Any, weights: Any, labels: Any) -> dict[str, Any]:
    tokens = values_of(x)
    if tokens.dtype != tf.string and not tokens.dtype.is_integer:
        raise ValueError(f"expected tf.string or an integer type but got {tokens.dtype!r}")
    if weights is None and labels is None:
        return unweighted(tokens)
    if is_composite(labels):
        raise ValueError("labels must be a dense Tensor.")
    labels = aligned(x, labels, "labels")
    if labels is not None and not labels.dtype.is_integer:
        raise ValueError(f"expected integer labels but got {labels.dtype!r}")
    return {"tokens": tokens, "weights": aligned(x, weights, "weights"), "labels": labels}


def analyze(
    x: Any,
    *,
    top_k: int | None = None,
    frequency_threshold: float | None = None,
    vocab_filename: str | None = None,
    store_frequency: bool = False,
    reserved_tokens: Any = None,
    weights: Any = None,
    labels: Any = None,
    use_adjusted_mutual_info: bool = False,
    min_diff_from_avg: float | None = None,
    coverage_top_k: int | None = None,
    coverage_frequency_threshold: float | None = None,
    key_fn: Callable[[bytes], Any] | None = None,
    fingerprint_shuffle: bool = False,
    file_format: str = "text",
    name: str | None = None,
    approximate: bool = False,
) -> recording.Result:
    """Does the work of `vocabulary` and `approximate_vocabulary`."""
    token_files.check_format(file_format)
    if (key_fn is None) != (coverage_top_k is None and coverage_frequency_threshold is None):
        raise ValueError(
            "key_fn must be given together with coverage_top_k or coverage_frequency_threshold."
        )
    with recording.scope(name, "approximate_vocabulary" if approximate else "vocabulary"):
        inputs = _inputs(x, weights, labels)
        # The approximate form's two prefixes are swapped in tf.Transform, and users rely on them.
        prefix = (
            "approx_" * approximate + "vocab_" + "frequency_" * (store_frequency != approximate)
        )
        key = token_files.default_name(prefix) if vocab_filename is None else vocab_filename
        if not (filename := token_files.sanitized(key)):
            raise ValueError(f"vocab_filename must not be blank. Got: {vocab_filename!r}")
        weighted = weights is not None and inputs["weights"].dtype.is_floating
        analyzer = Vocabulary(
            token_dtype=tf.string if values_of(x).dtype == tf.string else tf.int64,
            labelled=labels is not None,
            filename=filename + token_files.GZIP_SUFFIX * (file_format != "text"),
            file_format=file_format,
            top_k=_limit(top_k, "top_k"),
            threshold=_threshold(frequency_threshold, "frequency_threshold"),
            store_frequency=store_frequency,
            whole_scores=not (weighted or approximate or labels is not None),
            reserved=reserved_bytes(reserved_tokens, file_format),
            adjusted=use_adjusted_mutual_info,
            min_diff_from_avg=min_diff_from_avg,
            coverage_top_k=_limit(coverage_top_k, "coverage_top_k"),
            coverage_threshold=_threshold(
                coverage_frequency_threshold, "coverage_frequency_threshold"
            ),
            key_fn=key_fn,
            fingerprint_shuffle=fingerprint_shuffle,
        )
        result = recording.analyze(analyzer, **inputs)
    trace = recording.current()
    trace.annotations.asset_map[key] = analyzer.filename
    trace.vocabularies[key] = trace.vocabularies[filename] = result
    return result


@arguments.options_by_position()
@recording.public_analyzer
def vocabulary(
    x: Any,
    *,
    top_k: int | None = None,
    frequency_threshold: float | None = None,
    vocab_filename: str | None = None,
    store_frequency: bool = False,
    reserved_tokens: Any = None,
    weights: Any = None,
    labels: Any = None,
    use_adjusted_mutual_info: bool = False,
    min_diff_from_avg: float | None = None,
    coverage_top_k: int | None = None,
    coverage_frequency_threshold: float | None = None,
    key_fn: Callable[[bytes], Any] | None = None,
    fingerprint_shuffle: bool = False,
    file_format: str = "text",
    name: str | None = None,
) -> tf.Tensor:
    """Returns the path of a file of x's distinct strings or integers, best first.

    Args:
        top_k: Keep at most this many tokens.
        frequency_threshold: Keep tokens whose score is at least this.
        vocab_filename: The name for `TFTransformOutput`. By default, from the name scope.
        store_frequency: Write each token's score and a space before it.
        reserved_tokens: Tokens that come first, whatever the data.
        weights: Score tokens by their total weight, not their count.
        labels: Score tokens by their mutual information with these integers.
        use_adjusted_mutual_info: Subtract the information that chance would give.
        min_diff_from_avg: Ignore a label whose count with a token is nearer than this to the
            count by chance. None picks 2 to 25 from the size of the data.
        coverage_top_k: Also keep this many tokens for each key that `key_fn` returns.
        coverage_frequency_threshold: The lowest score of those.
        key_fn: Maps a token's bytes to its coverage key.
        fingerprint_shuffle: Order the kept tokens by their SHA-1.
        file_format: "text", which drops empty tokens and those with CR or LF, or "tfrecord_gzip".
    """
    return analyze(**locals()).path("file")


@arguments.options_by_position()
@recording.public_analyzer
def approximate_vocabulary(
    x: Any,
    top_k: int,
    *,
    vocab_filename: str | None = None,
    store_frequency: bool = False,
    reserved_tokens: Any = None,
    weights: Any = None,
    file_format: str = "text",
    name: str | None = None,
) -> tf.Tensor:
    """Like `vocabulary`, with the file names and scores of tf.Transform's sketch. It is exact."""
    return analyze(**locals(), approximate=True).path("file")
