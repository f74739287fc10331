import collections
import datetime
import re
import sys
import types

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pipelines import FLOAT, TEXT, rows_of, run

import tft_compat as tft
import tft_compat.beam as tft_beam
from tft_compat.beam import analyzer_cache
from tft_compat.beam.analyzer_cache import DatasetKey

SPEC = {"x": FLOAT, "s": TEXT}
METADATA = tft.DatasetMetadata.from_feature_spec(SPEC)
PROBE = {"x": [0.0, 2.5, 40.0], "s": ["t0", "t3", "new"]}


def day(number):
    return rows_of(x=[number, number + 0.5], s=[f"t{number % 5}", f"t{number % 3}"])


class Total(beam.PTransform):
    def expand(self, values):
        return values | beam.Map(np.sum) | beam.CombineGlobally(sum)


class AsArray(beam.PTransform):
    def expand(self, totals):
        return totals | beam.Map(np.float32)


def full_fn(f, top_k=None):
    coder = tft.experimental.SimpleJsonPTransformAnalyzerCacheCoder()
    custom = tft.experimental.CacheablePTransformAnalyzer(Total(), Total(), AsArray(), coder)
    (total,) = tft.experimental.ptransform_analyzer([f["x"]], custom, [tf.float32], [[]])
    return {
        "z": tft.scale_to_z_score(f["x"]) + tft.mean(f["x"]) + total,
        "b": tft.bucketize(f["x"], 4),
        "k": tft.scale_to_0_1_per_key(f["x"], f["s"]),
        "s": tft.compute_and_apply_vocabulary(f["s"], top_k=top_k),
    }


def simple_fn(f):
    return {"z": tft.scale_to_z_score(f["x"]), "s": tft.compute_and_apply_vocabulary(f["s"])}


def analyze(folder, fn, days, v1=False, **io):
    """Returns the outputs on PROBE, and how many rows were read. `days` maps names to rows."""
    pipeline = beam.Pipeline(runner="FnApiRunner")
    data = {
        DatasetKey(k): None if rows is None else pipeline | k >> beam.Create(rows, reshuffle=False)
        for k, rows in days.items()
    }
    with tft_beam.Context(folder / "tmp", force_tf_compat_v1=v1):
        cache = pipeline | analyzer_cache.ReadAnalysisCacheFromFS(
            folder / "cache", data, source=io.get("source")
        )
        transform_fn, cache = (data, cache, METADATA) | tft_beam.AnalyzeDatasetWithCache(fn)
    _ = cache | analyzer_cache.WriteAnalysisCacheToFS(
        pipeline, folder / "cache", sink=io.get("sink")
    )
    _ = transform_fn | tft_beam.WriteTransformFn(folder / "out")
    query = beam.metrics.MetricsFilter().with_name("analysis_input_rows")
    read = sum(c.committed for c in pipeline.run().metrics().query(query)["counters"])
    served = tft.TFTransformOutput(folder / "out").transform_raw_features(PROBE)
    return {name: x.numpy().tolist() for name, x in served.items()}, read


def uncached(fn, days):
    return run(
        fn, SPEC, [row for rows in days.values() for row in rows], test_rows=rows_of(**PROBE)
    )


def test_adding_a_day_to_thirty_reads_one(tmp_path):
    days = {f"day{i}": day(i) for i in range(30)}
    assert analyze(tmp_path, simple_fn, days)[1] == 60
    days["day30"] = day(30)
    assert analyze(tmp_path, simple_fn, days) == (uncached(simple_fn, days), 2)


def test_cached_days_need_no_data(tmp_path, v1):
    days = {"a": day(1), "b": day(7), "empty": []}
    assert analyze(tmp_path, full_fn, days, v1) == (uncached(full_fn, days), 4)

    def changed(f):
        return full_fn(f, top_k=1)

    assert analyze(tmp_path, changed, dict.fromkeys(days), v1) == (uncached(changed, days), 0)


def test_later_phases_read_everything(tmp_path, v1):
    def fn(f):
        return {"x": tft.scale_to_0_1(f["x"] - tft.mean(f["x"]))}

    days = {"a": day(1), "b": day(4)}
    analyze(tmp_path, fn, days, v1)
    assert analyze(tmp_path, fn, days, v1) == (uncached(fn, days), 4)
    with pytest.raises(ValueError, match=r"'a'.*cannot be cached"):
        analyze(tmp_path, fn, days | {"a": None}, v1)


def cache_keys(tmp_path, v1, compute):
    def fn(f):
        return {"x": f["x"] - tft.mean(compute(f))}

    with tft_beam.Context(tmp_path, force_tf_compat_v1=v1):
        _, cache = ({DatasetKey("a"): day(1)}, None, METADATA) | tft_beam.AnalyzeDatasetWithCache(
            fn
        )
    (key,) = cache[DatasetKey("a")].keys()
    return key


def test_keys_follow_the_computation(tmp_path, v1):
    def python(function):
        return lambda f: tft.apply_pyfunc(function, tf.float32, True, None, f["x"])

    def listed(value):
        def compute(f):
            with tf.init_scope():
                table = tf.lookup.StaticHashTable(
                    tf.lookup.KeyValueTensorInitializer(["t1"], [value]), 0
                )
            return table.lookup(f["s"])

        return compute

    computations = [
        lambda f: tf.function(lambda x: tf.sin(x))(f["x"]),
        python(lambda x: x + 1),
        listed(1),
        lambda f: tf.map_fn(lambda x: x * 2, f["x"]),
        lambda f: tf.sin(f["x"]),
        lambda f: tf.cos(f["x"]),
        lambda f: f["x"] + 1,
        lambda f: f["x"] - 1,
        lambda f: 1 - f["x"],
        lambda f: f["x"] + 2,
        lambda f: tf.function(lambda x: tf.cos(x))(f["x"]),
        python(lambda x: x - 1),
        listed(2),
        lambda f: tf.map_fn(lambda x: x * 3, f["x"]),
    ]
    keys = [cache_keys(tmp_path, v1, compute) for compute in computations]
    assert len(set(keys)) == len(keys)
    assert [cache_keys(tmp_path, v1, compute) for compute in computations[:4]] == keys[:4]


def using(value):
    def function(x):
        return x + len(repr(value))

    return lambda f: tft.apply_pyfunc(function, tf.float32, True, None, f["x"])


@pytest.mark.parametrize(
    "make",
    [
        lambda n: re.compile("a" * n),
        lambda n: datetime.date(2020, 1, n),
        lambda n: collections.deque([n]),
        lambda n: pd.DataFrame({"a": [n]}),
        lambda n: {"pipeline": n},
        lambda n: ("a" * n).join,
        lambda n: [[1], 2] if n == 1 else [[1, 2]],
        lambda n: [np.sin, np.cos, np.sin if n == 1 else np.cos],
    ],
)
def test_keys_follow_what_a_python_function_holds(tmp_path, make):
    first, again, other = (cache_keys(tmp_path, True, using(make(n))) for n in (1, 1, 2))
    assert first == again != other


def test_keys_follow_the_users_own_modules(tmp_path, monkeypatch):
    def key(**values):
        module = types.ModuleType("cleaning")
        vars(module).update(values, __file__=str(tmp_path / "cleaning.py"))
        monkeypatch.setitem(sys.modules, "cleaning", module)

        def compute(f):
            return tft.apply_pyfunc(lambda x: x + module.STEP, tf.float32, True, None, f["x"])

        return cache_keys(tmp_path, True, compute)

    assert key(STEP=1) == key(STEP=1, UNUSED=5) != key(STEP=2)


def test_a_function_that_the_graph_does_not_hold_is_never_reused(tmp_path, v1):
    def compute(f):
        return tf.numpy_function(np.sin, [f["x"]], tf.float32)

    assert cache_keys(tmp_path, v1, compute) != cache_keys(tmp_path, v1, compute)


@pytest.mark.parametrize("own_table", [False, True])
def test_keys_follow_the_contents_of_assets(tmp_path, v1, own_table):
    def key(name, text):
        path = str(tmp_path / name)
        (tmp_path / name).write_text(text)

        def compute(f):
            if not own_table:
                return tft.apply_vocabulary(f["s"], path)
            initializer = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
            return tf.lookup.StaticHashTable(initializer, -1).lookup(f["s"])

        return cache_keys(tmp_path, v1, compute)

    assert key("one", "t1\nt2\n") == key("moved", "t1\nt2\n") != key("moved", "t2\nt1\n")


@pytest.mark.parametrize("pattern", ["*.entry", "manifest.json"])
def test_damage_is_recomputed_or_reported(tmp_path, pattern):
    days = {"a": day(1), "b": day(2)}
    expected, _ = analyze(tmp_path, simple_fn, days)
    path = next((tmp_path / "cache/a").glob(pattern))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"'a'.*damaged"):
        analyze(tmp_path, simple_fn, dict.fromkeys(days))
    assert analyze(tmp_path, simple_fn, days) == (expected, 2)
    assert analyze(tmp_path, simple_fn, dict.fromkeys(days)) == (expected, 0)


def test_a_cache_in_lists(tmp_path):
    key = DatasetKey("a")

    def analyzed(rows, cache):
        with tft_beam.Context(tmp_path):
            return (({key: rows}, cache, METADATA) | tft_beam.AnalyzeDatasetWithCache(simple_fn))[1]

    cache = analyzed(day(1), None)
    assert cache[key].metadata[0].dataset_size > 0
    assert analyzed(None, cache) == {}
    entries = dict(cache[key].items())
    foreign = next(iter(entries))
    entries[foreign] = [b"\x80\x04 a pickle from elsewhere"]
    assert list(analyzed(day(1), {key: entries})[key].keys()) == [foreign]


def test_own_sink_and_source(tmp_path):
    io = {"sink": beam.io.WriteToTFRecord, "source": beam.io.ReadFromTFRecord}
    expected, _ = analyze(tmp_path, simple_fn, {"a": day(1)}, **io)
    assert analyze(tmp_path, simple_fn, {"a": None}, **io) == (expected, 0)


def test_dataset_keys_stay_in_their_folder():
    assert DatasetKey("2027/01/*").key == "2027-01-STAR"
    with pytest.raises(ValueError, match="allowed pattern"):
        analyzer_cache.validate_dataset_keys([DatasetKey("..")])
