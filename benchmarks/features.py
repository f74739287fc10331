"""One feature at a time: each analyzer and mapper, then the other interfaces."""

import functools
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
from bench import CENSUS_TYPES, Bench, Job, census_row
from programs import stored_census

ROWS = 100_000


def _on_rows(x: tf.Tensor, *results: tf.Tensor) -> tf.Tensor:
    return x + sum(tf.reduce_sum(tf.cast(result, tf.float32)) for result in results)


# By name: the columns that a feature reads, and a function of the library and those columns.
OPERATIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "min-max-sum-size": ("x", lambda t, x: _on_rows(x, t.min(x), t.max(x), t.sum(x), t.size(x))),
    "mean-var": ("x", lambda t, x: _on_rows(x, t.mean(x), t.var(x))),
    "elementwise-z": ("matrix", lambda t, m: t.scale_to_z_score(m, True)),
    "elementwise-0-1": ("matrix", lambda t, m: t.scale_to_0_1(m, True)),
    "elementwise-buckets": ("matrix", lambda t, m: t.bucketize(m, 10, elementwise=True)),
    "weighted-buckets": ("x w", lambda t, x, w: t.bucketize(x, 100, weights=w)),
    "interpolation": (
        "x",
        lambda t, x: t.apply_buckets_with_interpolation(x, t.quantiles(x, 20, 0.01)),
    ),
    "gaussian": ("x", lambda t, x: t.scale_to_gaussian(x)),
    "pca": ("matrix", lambda t, m: m @ t.covariance(m, tf.float32) @ t.pca(m, 4, tf.float32)),
    "histogram": ("x", lambda t, x: _on_rows(x, t.histogram(x, 20)[0])),
    "density": ("s", lambda t, s: t.estimated_probability_density(s, categorical=True)),
    "count-per-key": ("x s", lambda t, x, s: _on_rows(x, t.count_per_key(s)[1])),
    "key-file": (
        "x s",
        lambda t, x, s: t.scale_to_z_score_per_key(x, s, key_vocabulary_filename="k"),
    ),
    "integer-vocabulary": ("n", lambda t, n: t.compute_and_apply_vocabulary(n)),
    "weighted-vocabulary": ("s w", lambda t, s, w: t.compute_and_apply_vocabulary(s, weights=w)),
    "mutual-information": (
        "s label",
        lambda t, s, y: t.compute_and_apply_vocabulary(s, labels=y, use_adjusted_mutual_info=True),
    ),
    "coverage": (
        "s",
        lambda t, s: t.compute_and_apply_vocabulary(
            s, top_k=9, coverage_top_k=9, key_fn=lambda k: k[:2]
        ),
    ),
    "gzip-shuffled": (
        "s",
        lambda t, s: t.compute_and_apply_vocabulary(
            s, file_format="tfrecord_gzip", fingerprint_shuffle=True
        ),
    ),
    "approximate": (
        "s",
        lambda t, s: t.experimental.compute_and_apply_approximate_vocabulary(s, top_k=100),
    ),
    "ragged": ("ragged", lambda t, r: t.scale_to_z_score(r)),
    "bag-of-words": ("words", lambda t, w: t.hash_strings(t.bag_of_words(w, (1, 2), " "), 1000)),
    "word-count": ("words", lambda t, w: t.word_count(t.deduplicate_tensor_per_row(w))),
    "idf": ("words", lambda t, w: t.experimental.idf(t.hash_strings(w, 1000), 1000)),
}


def _operation(name: str, b: Bench) -> Job:
    rows, tft = b.rows(ROWS), b.tft
    offsets = np.append(0, np.cumsum(b.rng.integers(0, 10, rows)))
    makers: dict[str, Callable[[], pa.Array]] = {
        "x": lambda: b.floats(rows),
        "w": lambda: b.floats(rows),
        "s": lambda: b.tokens(rows, 20_000),
        "n": lambda: pa.array(b.rng.zipf(1.2, rows) % 20_000),
        "label": lambda: pa.array(b.rng.integers(0, 3, rows)),
        "matrix": lambda: pa.FixedSizeListArray.from_arrays(b.floats(rows * 32), 32),
        "ragged": lambda: pa.LargeListArray.from_arrays(offsets, b.floats(offsets[-1])),
        "words": lambda: pa.LargeListArray.from_arrays(offsets, b.tokens(offsets[-1], 5000)),
    }
    names, operation = OPERATIONS[name][0].split(), OPERATIONS[name][1]
    columns = {name: makers[name]() for name in names}
    return b.parquet_job(columns, lambda f: {"out": operation(tft, *(f[k] for k in names))})


def cache(b: Bench) -> Job:
    """Adds a day to 30 cached ones."""
    rows, caching = list(map(census_row, b.census_lines(3000))), b.tft_beam.analyzer_cache

    def run(cached: int, days: int) -> None:
        keys, folder = [caching.DatasetKey(f"day{i}") for i in range(days)], str(b.folder / "cache")
        with beam.Pipeline(runner="FnApiRunner") as p, b.context():
            new = p | beam.Create(rows)
            data = {key: None if i < cached else new for i, key in enumerate(keys)}
            old = p | caching.ReadAnalysisCacheFromFS(folder, keys) if cached else {}
            analyze = b.tft_beam.AnalyzeDatasetWithCache(b.census_fn())
            types = {name: CENSUS_TYPES[name] for name in ("age", "education", "occupation")}
            _, entries = (data, old, b.metadata(types)) | analyze
            _ = entries | caching.WriteAnalysisCacheToFS(p, folder)

    run(0, 30)
    return lambda: run(30, 31)


def _encode(make: Callable[[Any, Any], Any], b: Bench) -> Job:
    rows = list(map(census_row, b.census_lines(ROWS)))
    return lambda: list(map(make(b.tft.coders, b.metadata(CENSUS_TYPES).schema).encode, rows))


def load(b: Bench) -> Job:
    request = {name: tf.constant([value]) for name, value in stored_census(b)[0].items()}
    return lambda: b.tft.TFTransformOutput(b.out).transform_raw_features(request)


def dataset_map(b: Bench) -> Job:
    rows = stored_census(b)
    batch = {name: tf.constant([rows[i % len(rows)][name] for i in range(256)]) for name in rows[0]}

    def job() -> None:
        layer = b.tft.TFTransformOutput(b.out).transform_features_layer()
        batches = tf.data.Dataset.from_tensors(batch).repeat(b.rows(4000)).map(layer)
        batches.reduce(0, lambda count, _: count + 1)

    return job


def importing(b: Bench) -> Job:
    code = f"import {b.library} as tft, {b.library}.beam; tft.mean"
    return lambda: subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


FEATURES: dict[str, Callable[[Bench], Job]] = {
    **{name: functools.partial(_operation, name) for name in OPERATIONS},
    "cache": cache,
    "csv-coder": functools.partial(_encode, lambda c, s: c.CsvCoder(list(CENSUS_TYPES), s)),
    "example-coder": functools.partial(_encode, lambda c, s: c.ExampleProtoCoder(s)),
    "load": load,
    "dataset-map": dataset_map,
    "import": importing,
}
