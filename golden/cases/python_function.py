"""apply_pyfunc, before an analyzer and after one."""

import tensorflow as tf

from cases.case import FLOAT, Case, rows_of


def preprocess(tft, inputs):
    x = inputs["x"]
    cubed = tf.reshape(tft.apply_pyfunc(pow, tf.float32, False, None, x, tf.constant(3.0)), [-1])
    size = tft.apply_pyfunc(abs, tf.float32, False, None, tft.scale_to_z_score(cubed))
    return {"size": tf.reshape(size, [-1])}


CASE = Case(
    preprocess,
    {"x": FLOAT},
    rows_of(x=[1.0, 2.0, 3.0, -1.5]),
    rows_of(x=[0.0, 2.5]),
    recorded_with_v1=True,
)
