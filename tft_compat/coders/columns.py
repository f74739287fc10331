"""A schema as flat columns: the keys of an instance dict, a tf.Example or a CSV file."""

import contextlib
import dataclasses
import enum
import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tft_compat.coders.errors import EncodeError, MissingValueError, ValueTypeError, show
from tft_compat.tf_metadata import schema_utils

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
_SEQUENCES = (list, tuple, range)


class Kind(enum.IntEnum):
    """The three types of value, by their field numbers in `tf.train.Feature`."""

    BYTES = 1
    FLOAT = 2
    INT = 3


ARROW_TYPES = {Kind.BYTES: pa.large_binary(), Kind.FLOAT: pa.float32(), Kind.INT: pa.int64()}
NUMPY_TYPES: dict[Kind, Any] = {Kind.BYTES: object, Kind.FLOAT: np.float32, Kind.INT: np.int64}
EXPECTED = {Kind.BYTES: "text or bytes", Kind.FLOAT: "a number", Kind.INT: "an int64 integer"}
_KINDS = {tf.string: Kind.BYTES, tf.float32: Kind.FLOAT, tf.int64: Kind.INT}


@dataclasses.dataclass(frozen=True)
class Column:
    """One list of values in each row.

    Attributes:
        key: The name under which rows hold it.
        feature: The name of the tensor that it is, or is a part of.
        kind: The type of its values.
        shape: The shape of a dense feature, with -1 for unknown sizes; otherwise None.
        default: The flat values of a dense feature in rows that lack it.
    """

    key: str
    feature: str
    kind: Kind
    shape: tuple[int, ...] | None = None
    default: tuple[Any, ...] | None = None

    @functools.cached_property
    def size(self) -> int | None:
        """How many values each row has, if that is fixed and known."""
        return None if self.shape is None or -1 in self.shape else math.prod(self.shape)

    @functools.cached_property
    def _plain_dtype_kind(self) -> str:
        return {Kind.BYTES: "S", Kind.FLOAT: "f", Kind.INT: "i"}[self.kind]

    @property
    def label(self) -> str:
        part = "" if self.key == self.feature else f' (key "{self.key}")'
        return f'Feature "{self.feature}"{part}'

    def count_problem(self, count: int) -> str:
        return (
            f'FixedLenFeature "{self.key}" got wrong number of values. '
            f"Expected {self.size} but got {count}"
        )

    def absent_values(self) -> list[Any]:
        """The values of a row that has none."""
        if self.shape is None or self.size == 0:
            return []
        if self.default is None:
            raise MissingValueError(
                f"{self.label} has no value. Supply one, give its FixedLenFeature a "
                "default_value, or make it a VarLenFeature."
            )
        return list(self.default)

    def flatten(self, cell: Any) -> list[Any]:
        """Checks one row's entry, and returns its values as Python ints, floats or bytes."""
        if cell is None:
            return self.absent_values()
        if hasattr(cell, "__array__"):
            array = np.asarray(cell)
            fits = array.ndim == 1 if self.shape is None else array.shape == self.shape
            if fits and array.dtype.kind == self._plain_dtype_kind:
                return array.ravel().tolist()  # type: ignore[no-any-return]
            cell = array.tolist()
        if not isinstance(cell, _SEQUENCES):
            if self.shape:
                raise ValueTypeError(
                    f"{self.label} expects a list of shape {list(self.shape)}, got {show(cell)}"
                )
            return [self._checked(cell)]
        if self.shape == ():
            raise ValueTypeError(f"{self.label} expects a scalar, got a list: {show(cell)}")
        values = self._unnest(cell) if self.shape and len(self.shape) > 1 else list(cell)
        if self.size is not None and len(values) != self.size:
            raise EncodeError(self.count_problem(len(values)))
        return self._all_checked(values)

    def to_cell(self, values: list[Any]) -> Any:
        """The inverse of `flatten`: a scalar, an array of the dense shape, or the list."""
        if self.shape is None:
            return values
        if self.size is not None and len(values) != self.size:
            raise EncodeError(self.count_problem(len(values)))
        if not self.shape:
            return values[0]
        return np.array(values, NUMPY_TYPES[self.kind]).reshape(self.shape if self.size else -1)

    def _unnest(self, cell: Any) -> list[Any]:
        array = np.asarray(cell, dtype=object)
        shape = self.shape or ()
        # The right count in another shape of the same rank is most likely a transpose.
        if array.size == self.size and array.ndim == len(shape) and array.shape != shape:
            raise EncodeError(f"{self.label} expects shape {list(shape)}, got {list(array.shape)}")
        return list(array.ravel())

    def _all_checked(self, values: list[Any]) -> list[Any]:
        types = set(map(type, values))
        if self.kind is Kind.INT:
            if types == {int} and min(values) >= INT64_MIN and max(values) <= INT64_MAX:
                return values
        elif types == ({float} if self.kind is Kind.FLOAT else {bytes}):
            return values
        elif types == {str} and self.kind is Kind.BYTES:
            with contextlib.suppress(UnicodeError):
                return list(map(str.encode, values))
        return list(map(self._checked, values))

    def _checked(self, value: Any) -> Any:
        if hasattr(value, "__array__"):
            value = np.asarray(value).tolist()
        try:
            if self.kind is Kind.BYTES:
                if isinstance(value, str):
                    return value.encode()
                if isinstance(value, bytes | bytearray):
                    return bytes(value)
            elif self.kind is Kind.FLOAT:
                if isinstance(value, numbers.Number) and not isinstance(value, complex):
                    return float(value)  # type: ignore[arg-type]
            elif isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
                if not INT64_MIN <= value <= INT64_MAX:
                    raise OverflowError
                return int(value)
        except OverflowError:
            raise EncodeError(f"{self._expectation(value)}, which is out of range") from None
        except UnicodeError:
            raise EncodeError(f"{self._expectation(value)}, which is not valid Unicode") from None
        raise ValueTypeError(self._expectation(value))

    def _expectation(self, value: Any) -> str:
        return f"{self.label} expects {EXPECTED[self.kind]}, got {show(value)}"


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
        self._named_apart = [f for f in self.composites if f.name not in self.columns]

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.schema,)  # RaggedFeature's partitions cannot be pickled.

    def by_key(self, instance: Mapping[str, Any]) -> Mapping[str, Any]:
        """Splits sparse features given as `name: (indices, values)`, the form before 2019."""
        for feature in self._named_apart:
            pair = instance.get(feature.name)
            if pair is None or feature.values.key in instance:
                continue
            if len(feature.indices) != 1 or not isinstance(pair, _SEQUENCES) or len(pair) != 2:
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
