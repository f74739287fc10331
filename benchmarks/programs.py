"""Whole user programs. Each makes its input, and returns the job to be timed."""

from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
from bench import CENSUS_TYPES, Bench, Job, census_row
from tfx_bsl.public import tfxio


def tiny(b: Bench) -> Job:
    rows = [{"x": 1, "y": 1, "s": "a"}, {"x": 2, "y": 2, "s": "b"}, {"x": 3, "y": 3, "s": "a"}]

    def job() -> None:
        tft = b.tft

        def fn(f: dict[str, Any]) -> dict[str, Any]:
            ids = tft.compute_and_apply_vocabulary(f["s"])
            return {"x": f["x"] - tft.mean(f["x"]), "y": tft.scale_to_0_1(f["y"]), "s": ids}

        with b.context():
            metadata = b.metadata({"x": tf.float32, "y": tf.float32, "s": tf.string})
            _ = (rows, metadata) | b.tft_beam.AnalyzeAndTransformDataset(fn)

    return job


def census(b: Bench, rows: int = 32_561) -> Job:
    schema = b.metadata(CENSUS_TYPES).schema
    csv = tfxio.CsvTFXIO(
        b.census_file(rows), list(CENSUS_TYPES), telemetry_descriptors=["bench"], schema=schema
    )
    return b.batch_job(csv.BeamSource(), csv.TensorAdapterConfig(), b.census_fn())


def million(b: Bench) -> Job:
    """CSV to TFRecords, with the best reader and writer that each library has."""
    if not hasattr(b.tft_beam, "ReadCsv"):
        return census(b, 1_000_000)
    path = b.census_file(1_000_000)

    def job() -> None:
        read = b.tft_beam.ReadCsv(path, b.metadata(CENSUS_TYPES), column_names=list(CENSUS_TYPES))
        with beam.Pipeline(runner="FnApiRunner") as pipeline, b.context():
            analyze = b.tft_beam.AnalyzeAndTransformDataset(b.census_fn(), True)
            dataset, transform_fn = pipeline | read | analyze
            _ = dataset | b.tft_beam.WriteExamples(f"{b.out}/examples")
            _ = transform_fn | b.tft_beam.WriteTransformFn(b.out)

    return job


def dicts(b: Bench) -> Job:
    path = b.census_file(195_366)

    def job() -> None:
        with beam.Pipeline(runner="FnApiRunner") as pipeline, b.context():
            rows = pipeline | beam.io.ReadFromText(path) | beam.Map(census_row)
            analyze = b.tft_beam.AnalyzeAndTransformDataset(b.census_fn())
            (data, metadata), transform_fn = (rows, b.metadata(CENSUS_TYPES)) | analyze
            examples = data | beam.Map(b.tft.coders.ExampleProtoCoder(metadata.schema).encode)
            _ = examples | beam.io.WriteToTFRecord(f"{b.out}/examples")
            _ = transform_fn | b.tft_beam.WriteTransformFn(b.out)

    return job


def wide(b: Bench) -> Job:
    rows, tft = b.rows(20_000), b.tft
    columns = {f"z{i}": b.floats(rows) for i in range(180)}
    columns |= {f"q{i}": b.floats(rows) for i in range(40)}
    columns |= {f"s{i}": b.tokens(rows, 1000) for i in range(80)}
    mappers = {
        "z": tft.scale_to_z_score,
        "q": lambda x: tft.bucketize(x, 10),
        "s": lambda x: tft.compute_and_apply_vocabulary(x, num_oov_buckets=1),
    }
    return b.parquet_job(columns, lambda f: {k: mappers[k[0]](f[k]) for k in sorted(f)})


def clicks(b: Bench) -> Job:
    rows, tft = b.rows(500_000), b.tft
    columns = {f"n{i}": b.floats(rows) for i in range(13)}
    columns |= {f"c{i}": b.tokens(rows, 10 ** (2 + i % 6)) for i in range(26)}

    def fn(f: dict[str, Any]) -> dict[str, Any]:
        outputs = {}
        for name, x in sorted(f.items()):
            if x.dtype == tf.string:
                outputs[name] = tft.compute_and_apply_vocabulary(
                    x, frequency_threshold=2, num_oov_buckets=1, vocab_filename=name
                )
            else:
                outputs[name] = tft.scale_to_z_score(tf.math.log1p(x))
                outputs[f"{name}_bucket"] = tft.bucketize(x, 20)
        return outputs

    return b.parquet_job(columns, fn)


def text(b: Bench) -> Job:
    words, tft = b.tokens(b.rows(50_000) * 40, 50_000).to_pylist(), b.tft
    documents = [b" ".join(words[i : i + 40]) for i in range(0, len(words), 40)]

    def fn(f: dict[str, Any]) -> dict[str, Any]:
        grams = tft.ngrams(tf.compat.v1.string_split(f["text"]), (1, 2), " ")
        ids = tft.compute_and_apply_vocabulary(grams, top_k=20_000, num_oov_buckets=1)
        return dict(zip(("indices", "weights"), tft.tfidf(ids, 20_001), strict=True))

    return b.parquet_job({"text": pa.array(documents, pa.large_binary())}, fn, 2048)


def per_key(b: Bench) -> Job:
    rows, tft = b.rows(200_000), b.tft

    def fn(f: dict[str, Any]) -> dict[str, Any]:
        return {
            "z": tft.scale_to_z_score_per_key(f["x"], f["key"]),
            "unit": tft.scale_to_0_1_per_key(f["y"], f["key"]),
            "bucket": tft.bucketize_per_key(f["x"], f["key"], 10),
        }

    return b.parquet_job(
        {"x": b.floats(rows), "y": b.floats(rows), "key": b.tokens(rows, 2000)}, fn
    )


def stored_census(b: Bench) -> list[dict[str, Any]]:
    """Writes a transform_fn to `b.out`, and returns the rows that it learned from."""
    rows = list(map(census_row, b.census_lines(3256)))
    with beam.Pipeline(runner="FnApiRunner") as pipeline, b.context():
        dataset = (pipeline | beam.Create(rows), b.metadata(CENSUS_TYPES))
        _ = dataset | b.tft_beam.AnalyzeDataset(b.census_fn()) | b.tft_beam.WriteTransformFn(b.out)
    return rows


def serve(b: Bench) -> Job:
    requests = [{k: tf.constant([v]) for k, v in row.items()} for row in stored_census(b)[:2000]]

    def job() -> None:
        layer = b.tft.TFTransformOutput(b.out).transform_features_layer()
        for request in requests:
            layer(request)

    return job


def huge_vocabulary(b: Bench) -> Job:
    """Ten million tokens, all different."""
    tokens, tft = pa.array(b.rng.permutation(b.rows(10_000_000)) * np.int64(7919)), b.tft
    columns = {"s": tokens.cast(pa.large_string()).cast(pa.large_binary())}
    return b.parquet_job(columns, lambda f: {"s": tft.compute_and_apply_vocabulary(f["s"])}, 65_536)


PROGRAMS = {
    f.__name__.replace("_", "-"): f
    for f in (tiny, census, dicts, wide, clicks, text, per_key, serve, million, huge_vocabulary)
}
