"""Numeric analyzers, scalers and buckets, on each kind of feature. Comes in as dicts."""

import tensorflow as tf

from cases import tukey_reference
from cases.case import FLOAT, INT, Case, Departure, per_row

EDGES = [-20.5, 0.5, 4.5, 60.5]
SPEC = {
    "x": FLOAT,
    "n": INT,
    "constant": FLOAT,
    "weight": FLOAT,
    "vector": tf.io.FixedLenFeature([3], tf.float32),
    "matrix": tf.io.FixedLenFeature([2, 2], tf.int64),
    "list": tf.io.VarLenFeature(tf.float32),
    "sparse": tf.io.SparseFeature("at", "values", tf.float32, 4),
    "ragged": tf.io.RaggedFeature(tf.float32, "items", row_splits_dtype=tf.int64),
}


def row(i, x):
    return {
        "x": x,
        "n": i * 7 % 11 - 3,
        "constant": 2.0 + (i >= 100),
        "weight": 1.0 + i % 4,
        "vector": [i % 5 * 1.5, i * i % 13 - 4.0, i % 7 + i % 5 * 0.25],
        "matrix": [[i % 3, i % 8], [-(i % 5), i * i % 17]],
        "list": [(i * 5 + j * 3) % 14 * 0.5 for j in range(i % 4)],
        "at": [j for j in range(4) if (i + j) % 3],
        "values": [(i + j * j) % 9 - 2.5 for j in range(4) if (i + j) % 3],
        "items": [(i * 3 + j) % 10 * 1.25 for j in range(i % 3)],
    }


def preprocess(tft, inputs):
    x, n, vector = inputs["x"], inputs["n"], inputs["vector"]
    results, outputs = {}, {}
    for statistic in ("min", "max", "sum", "size", "mean", "var"):
        analyzer = getattr(tft, statistic)
        for name in ("x", "n", "list", "ragged"):
            results[f"{statistic} {name}"] = analyzer(inputs[name])
        # tf.Transform does not know the shape of every elementwise result.
        for name, shape in (("matrix", [2, 2]), ("sparse", [4])):
            result = analyzer(inputs[name], False)
            results[f"{statistic} {name} elementwise"] = tf.ensure_shape(result, shape)
    results["tukey_location"] = tft.tukey_location(x)
    results["tukey_scale"] = tft.tukey_scale(x)
    results["tukey_h left"], results["tukey_h right"] = tft.tukey_h_params(x)
    results["quantiles"] = tft.quantiles(x, 4, 0.001)
    results["quantiles weighted"] = tft.quantiles(x, 3, 0.001, weights=inputs["weight"])
    results["quantiles elementwise"] = tft.quantiles(vector, 3, 0.001, reduce_instance_dims=False)
    results["histogram counts"], results["histogram edges"] = tft.histogram(x, EDGES)
    results["covariance"] = tft.covariance(vector, tf.float64)
    results["pca"] = tft.pca(vector, 3, tf.float64)
    for name in ("x", "n", "constant", "list", "ragged"):
        outputs[f"z_score {name}"] = tft.scale_to_z_score(inputs[name])
        outputs[f"0_1 {name}"] = tft.scale_to_0_1(inputs[name])
    return {
        **per_row(results, x),
        **outputs,
        "z_score vector elementwise": tft.scale_to_z_score(vector, elementwise=True),
        "z_score sparse elementwise": tft.scale_to_z_score(inputs["sparse"], elementwise=True),
        "min_max x": tft.scale_by_min_max(x, -1.0, 3.0),
        "min_max matrix elementwise": tft.scale_by_min_max(inputs["matrix"], elementwise=True),
        "gaussian x": tft.scale_to_gaussian(x),
        "gaussian vector elementwise": tft.scale_to_gaussian(vector, elementwise=True),
        "bucketize x": tft.bucketize(x, 4),
        "bucketize n": tft.bucketize(n, 3),
        "bucketize list": tft.bucketize(inputs["list"], 3),
        "bucketize weighted": tft.bucketize(x, 3, weights=inputs["weight"]),
        "bucketize elementwise": tft.bucketize(vector, 3, elementwise=True),
        "apply_buckets": tft.apply_buckets(x, [[0.0, 2.0, 4.0]]),
        "interpolation": tft.apply_buckets_with_interpolation(x, [[0.0, 2.0, 8.0]]),
        "density": tft.estimated_probability_density(x, EDGES),
    }


# Heavy tails on both sides, and repeated values. The unseen ones lie on boundaries and outside.
X = [-19, -6, -2, -1, 0, 0, 0.75, 1, 1, 1.5, 2, 2, 2, 2.25, 3, 3, 3.5, 4, 5, 7, 12, 25, 58]
UNSEEN_X = [2.0, 0.0, 4.0, -40.0, 99.5]
FIT = tukey_reference.fit(X)
ROUGH = "Its search for the tail weights stops early, which shows in the fifth digit."
CASE = Case(
    preprocess,
    SPEC,
    [row(i, float(X[i * 5 % len(X)])) for i in range(len(X))],
    [row(100 + i, x) for i, x in enumerate(UNSEEN_X)],
    departures=(
        Departure("results", "histogram edges", "It lowers every edge by 0.0001.", [[EDGES]] * 5),
        Departure("results", "tukey_location", ROUGH, [FIT.location] * 5),
        Departure("results", "gaussian x", ROUGH, list(map(FIT.to_gaussian, UNSEEN_X))),
    ),
)
