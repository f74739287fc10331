"""What a golden case consists of."""

import dataclasses
import pathlib
from collections.abc import Callable

import tensorflow as tf

EXPECTED = pathlib.Path(__file__).parents[1] / "expected"
FLOAT, INT, TEXT = (tf.io.FixedLenFeature([], t) for t in (tf.float32, tf.int64, tf.string))


@dataclasses.dataclass(frozen=True)
class Departure:
    """A place where tf.Transform's recorded value is wrong, and the value worked out without it."""

    section: str
    name: str
    reason: str
    value: object


@dataclasses.dataclass(frozen=True)
class Case:
    """`rows` are analyzed, after coming in by `way_in`. `unseen` rows are transformed."""

    preprocess: Callable
    spec: dict
    rows: list
    unseen: list
    way_in: str = "dicts"
    departures: tuple = ()
    # For what tf.Transform offers only with force_tf_compat_v1.
    recorded_with_v1: bool = False


def rows_of(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def per_row(results, column):
    """Repeats each analyzer's result for each row of a scalar column, in an output's dtype."""
    outputs = {}
    for name, value in results.items():
        if value.dtype != tf.string:
            value = tf.cast(value, tf.float32 if value.dtype.is_floating else tf.int64)
        outputs[name] = tf.repeat(value[None], tf.shape(column)[0], axis=0)
    return outputs
