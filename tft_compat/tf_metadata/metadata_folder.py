"""A schema and the asset map beside it, which are replaced together."""

import json
import os
from collections.abc import Mapping

from tft_compat.storage import commit, documents, files

SCHEMA_FILE = "schema.pbtxt"
ASSET_MAP = "asset_map"
LABEL = "metadata"
# Release 0.2.0 kept a new map here, with the checksum of its schema, until it had written that.
_WAITING = ".pending_asset_map"
FILES = (SCHEMA_FILE, ASSET_MAP, _WAITING)
_MAP_SHAPE = {str: str}


def read_asset_map(folder: str) -> dict[str, str]:
    return commit.read(folder, LABEL, _asset_map_in)


def _asset_map_in(folder: str) -> dict[str, str]:
    schema, path, waiting = (os.path.join(folder, name) for name in FILES)
    if files.is_file(waiting) and files.is_file(schema):
        document = documents.read(waiting, {"schema_sha256": str, "asset_map": _MAP_SHAPE})
        if document["schema_sha256"] == files.sha256(schema):
            return dict(document["asset_map"])
    return documents.read(path, _MAP_SHAPE) if files.is_file(path) else {}


def contents(schema: bytes, asset_map: Mapping[str, str] | None) -> dict[str, bytes]:
    """Returns the folder's files by name."""
    if not asset_map:
        return {SCHEMA_FILE: schema}
    return {SCHEMA_FILE: schema, ASSET_MAP: json.dumps(dict(asset_map)).encode()}


def write(folder: str, schema: bytes, asset_map: Mapping[str, str] | None) -> None:
    """A bare schema, whose `asset_map` is None, says nothing of the files: their map stays."""
    if asset_map is None:
        asset_map = read_asset_map(folder)
    commit.commit(folder, LABEL, contents(schema, asset_map), replaces=lambda: FILES)
    files.remove_leftovers(folder, FILES.__contains__)
