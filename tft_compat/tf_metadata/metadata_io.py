"""Reads and writes a metadata directory."""

import os
import uuid
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from tft_compat.tf_metadata import json_schema, schema_utils
from tft_compat.tf_metadata.dataset_metadata import DatasetMetadata

SCHEMA_FILE = "schema.pbtxt"
_JSON_SCHEMA_FILE = "v1-json/schema.json"


def read_metadata(path: str | os.PathLike[str]) -> DatasetMetadata:
    """Reads the metadata that any release of tf.Transform, or this library, wrote to `path`."""
    parsers = {SCHEMA_FILE: _parse_text_schema, _JSON_SCHEMA_FILE: json_schema.parse_json_schema}
    for name, parse in parsers.items():
        file_name = os.path.join(path, name)
        if tf.io.gfile.exists(file_name):
            with tf.io.gfile.GFile(file_name, "rb") as file:
                text = file.read()
            try:
                return DatasetMetadata(parse(text))
            except (
                text_format.ParseError,
                AttributeError,
                KeyError,
                RecursionError,
                TypeError,
                ValueError,
            ) as error:
                raise ValueError(f"{file_name} is not a valid schema: {error!r}") from error
    raise FileNotFoundError(
        f"Schema file {os.path.join(path, SCHEMA_FILE)} does not exist, nor does the older "
        f"{_JSON_SCHEMA_FILE} beside it"
    )


def write_metadata(metadata: Any, path: str | os.PathLike[str]) -> None:
    """Writes `path`/schema.pbtxt. Readers see the previous file or the new one, never a part."""
    text = text_format.MessageToString(schema_utils.as_schema_proto(metadata))
    tf.io.gfile.makedirs(os.fspath(path))
    file_name = os.path.join(path, SCHEMA_FILE)
    partial_name = f"{file_name}.{uuid.uuid4().hex}.tmp"
    try:
        with tf.io.gfile.GFile(partial_name, "wb") as file:
            file.write(text.encode())
        tf.io.gfile.rename(partial_name, file_name, overwrite=True)
    finally:
        if tf.io.gfile.exists(partial_name):
            tf.io.gfile.remove(partial_name)


def _parse_text_schema(text: bytes) -> schema_pb2.Schema:
    # Other tools annotate schemas with messages that may not be installed here.
    return text_format.Parse(text, schema_pb2.Schema(), allow_unknown_extension=True)
