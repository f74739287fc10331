"""The first phase of an analysis, taken from a cache for each dataset that has one."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam

from tft_compat.analyzers.custom import CacheablePTransformAnalyzer
from tft_compat.beam import cache_records, cache_types, phases
from tft_compat.beam.analysis import Analysis
from tft_compat.beam.cache_types import DatasetCache, DatasetCacheMetadata, DatasetKey, Entries
from tft_compat.beam.datasets import InputFormat
from tft_compat.core.analyzer import Analyzer
from tft_compat.core.fingerprint import Fingerprints
from tft_compat.core.recording import Call


def _is_cacheable(call: Call) -> bool:
    ptransform = getattr(call.analyzer, "ptransform", None)
    return isinstance(call.analyzer, Analyzer) or isinstance(
        ptransform, CacheablePTransformAnalyzer
    )


def _encode(shard: phases.Shard, keys: Mapping[str, bytes]) -> tuple[bytes, bytes]:
    (name, number), state = shard
    return keys[name], cache_records.encode(number, state)


def _decode(pair: tuple[bytes, bytes], names: Mapping[bytes, list[str]]) -> Iterator[phases.Shard]:
    if pair[0] in names:
        number, state = cache_records.decode(pair[1])
        yield from (((name, number), state) for name in names[pair[0]])


def _encode_external(accumulator: Any, key: bytes, coder: Any) -> tuple[bytes, bytes]:
    return key, cache_records.sealed(coder.encode_cache(accumulator))


def _decode_external(pair: tuple[bytes, bytes], key: bytes, coder: Any) -> Iterator[Any]:
    if pair[0] == key:
        yield coder.decode_cache(cache_records.unsealed(pair[1]))


class _CachedPhase:
    """Each dataset contributes records, old or new, and the analyzers finish from those."""

    def __init__(self, analysis: Analysis, source: InputFormat, pipeline: beam.Pipeline) -> None:
        self._analysis, self._pipeline = analysis, pipeline
        representations = source.reader.config.tensor_representations
        features = {k: v.SerializeToString(deterministic=True) for k, v in representations.items()}
        fingerprints = Fingerprints(analysis.trace, features)
        # Analyzers that differ only in how they finish share an entry.
        self.calls: dict[bytes, list[Call]] = {}
        for call in filter(_is_cacheable, analysis.calls(0)):
            digest, unseen = fingerprints.of(call)
            key = cache_types.make_cache_entry_key(uuid.uuid4().hex if unseen else digest)
            self.calls.setdefault(key, []).append(call)
        self.pairs: list[beam.PCollection] = []

    def compute(self, batches: beam.PCollection, keys: list[bytes], label: str) -> beam.PCollection:
        analysis, pairs = self._analysis, []
        calls = {key: self.calls[key][0] for key in keys}
        if built_in := {c.name: k for k, c in calls.items() if isinstance(c.analyzer, Analyzer)}:
            pairs.append(
                analysis.reduce(batches, [calls[key] for key in built_in.values()], label)
                | f"{label}/GroupByShard" >> beam.GroupByKey()
                | f"{label}/Merge" >> beam.Map(phases.merge_shard, analysis.job)
                | f"{label}/Encode" >> beam.Map(_encode, built_in)
            )
        for key, call in calls.items():
            if not isinstance(call.analyzer, Analyzer):
                make, merge, _, coder = call.analyzer.ptransform
                name = f"{label}/{call.name}"
                made = analysis.apply(analysis.tensors(batches, call, name), make, f"{name}/Make")
                encode = beam.Map(_encode_external, key, coder)
                pairs.append(
                    analysis.apply(made, merge, f"{name}/Merge") | f"{name}/Encode" >> encode
                )
        return pairs[0] if len(pairs) == 1 else pairs | f"{label}/Flatten" >> beam.Flatten()

    def finish(self) -> list[beam.PCollection]:
        analysis, results = self._analysis, []
        pairs = self.pairs | "Cache/Flatten" >> beam.Flatten(pipeline=self._pipeline)
        names = {
            key: [call.name for call in calls]
            for key, calls in self.calls.items()
            if isinstance(calls[0].analyzer, Analyzer)
        }
        if names:
            decode = beam.FlatMap(_decode, names).with_output_types(phases.SHARD_TYPE)
            results.append(phases.finish(pairs | "Cache/Decode" >> decode, analysis.job, "Phase0"))
        for key, calls in self.calls.items():
            for call in calls:
                if not isinstance(call.analyzer, Analyzer):
                    decode = beam.FlatMap(
                        _decode_external, key, call.analyzer.ptransform.cache_coder
                    )
                    accumulators = pairs | f"{call.name}/Decode" >> decode
                    results.append(analysis.finish_cacheable(accumulators, call))
        return results


def run(
    analysis: Analysis,
    source: InputFormat,
    datasets: Mapping[DatasetKey, beam.PCollection | None],
    cache: Mapping[DatasetKey, Any],
    pipeline: beam.Pipeline,
) -> dict[DatasetKey, DatasetCache]:
    """Builds every phase, and returns the entries that `cache` lacked."""
    cache_types.validate_dataset_keys(datasets)
    first = _CachedPhase(analysis, source, pipeline)
    uncached = [c for c in analysis.trace.plan.calls.values() if c.phase or not _is_cacheable(c)]
    new_cache, everything = {}, []
    for dataset, data in sorted(datasets.items(), key=lambda item: item[0]):
        label = f"Dataset[{dataset.key}]"
        entries = cache_types.entries_of(cache.get(dataset) if dataset.is_cached else None)
        missing = [key for key in first.calls if key not in entries]
        if len(missing) < len(first.calls):
            first.pairs.append(cache_types.pairs_of(entries, pipeline, label))
        if not missing and not uncached:
            continue
        if data is None:
            raise ValueError(
                _needs_data(dataset, [first.calls[key][0] for key in missing], uncached)
            )
        batches = source.batches(data, "analysis", f"{label}/Batch")
        everything.append(batches)
        if missing:
            first.pairs.append(first.compute(batches, missing, label))
            if dataset.is_cached:
                size = (
                    batches
                    | f"{label}/Sizes" >> beam.Map(lambda batch: batch.nbytes)
                    | f"{label}/Size" >> beam.CombineGlobally(sum)
                    | f"{label}/Metadata" >> beam.Map(DatasetCacheMetadata)
                )
                new_cache[dataset] = DatasetCache(Entries(missing, first.pairs[-1]), size)
    finished = first.finish() if first.calls else []
    if uncached:
        batches = everything | "AllData" >> beam.Flatten(pipeline=pipeline)
        finished += analysis.results(batches, [call for call in uncached if not call.phase])
    analysis.finished += finished
    if uncached:
        analysis.run(lambda: batches, first_phase=1)
    return new_cache


def _needs_data(dataset: DatasetKey, missing: list[Call], uncached: list[Call]) -> str:
    if missing:
        reason = (
            f"its cache has no usable entry for the analyzer {missing[0].name!r}: the entry is "
            "absent, damaged or from another library, or the computation has changed"
        )
    else:
        reason = (
            f"the analyzer {uncached[0].name!r} cannot be cached: it needs another analyzer's "
            "result, or is a plain PTransform"
        )
    return f"The data of {dataset} is needed, but is None, and {reason}."
