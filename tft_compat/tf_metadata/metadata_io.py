"""Reads and writes a metadata directory."""

import os
from collections.abc import Mapping
from typing import Any

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from tft_compat.storage import commit, files
from tft_compat.tf_metadata import json_schema, metadata_folder, schema_checksums, schema_utils
from tft_compat.tf_metadata.dataset_metadata import DatasetMetadata

SCHEMA_FILE = metadata_folder.SCHEMA_FILE
_JSON_SCHEMA_FILE = "v1-json/schema.json"


def read_metadata(path: str | os.PathLike[str]) -> DatasetMetadata:
    """Reads the metadata that any release of tf.Transform, or this library, wrote.

    Args:
        path: The folder that holds schema.pbtxt.

    >>> write_metadata(DatasetMetadata({}), "raw")
    >>> len(read_metadata("raw").schema.feature)
    0
    """
    return commit.read(os.fsdecode(path), metadata_folder.LABEL, _read)


def _read(path: str) -> DatasetMetadata:
    parsers = {SCHEMA_FILE: _parse_text_schema, _JSON_SCHEMA_FILE: json_schema.parse_json_schema}
    for name, parse in parsers.items():
        file_name = os.path.join(path, name)
        if files.is_file(file_name):
            text = schema_checksums.verified(files.read(file_name), file_name)
            try:
                return DatasetMetadata(parse(text))
            except (
                text_format.ParseError,
                AttributeError,
                KeyError,
                OverflowError,
                RecursionError,
                TypeError,
                ValueError,
            ) as error:
                problem = f"{type(error).__name__}: {error!s:.300}"
                raise ValueError(f"{file_name} is not a valid schema: {problem}") from error
    raise FileNotFoundError(
        f"Schema file {os.path.join(path, SCHEMA_FILE)} does not exist, nor does the older "
        f"{_JSON_SCHEMA_FILE} beside it"
    )


def write_metadata(metadata: Any, path: str | os.PathLike[str]) -> None:
    """Writes schema.pbtxt. Readers see the previous file or the new one, never a part.

    Args:
        metadata: DatasetMetadata, a schema or a feature spec.
        path: The folder, on any store.

    >>> write_metadata(DatasetMetadata({}), "raw")
    >>> os.listdir("raw")
    ['schema.pbtxt']
    """
    write_with_asset_map(metadata, None, os.fsdecode(path))


def write_with_asset_map(metadata: Any, asset_map: Mapping[str, str] | None, folder: str) -> None:
    schema = schema_checksums.stamped(schema_text(metadata), schema_checksums.Origin.ALONE)
    metadata_folder.write(folder, schema, asset_map)


def schema_text(metadata: Any) -> bytes:
    return bytes(text_format.MessageToString(schema_utils.as_schema_proto(metadata)).encode())


def _parse_text_schema(text: bytes) -> schema_pb2.Schema:
    # Other tools annotate schemas with messages that may not be installed here.
    return text_format.Parse(text, schema_pb2.Schema(), allow_unknown_extension=True)
