"""The analyzer cache on disk: for each dataset, a folder with a file for each entry.

A manifest lists the files and their checksums. It is replaced last and at once, so a writer that
is killed leaves the cache as it was.
"""

import hashlib
import logging
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam

from tft_compat.beam import cache_records, cache_types
from tft_compat.beam.cache_types import DatasetCache, DatasetCacheMetadata, DatasetKey, Entries
from tft_compat.beam.embedded import EmbeddableTransform
from tft_compat.core import documents, files

_MANIFEST = "manifest.json"
_MANIFEST_SHAPE = {"entries": {str: (re.compile(r"[0-9a-f]+(\.entry)?"), None)}}
_ENTRY_FILE = re.compile(r"[0-9a-f]{64}\.entry")
_LENGTH_BYTES = 8
_LOGGER = logging.getLogger("tft_compat")


def _read_manifest(folder: str) -> dict[str, Any]:
    """Returns the manifest, or an empty one in place of a missing, damaged or foreign one."""
    path = os.path.join(folder, _MANIFEST)
    if files.gfile.exists(path):
        try:
            return dict(documents.read(path, _MANIFEST_SHAPE, cache_records.FORMAT_VERSION))
        except ValueError as error:
            _LOGGER.warning("Ignoring a dataset's cache: %s", error)
    return {"format_version": cache_records.FORMAT_VERSION, "entries": {}}


def _write_entry(group: tuple[bytes, Iterable[bytes]], folder: str) -> tuple[bytes, str]:
    key, records = group
    contents = b"".join(len(r).to_bytes(_LENGTH_BYTES, "little") + r for r in sorted(records))
    name = f"{hashlib.sha256(contents).hexdigest()}.entry"
    files.write(os.path.join(folder, name), contents)
    return key, name


def _read_entry(entry: tuple[bytes, str]) -> Iterator[tuple[bytes, bytes]]:
    key, path = entry
    contents, start = files.read(path), 0
    while start < len(contents):
        size = int.from_bytes(contents[start : start + _LENGTH_BYTES], "little")
        start += _LENGTH_BYTES + size
        yield key, contents[start - size : start]


def _commit(
    _: bytes, folder: str, names: Mapping[bytes, str | None], metadata: Any, *written: Any
) -> str:
    manifest = _read_manifest(folder)
    # An entry of no data has no file.
    names = {**names, **{x[0]: x[1] for part in written for x in part if isinstance(x, tuple)}}
    manifest["entries"] |= {key.decode(): name for key, name in sorted(names.items())}
    if metadata is not None:
        manifest["dataset_size"] = metadata.dataset_size
    files.write_json(os.path.join(folder, _MANIFEST), manifest)
    for name in set(files.gfile.listdir(folder)) - set(manifest["entries"].values()):
        if _ENTRY_FILE.fullmatch(name):
            files.remove(os.path.join(folder, name))
    files.remove_leftovers(folder, lambda name: name == _MANIFEST or _ENTRY_FILE.fullmatch(name))
    return folder


class WriteAnalysisCacheToFS(EmbeddableTransform):
    """Adds the entries that AnalyzeDatasetWithCache returned to the cache in `cache_base_dir`.

    `sink(path_prefix, file_name_suffix=...)` may build a PTransform that writes an entry's bytes;
    read those back with the matching `source`.
    """

    def __init__(
        self,
        pipeline: beam.Pipeline,
        cache_base_dir: str,
        dataset_keys: Iterable[DatasetKey] | None = None,
        sink: Any = None,
    ) -> None:
        super().__init__()
        self.pipeline = pipeline
        self._folder, self._sink = os.fsdecode(cache_base_dir), sink
        self._keys = None if dataset_keys is None else set(dataset_keys)

    def expand(self, cache: cache_types.BeamAnalysisCache) -> tuple[beam.PCollection, ...]:
        cache_types.validate_dataset_keys(cache)
        if self._keys is not None and (unknown := set(cache) - self._keys):
            raise ValueError(f"The cache has datasets that dataset_keys lacks: {sorted(unknown)}")
        start = self.pipeline | "Once" >> beam.Impulse()
        return tuple(self._write(start, dataset, cache[dataset]) for dataset in sorted(cache))

    def _write(self, start: beam.PCollection, dataset: DatasetKey, cache: Any) -> beam.PCollection:
        folder, entries = os.path.join(self._folder, dataset.key), cache_types.entries_of(cache)
        names: dict[bytes, str | None] = dict.fromkeys(entries)
        if self._sink is None:
            written = [
                cache_types.pairs_of(entries, self.pipeline, dataset.key)
                | f"{dataset.key}/Group" >> beam.GroupByKey().with_input_types(tuple[bytes, bytes])
                | f"{dataset.key}/Write" >> beam.Map(_write_entry, folder)
            ]
        else:
            names = {key: uuid.uuid4().hex for key in entries}
            files.gfile.makedirs(folder)
            written = [
                entries[key]
                | f"{dataset.key}/Write{i}"
                >> self._sink(os.path.join(folder, str(name)), file_name_suffix=".gz")
                for i, (key, name) in enumerate(names.items())
            ]
        metadata = getattr(cache, "metadata", None)
        if isinstance(metadata, beam.PCollection):
            metadata = beam.pvalue.AsSingleton(metadata)
        commit = beam.Map(_commit, folder, names, metadata, *map(beam.pvalue.AsIter, written))
        return start | f"{dataset.key}/Commit" >> commit


class ReadAnalysisCacheFromFS(EmbeddableTransform):
    """Reads the cache of the given datasets. Damaged entries are left out, to be recomputed.

    `source(file_pattern)` builds the PTransform that reads what a `sink` wrote.
    """

    def __init__(
        self,
        cache_base_dir: str,
        dataset_keys: Iterable[DatasetKey],
        cache_entry_keys: Iterable[bytes] | None = None,
        source: Any = None,
    ) -> None:
        super().__init__()
        self._folder, self._source = os.fsdecode(cache_base_dir), source
        self._datasets = list(dataset_keys)
        self._keys = None if cache_entry_keys is None else set(cache_entry_keys)
        cache_types.validate_dataset_keys(self._datasets)

    def expand(self, begin: beam.pvalue.PBegin) -> dict[DatasetKey, DatasetCache]:
        cache = {}
        for dataset in sorted(set(self._datasets)):
            folder = os.path.join(self._folder, dataset.key)
            manifest = _read_manifest(folder)
            paths = {
                key.encode(): name and os.path.join(folder, name)
                for key, name in manifest["entries"].items()
                if self._keys is None or key.encode() in self._keys
            }
            if entries := self._entries(begin.pipeline, paths, dataset.key):
                size = manifest.get("dataset_size")
                cache[dataset] = DatasetCache(
                    entries, DatasetCacheMetadata(size) if isinstance(size, int) else None
                )
        return cache

    def _entries(
        self, pipeline: beam.Pipeline, paths: Mapping[bytes, str | None], label: str
    ) -> Mapping[bytes, beam.PCollection]:
        if self._source is not None:
            return {
                key: pipeline | f"{label}/Read{i}" >> self._source(f"{path}-*-of-*")
                for i, (key, path) in enumerate(paths.items())
                if path and files.gfile.glob(f"{path}-*-of-*")
            }
        # The pipeline's shape depends on which entries are usable, so they are checked now.
        paths = {key: path for key, path in paths.items() if path is None or _is_intact(path)}
        if not paths:
            return {}
        stored = [(key, path) for key, path in paths.items() if path]
        listed = pipeline | f"{label}/List" >> beam.Create(stored, reshuffle=False)
        return Entries(paths, listed | f"{label}/Read" >> beam.FlatMap(_read_entry))


def _is_intact(path: str) -> bool:
    if files.gfile.exists(path) and os.path.basename(path) == f"{files.sha256(path)}.entry":
        return True
    _LOGGER.warning("Ignoring the cache entry %s, which is missing or damaged.", path)
    return False
