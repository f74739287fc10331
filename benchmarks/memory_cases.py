"""The jobs that memory.py measures."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
from apache_beam.testing.util import assert_that, equal_to
from bench import Bench, Fn

KB_100 = 100_000
IMAGE = (224, 224, 3)
TEXT, INT = tf.io.FixedLenFeature([], tf.string), tf.io.FixedLenFeature([], tf.int64)
Rows = Callable[[], Iterable[dict[str, Any]]]


def run(bench: Bench, rows: Rows, spec: dict[str, Any], fn: Fn, use: Callable[[Any], None]) -> None:
    """Analyzes the rows, makes them again to transform them, and gives that dataset to `use`."""
    metadata = bench.tft.DatasetMetadata.from_feature_spec(spec)
    with beam.Pipeline(runner="FnApiRunner") as pipeline, bench.context():
        first, second = (
            pipeline | f"Start{i}" >> beam.Impulse() | f"Rows{i}" >> beam.FlatMap(lambda _: rows())
            for i in range(2)
        )
        transform_fn = (first, metadata) | bench.tft_beam.AnalyzeDataset(fn)
        use(((second, metadata), transform_fn) | bench.tft_beam.TransformDataset())


def sums_to(expected: int) -> Callable[[Any], None]:
    """Checks the total of the output `n`."""

    def check(dataset: Any) -> None:
        total = dataset[0] | beam.Map(lambda row: int(row["n"])) | beam.CombineGlobally(sum)
        assert_that(total, equal_to([expected]))

    return check


def with_max(bench: Bench, n: tf.Tensor) -> dict[str, tf.Tensor]:
    """Makes the analysis compute `n` too."""
    n = tf.cast(n, tf.int64)
    return {"n": tf.minimum(n, bench.tft.max(n))}


def read_files(bench: Bench, small: int, large: int, size: int, keep: bool) -> None:
    paths = [str(bench.folder / f"file{i}") for i in range(101)]
    for i, path in enumerate(paths):
        with open(path, "wb") as file:
            file.write(os.urandom(size if i else 1))

    def rows() -> Iterable[dict[str, Any]]:
        return ({"path": paths[0 if i < small else 1 + i % 100]} for i in range(small + large))

    def fn(inputs: dict[str, Any]) -> dict[str, Any]:
        contents = tf.map_fn(tf.io.read_file, inputs["path"])
        return with_max(bench, tf.strings.length(contents)) | ({"bytes": contents} if keep else {})

    run(bench, rows, {"path": TEXT}, fn, sums_to(small + large * size))


def files(bench: Bench) -> None:
    """`map_fn(tf.io.read_file)` over 30,000 paths of files of 100 KB, which are an output."""
    read_files(bench, 0, bench.rows(30_000), KB_100, keep=True)


def growing_files(bench: Bench) -> None:
    """20,000 files of a byte, then 5,000 of 1 MB. Only their lengths come out."""
    read_files(bench, bench.rows(20_000), bench.rows(5_000), 1_000_000, keep=False)


def write_images(bench: Bench) -> None:
    """3,000 outputs of 224x224x3, as dicts, to `WriteExamples`."""
    count = bench.rows(3_000)

    def fn(inputs: dict[str, Any]) -> dict[str, Any]:
        return {"image": tf.cast(inputs["i"], tf.float32)[:, None, None, None] + tf.zeros(IMAGE)}

    def write(dataset: Any) -> None:
        # Compressed, to spare the disk.
        _ = dataset | bench.tft_beam.WriteExamples(bench.out, file_name_suffix=".gz")

    run(bench, lambda: ({"i": i} for i in range(count)), {"i": INT}, fn, write)
    written = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{bench.out}-*"), "GZIP")
    assert sum(1 for _ in written) == count


def growing_dicts(bench: Bench) -> None:
    """300 empty dicts, then 20,000 of 100 KB."""
    small, large = bench.rows(300), bench.rows(20_000)

    def rows() -> Iterable[dict[str, Any]]:
        return ({} if i < small else {"s": b"%10d" % i * 10_000} for i in range(small + large))

    def fn(inputs: dict[str, Any]) -> dict[str, Any]:
        return with_max(bench, tf.strings.length(inputs["s"]))

    run(bench, rows, {"s": tf.io.FixedLenFeature([], tf.string, "")}, fn, sums_to(large * KB_100))


def one_hot_in_cond(bench: Bench) -> None:
    """A one-hot of 20,000 inside `tf.cond`, for 30,000 rows. Only its sum comes out."""
    count = bench.rows(30_000)

    def fn(inputs: dict[str, Any]) -> dict[str, Any]:
        ids = inputs["i"]
        ones = tf.cond(
            tf.size(ids) > 0,
            lambda: tf.reduce_sum(tf.one_hot(ids, 20_000), axis=1),
            lambda: tf.zeros_like(ids, tf.float32),
        )
        return with_max(bench, ones)

    run(bench, lambda: ({"i": i % 20_000} for i in range(count)), {"i": INT}, fn, sums_to(count))


def nested_images(bench: Bench) -> None:
    """1,000 PNGs of 512x512x3, decoded in a nested `tf.function`. Only their means come out."""
    count = bench.rows(1_000)
    png = tf.io.encode_png(np.full((512, 512, 3), 2, np.uint8)).numpy()

    def fn(inputs: dict[str, Any]) -> dict[str, Any]:
        @tf.function
        def brightness(encoded: tf.Tensor) -> tf.Tensor:
            images = tf.map_fn(tf.io.decode_png, encoded, fn_output_signature=tf.uint8)
            return tf.reduce_mean(tf.cast(images, tf.float32), [1, 2, 3])

        return with_max(bench, tf.reshape(brightness(inputs["png"]), [-1]))

    run(bench, lambda: ({"png": png} for _ in range(count)), {"png": TEXT}, fn, sums_to(2 * count))


def wide_matrix(bench: Bench, is_high: Callable[[tf.Tensor], tf.Tensor]) -> None:
    """Analyzes 50,000 rows of 1,000 uniform columns, and checks which side of 0.5 is found high."""
    count, width = bench.rows(50_000), 1000
    metadata = bench.tft.DatasetMetadata.from_feature_spec(
        {"x": tf.io.FixedLenFeature([width], tf.float32)}
    )

    def rows(_: bytes) -> Iterable[dict[str, Any]]:
        rng = np.random.default_rng(0)
        return ({"x": rng.random(width, np.float32)} for _ in range(count))

    def fn(inputs: dict[str, Any]) -> dict[str, Any]:
        return {"n": tf.reduce_sum(tf.cast(is_high(inputs["x"]), tf.int64), axis=1)}

    margin = 3 / count**0.5
    probes = [{"x": np.full(width, 0.5 + side * margin, np.float32)} for side in (-1, 1)]
    with beam.Pipeline(runner="FnApiRunner") as pipeline, bench.context():
        data = pipeline | beam.Impulse() | beam.FlatMap(rows)
        transform_fn = (data, metadata) | bench.tft_beam.AnalyzeDataset(fn)
        dataset = (pipeline | beam.Create(probes), metadata)
        high, _ = (dataset, transform_fn) | bench.tft_beam.TransformDataset()
        assert_that(high | beam.Map(lambda row: row["n"]), equal_to([0, width]))


def wide_quantiles(bench: Bench) -> None:
    """Elementwise quantiles of 1,000 columns."""
    wide_matrix(bench, lambda x: bench.tft.bucketize(x, 10, elementwise=True) >= 5)


def wide_gaussian(bench: Bench) -> None:
    """Elementwise L-moments of 1,000 columns."""
    wide_matrix(bench, lambda x: bench.tft.scale_to_gaussian(x, elementwise=True) > 0)


CASES: dict[str, Callable[[Bench], None]] = {
    "files": files,
    "write-images": write_images,
    "growing-dicts": growing_dicts,
    "one-hot-in-cond": one_hot_in_cond,
    "nested-images": nested_images,
    "wide-quantiles": wide_quantiles,
    "growing-files": growing_files,
    "wide-gaussian": wide_gaussian,
}
