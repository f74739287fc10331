"""What each release stores under golden/stored. Never change it: the caches' keys depend on it."""

import tensorflow as tf

from cases.case import FLOAT, INT, TEXT, Case, per_row, rows_of

SPEC = {
    "x": FLOAT,
    "n": INT,
    "city": TEXT,
    "pair": tf.io.FixedLenFeature([2], tf.float32),
    "tags": tf.io.VarLenFeature(tf.string),
}


def preprocess(tft, inputs):
    """One phase, so that a cache can stand in for all of the data."""
    x, city = inputs["x"], inputs["city"]
    results = {
        "sum": tft.sum(inputs["n"]),
        "covariance": tft.covariance(inputs["pair"], tf.float32),
    }
    return {
        **per_row(results, x),
        "z_score": tft.scale_to_z_score(x),
        "0_1": tft.scale_to_0_1(inputs["pair"], elementwise=True),
        "bucket": tft.bucketize(x, 3),
        "z_score per city": tft.scale_to_z_score_per_key(x, city),
        "city id": tft.compute_and_apply_vocabulary(city, vocab_filename="cities"),
        "tag ids": tft.compute_and_apply_vocabulary(
            inputs["tags"], num_oov_buckets=1, vocab_filename="tags", file_format="tfrecord_gzip"
        ),
    }


CASE = Case(
    preprocess,
    SPEC,
    rows_of(
        x=[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 3.0],
        n=[3, -1, 4, 1, 5, 9, 2],
        city=["Oslo", "Lima", "Oslo", "Ōsaka", "Lima", "Oslo", "Ōsaka"],
        pair=[[0.0, 1.0], [1.0, 3.0], [2.0, 2.0], [3.0, 7.0], [4.0, 4.0], [5.0, 9.0], [6.0, 0.0]],
        tags=[["a", "b"], [], ["b"], ["c", "a"], ["b"], [], ["d"]],
    ),
    rows_of(
        x=[3.0, -5.0, 8.0],
        n=[0, 0, 0],
        city=["Lima", "Quito", "Ōsaka"],
        pair=[[3.0, 3.0], [-6.0, 18.0], [0.0, 0.0]],
        tags=[["d", "z", "b"], [], ["c"]],
    ),
)
