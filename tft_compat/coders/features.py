"""A schema's features, each as one or more flat columns."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tft_compat.coders.columns import SEQUENCES, Column, Kind
from tft_compat.coders.errors import EncodeError
from tft_compat.tf_metadata import schema_utils

_KINDS = {tf.string: Kind.BYTES, tf.float32: Kind.FLOAT, tf.int64: Kind.INT}


@dataclasses.dataclass(frozen=True)
class Feature:
    """A tensor and the columns that hold it.

    Attributes:
        name: The tensor's name.
        spec: Its `tf.io` feature spec.
        values: The column of its values.
        indices: A SparseFeature's index columns.
        row_lengths: A RaggedFeature's row-length columns, outermost first.
        inner_size: How many values make one element of a RaggedFeature's last ragged dimension.
    """

    name: str
    spec: Any
    values: Column
    indices: tuple[Column, ...] = ()
    row_lengths: tuple[Column, ...] = ()
    inner_size: int = 1

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.values, *self.indices, *self.row_lengths)

    @property
    def is_composite(self) -> bool:
        return isinstance(self.spec, tf.io.SparseFeature | tf.io.RaggedFeature)

    def check_parts(self, counts: Mapping[str, Any], totals: Mapping[str, Any]) -> None:
        """Checks that the columns agree, in one row or in arrays of rows.

        Args:
            counts: The number of values in each column.
            totals: The sum of each row-length column.
        """
        values = counts[self.values.key]
        for index in self.indices:
            self._check_equal(values, counts[index.key], "values for the indices in", index.key)
        elements = values // self.inner_size
        self._check_equal(
            values, elements * self.inner_size, "values in groups of", self.inner_size
        )
        for lengths in reversed(self.row_lengths):
            self._check_equal(elements, totals[lengths.key], "elements for", lengths.key)
            elements = counts[lengths.key]

    def _check_equal(self, found: Any, expected: Any, what: str, source: object) -> None:
        differs = found != expected
        if differs is not False and np.any(differs):
            row = np.argmax(differs)
            raise EncodeError(
                f'Feature "{self.name}" expects {np.ravel(expected)[row]} {what} {source!r}, '
                f"got {np.ravel(found)[row]}"
            )


class Layout:
    """The features of a schema, by name, and their columns, by key; both are sorted."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema_utils.as_schema_proto(schema)
        feature_spec = schema_utils.schema_as_feature_spec(self.schema).feature_spec
        self.features = [_feature(name, spec) for name, spec in sorted(feature_spec.items())]
        self.composites = [feature for feature in self.features if feature.is_composite]
        by_key = {column.key: column for feature in self.features for column in feature.columns}
        self.columns = dict(sorted(by_key.items()))
        # What a table may call the columns: a sparse or ragged feature may also be one, nested.
        self.names = {*self.columns, *(feature.name for feature in self.composites)}
        self._named_apart = [f for f in self.composites if f.name not in self.columns]

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.schema,)  # RaggedFeature's partitions cannot be pickled.

    def by_key(self, instance: Mapping[str, Any]) -> Mapping[str, Any]:
        """Splits sparse features given as `name: (indices, values)`, the form before 2019."""
        for feature in self._named_apart:
            pair = instance.get(feature.name)
            if pair is None or feature.values.key in instance:
                continue
            if len(feature.indices) != 1 or not isinstance(pair, SEQUENCES) or len(pair) != 2:
                keys = [column.key for column in feature.columns]
                raise EncodeError(f'Feature "{feature.name}" must be given under the keys {keys}')
            instance = {**instance, feature.indices[0].key: pair[0], feature.values.key: pair[1]}
        return instance

    def check_row(self, row: Mapping[str, list[Any]]) -> None:
        """Checks that the flat values of each sparse or ragged feature agree."""
        for feature in self.composites:
            for lengths in feature.row_lengths:
                check_not_negative(lengths, min(row[lengths.key], default=0))
            feature.check_parts(
                {column.key: len(row[column.key]) for column in feature.columns},
                {column.key: sum(row[column.key]) for column in feature.row_lengths},
            )


def check_not_negative(lengths: Column, smallest: int) -> None:
    if smallest < 0:
        raise EncodeError(f"{lengths.label} expects row lengths of 0 or more, got {smallest}")


def _feature(name: str, spec: Any) -> Feature:
    kind = _KINDS[spec.dtype]
    if isinstance(spec, tf.io.FixedLenFeature):
        default = spec.default_value
        if default is not None:
            default = tuple(default) if isinstance(default, list) else (default,)
            if kind is Kind.BYTES:
                default = tuple(map(tf.compat.as_bytes, default))
        return Feature(name, spec, Column(name, name, kind, tuple(spec.shape), default))
    if isinstance(spec, tf.io.VarLenFeature):
        return Feature(name, spec, Column(name, name, kind))
    values = Column(spec.value_key, name, kind)
    if isinstance(spec, tf.io.SparseFeature):
        indices = tuple(Column(key, name, Kind.INT) for key in spec.index_key)
        return Feature(name, spec, values, indices=indices)
    row_lengths, uniform = [], []
    for partition in spec.partitions:
        if isinstance(partition, tf.io.RaggedFeature.UniformRowLength):
            uniform.append(partition.length)
        elif uniform:
            raise ValueError(
                f'Encountered ragged dimension after uniform in feature "{name}": '
                "only the innermost dimensions can be uniform"
            )
        else:
            row_lengths.append(Column(partition.key, name, Kind.INT))
    inner_size = max(math.prod(uniform), 1)
    return Feature(name, spec, values, row_lengths=tuple(row_lengths), inner_size=inner_size)
