"""Instance dicts to and from tf.Examples."""

import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from google.protobuf import message

from tft_compat.coders.columns import INT64_MAX, INT64_MIN, Column, Kind
from tft_compat.coders.errors import DecodeError, EncodeError
from tft_compat.coders.example_wire import entry_header, field_header, list_entry_header, varint
from tft_compat.coders.row_coder import RowCoder

__all__ = ["DecodeError", "EncodeError", "ExampleProtoCoder"]

_LIST_FIELDS = {Kind.BYTES: "bytes_list", Kind.FLOAT: "float_list", Kind.INT: "int64_list"}
_LIST_TYPES = {
    Kind.BYTES: tf.train.BytesList,
    Kind.FLOAT: tf.train.FloatList,
    Kind.INT: tf.train.Int64List,
}
_REMEMBERED_INTS = 1024  # For each column. Ids are commonest first, so the low ones matter.
_FLOAT32_MAX = 3.4028234663852886e38

Encoder = Callable[[Any], bytes]


class ExampleProtoCoder(RowCoder):
    """Encodes and decodes tf.Examples. Equal instances give equal bytes.

    Args:
        schema: The schema of the instance dicts.
        serialized: Whether Examples are bytes, or `tf.train.Example` messages.
    """

    def __init__(self, schema: Any, serialized: bool = True) -> None:
        super().__init__(schema)
        self._serialized = serialized
        self._composite_columns = {
            column.key: column for feature in self._layout.composites for column in feature.columns
        }
        self._encoders: list[tuple[str, Encoder]] = [
            (key, bytes if key in self._composite_columns else _encoder(column))
            for key, column in self._layout.columns.items()
        ]

    def __getstate__(self) -> tuple[Any, bool]:
        return self._layout.schema, self._serialized

    def __setstate__(self, state: tuple[Any, bool]) -> None:
        ExampleProtoCoder.__init__(self, *state)

    def encode(self, instance: Mapping[str, Any]) -> Any:
        """Returns the Example of an instance dict. Keys that the schema lacks are ignored."""
        if self._layout.composites:
            instance = self._with_composite_entries(self._layout.by_key(instance))
        try:
            features = b"".join([encode(instance[key]) for key, encode in self._encoders])
        except KeyError:
            columns = self._layout.columns
            features = b"".join(
                encode(instance[key]) if key in instance else _absent_entry(columns[key])
                for key, encode in self._encoders
            )
        example = field_header(len(features)) + features
        return example if self._serialized else tf.train.Example.FromString(example)

    def decode(self, example_proto: Any) -> dict[str, Any]:
        """Returns the instance dict of an Example, serialized or not.

        Dense features are scalars or NumPy arrays, and the others are lists.
        """
        if not isinstance(example_proto, tf.train.Example):
            try:
                example_proto = tf.train.Example.FromString(example_proto)
            except (message.DecodeError, UnicodeError) as error:
                raise DecodeError(f"The record is not a serialized tf.Example: {error}") from None
        features = example_proto.features.feature
        instance = self._instance(functools.partial(_read, features))
        for key, cell in instance.items():
            # A feature of no kind is how None was encoded.
            is_empty = type(cell) is list and not cell
            if is_empty and key in features and features[key].WhichOneof("kind") is None:
                instance[key] = None
        return instance

    def _with_composite_entries(self, instance: Mapping[str, Any]) -> dict[str, Any]:
        """Encodes the columns of sparse and ragged features, which are checked together."""
        result, row = dict(instance), {}
        for key, column in self._composite_columns.items():
            row[key] = column.flatten(instance.get(key))
            is_none = instance.get(key, ()) is None
            result[key] = _any_entry(column, None) if is_none else _entry(column, row[key])
        self._layout.check_row(row)
        return result


def _read(features: Any, column: Column) -> list[Any] | None:
    feature = features.get(column.key)
    field = None if feature is None else feature.WhichOneof("kind")
    if field is None:
        return None
    if field != _LIST_FIELDS[column.kind]:
        raise DecodeError(f"{column.label} expects {_LIST_FIELDS[column.kind]}, got {field}")
    return getattr(feature, field).value[:] or None


def _absent_entry(column: Column) -> bytes:
    return _entry(column, column.absent_values())


def _any_entry(column: Column, cell: Any) -> bytes:
    if cell is None and column.shape is None:
        return entry_header(column.key, None, 0)
    return _entry(column, column.flatten(cell))


def _entry(column: Column, values: list[Any]) -> bytes:
    serialized: bytes = _LIST_TYPES[column.kind](value=values).SerializeToString()
    return list_entry_header(column.key, column.kind, len(serialized)) + serialized


def _encoder(column: Column) -> Encoder:
    """Returns the function from a cell to its map entry, with a short cut for plain scalars."""
    any_entry = functools.partial(_any_entry, column)
    if column.shape != ():
        return any_entry
    makers = {Kind.BYTES: _bytes_encoder, Kind.FLOAT: _float_encoder, Kind.INT: _int_encoder}
    return makers[column.kind](column.key, any_entry)


def _bytes_encoder(key: str, any_entry: Encoder) -> Encoder:
    @functools.lru_cache(maxsize=1024)
    def header(length: int) -> bytes:
        field = field_header(length)
        return entry_header(key, Kind.BYTES, len(field) + length) + field

    def encode(cell: Any) -> bytes:
        if type(cell) is str:
            try:
                cell = cell.encode()
            except UnicodeError:
                return any_entry(cell)
        return header(len(cell)) + cell if type(cell) is bytes else any_entry(cell)

    return encode


def _float_encoder(key: str, any_entry: Encoder) -> Encoder:
    header = entry_header(key, Kind.FLOAT, 4)
    pack = struct.Struct("<f").pack

    def encode(cell: Any) -> bytes:
        if type(cell) is float and -_FLOAT32_MAX <= cell <= _FLOAT32_MAX:
            return header + pack(cell)
        return any_entry(cell)

    return encode


def _int_encoder(key: str, any_entry: Encoder) -> Encoder:
    known: dict[int, bytes] = {}
    headers = [entry_header(key, Kind.INT, length) for length in range(11)]

    def encode(cell: Any) -> bytes:
        if type(cell) is not int:
            return any_entry(cell)
        entry = known.get(cell)
        if entry is None:
            if not INT64_MIN <= cell <= INT64_MAX:
                return any_entry(cell)
            digits = varint(cell)
            entry = headers[len(digits)] + digits
            if -1 <= cell < _REMEMBERED_INTS:
                known[cell] = entry
        return entry

    return encode
