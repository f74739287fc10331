"""Tables from keys to their positions in a list or a vocabulary file."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tft_compat.core import recording

_WHOLE_LINE, _LINE_NUMBER = -2, -1
Fill = Callable[[tf.Tensor, tf.Tensor], Any]


def as_key_type(keys: Any) -> tf.Tensor:
    """Returns string or int64 keys."""
    if keys.dtype == tf.string or keys.dtype == tf.int64:
        return keys
    if not keys.dtype.is_integer:
        raise TypeError(f"Expected keys of strings or integers. Got: {keys.dtype!r}")
    return tf.cast(keys, tf.int64)


def _from_keys(handle: tf.Tensor, keys: tf.Tensor) -> tf.Operation:
    positions = tf.range(tf.size(keys, tf.int64))
    return tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=positions)


def _from_lines(handle: tf.Tensor, path: tf.Tensor) -> tf.Operation:
    return tf.raw_ops.InitializeTableFromTextFileV2(
        table_handle=handle, filename=path, key_index=_WHOLE_LINE, value_index=_LINE_NUMBER
    )


def _from_entries(
    dtype: tf.DType, file_format: str, has_scores: bool, handle: tf.Tensor, path: tf.Tensor
) -> tf.Operation:
    if file_format == "text":
        entries = tf.compat.v1.string_split([tf.io.read_file(path)], "\n").values
    else:
        # TensorFlow 2.15 refuses the default buffer size that later releases store.
        records = tf.data.TFRecordDataset(path, "GZIP", buffer_size=1 << 18)
        entries = records.batch(2**31 - 1).get_single_element()
    if has_scores:
        pieces = tf.strings.split(entries, " ", maxsplit=1)
        entries = tf.gather(pieces.values, pieces.row_limits() - 1)
    return _from_keys(
        handle, entries if dtype == tf.string else tf.strings.to_number(entries, dtype)
    )


def file_table(path: tf.Tensor, dtype: tf.DType, file_format: str, has_scores: bool) -> tf.Tensor:
    """Returns the handle of a table from each token of a vocabulary file to its id."""
    fill: Fill = _from_lines
    if file_format != "text" or has_scores:
        fill = functools.partial(_from_entries, dtype, file_format, has_scores)
    return recording.current().tracer.table(dtype, path, fill)


def find(handle: tf.Tensor, keys: tf.Tensor, default: Any = -1) -> tf.Tensor:
    default_value = tf.convert_to_tensor(default, tf.int64)
    ids = tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=keys, default_value=default_value)
    ids.set_shape(keys.shape)
    return ids


def index_in(known: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Returns the position of each key among the `known` ones, or -1."""
    dtype = keys.dtype

    def fill(handle: tf.Tensor, source: tf.Tensor) -> tf.Operation:
        # A table cannot be filled with nothing, so it always gets an entry that changes no answer.
        blank = tf.zeros([1 - tf.minimum(tf.size(source), 1)], dtype)
        positions = tf.range(tf.size(source, tf.int64))
        return tf.raw_ops.LookupTableImportV2(
            table_handle=handle,
            keys=tf.concat([source, blank], 0),
            values=tf.concat([positions, -tf.ones_like(blank, tf.int64)], 0),
        )

    return find(recording.current().tracer.table(dtype, known, fill), keys)
