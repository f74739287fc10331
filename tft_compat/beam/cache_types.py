"""The keys and containers of the analyzer cache."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam

from tft_compat.beam import cache_records
from tft_compat.beam.embedded import map_data

_VALID_KEY = re.compile(r"[a-zA-Z0-9.\-_]+")


class _DatasetKey(NamedTuple):
    key: str
    is_cached: bool


class DatasetKey(_DatasetKey):
    """Names one part of the data, such as a day. The same key must always mean the same rows."""

    __slots__ = ()

    def __new__(cls, dataset_key: str, is_cached: bool = True) -> "DatasetKey":
        key = dataset_key.replace("/", "-").replace("*", "STAR").replace("@", "AT")
        return super().__new__(cls, key.replace("`", "").replace(":", "-"), is_cached)

    def non_cacheable(self) -> "DatasetKey":
        return type(self)(f"uncached_{self.key}", is_cached=False)

    def is_flattened_dataset_key(self) -> bool:
        """Always False: this library has no key for the union of the datasets."""
        return False

    def __str__(self) -> str:
        return f"DatasetKey({self.key!r})"


def validate_dataset_keys(dataset_keys: Iterable[DatasetKey]) -> None:
    for key in dataset_keys:
        if not isinstance(key, DatasetKey):
            raise ValueError(f"Dataset key {key!r} must be a DatasetKey.")
        if not _VALID_KEY.fullmatch(key.key) or not key.key.strip("."):
            raise ValueError(
                f"Dataset key {key.key!r} does not match allowed pattern: {_VALID_KEY.pattern!r}"
            )


def make_cache_entry_key(cache_key: str | bytes) -> bytes:
    key = cache_key.encode() if isinstance(cache_key, str) else cache_key
    return b"tft_compat-%d-%s" % (cache_records.FORMAT_VERSION, key)


class DatasetCacheMetadata(NamedTuple):
    """`dataset_size` is in bytes, as Arrow holds the data."""

    dataset_size: int

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def decode(cls, value: bytes) -> "DatasetCacheMetadata":
        return cls(int(json.loads(value)["dataset_size"]))


class Entries(Mapping[bytes, Any]):
    """All entries of one dataset, as pairs of key and record in one PCollection or list.

    Indexing picks out one entry. The library itself uses `pairs`, to keep the pipeline small.
    """

    def __init__(self, keys: Iterable[bytes], pairs: Any) -> None:
        self.pairs = pairs
        self._picked: dict[bytes, Any] = dict.fromkeys(keys)

    def __getitem__(self, key: bytes) -> Any:
        if isinstance(self.pairs, list) and key in self._picked:
            return [record for other, record in self.pairs if other == key]
        if self._picked[key] is None:
            pick = beam.FlatMapTuple(lambda other, record: [record] * (other == key))
            self._picked[key] = self.pairs | f"CacheEntry[{id(self)}/{key.decode()}]" >> pick
        return self._picked[key]

    def __contains__(self, key: object) -> bool:
        return key in self._picked

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._picked)

    def __len__(self) -> int:
        return len(self._picked)

    def map_data(self, convert: Callable[[Any], Any]) -> "Entries":
        pairs = convert(self.pairs)
        return self if pairs is self.pairs else Entries(self, pairs)


class DatasetCache(NamedTuple):
    """One dataset's entries by key, and its DatasetCacheMetadata (or a PCollection, or None)."""

    cache_dict: Mapping[bytes, Any]
    metadata: Any

    def get(self, key: bytes) -> Any:
        return self.cache_dict.get(key)

    def keys(self) -> Any:
        return self.cache_dict.keys()

    def values(self) -> Any:
        return self.cache_dict.values()

    def items(self) -> Any:
        return self.cache_dict.items()

    def map_data(self, convert: Callable[[Any], Any]) -> "DatasetCache":
        return DatasetCache(map_data(self.cache_dict, convert), map_data(self.metadata, convert))


BeamAnalysisCache = Mapping[DatasetKey, DatasetCache]


def entries_of(cache: Any) -> Mapping[bytes, Any]:
    """Returns the entries of a DatasetCache, of a plain dict, or of None."""
    entries: Mapping[bytes, Any] = cache.cache_dict if isinstance(cache, DatasetCache) else cache
    return entries or {}


def pairs_of(entries: Mapping[bytes, Any], pipeline: beam.Pipeline, label: str) -> beam.PCollection:
    """Returns one PCollection of the key and each record of every entry."""
    if isinstance(entries, Entries):
        return entries.pairs
    keyed = [
        records | f"{label}/Key{i}" >> beam.Map(lambda record, key=key: (key, record))
        for i, (key, records) in enumerate(entries.items())
    ]
    return keyed | f"{label}/Flatten" >> beam.Flatten(pipeline=pipeline)


def without_damage(cache: Any) -> Any:
    """Drops the damaged entries of a cache that is held in lists, so that they are recomputed."""
    entries = entries_of(cache)
    if isinstance(entries, Entries) and not isinstance(entries.pairs, list):
        return cache
    intact = {
        key: records
        for key, records in entries.items()
        if not isinstance(records, list) or all(map(cache_records.is_intact, records))
    }
    return cache if len(intact) == len(entries) else intact
