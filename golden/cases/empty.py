"""What each analyzer gives for a dataset with no rows."""

import tensorflow as tf

from cases.case import FLOAT, INT, TEXT, Case, per_row, rows_of

SPEC = {"x": FLOAT, "n": INT, "word": TEXT, "pair": tf.io.FixedLenFeature([2], tf.float32)}


def preprocess(tft, inputs):
    x, n, word = inputs["x"], inputs["n"], inputs["word"]
    results = {
        f"{statistic} {name}": getattr(tft, statistic)(inputs[name])
        for statistic in ("min", "max", "sum", "size", "mean", "var")
        for name in ("x", "n")
    }
    results["tukey_location"] = tft.tukey_location(x)
    results["tukey_scale"] = tft.tukey_scale(x)
    results["quantiles"] = tft.quantiles(x, 3, 0.01)
    results["covariance"] = tft.covariance(inputs["pair"], tf.float32)
    return {
        **per_row(results, x),
        "z_score": tft.scale_to_z_score(x),
        "0_1": tft.scale_to_0_1(x),
        "gaussian": tft.scale_to_gaussian(x),
        "bucketize": tft.bucketize(x, 3),
        "word id": tft.compute_and_apply_vocabulary(word, vocab_filename="words"),
        "n id": tft.compute_and_apply_vocabulary(n, vocab_filename="integers", num_oov_buckets=2),
    }


CASE = Case(
    preprocess, SPEC, [], rows_of(x=[-1.5, 2.0], n=[-1, 4], word=["a", ""], pair=[[1.0, 2.0]] * 2)
)
