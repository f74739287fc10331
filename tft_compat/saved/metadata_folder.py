"""A schema and the asset map beside it, which are replaced together.

The new map first waits in a file that names its schema by checksum. It counts from the moment that
the folder holds that schema, so a writer that is killed leaves the old pair or the new one.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

from tft_compat.core import documents, files
from tft_compat.tf_metadata import metadata_io

ASSET_MAP = "asset_map"
_WAITING = ".pending_asset_map"
FILES = (_WAITING, ASSET_MAP, metadata_io.SCHEMA_FILE)
_MAP_SHAPE = {str: str}


def read_asset_map(folder: str) -> dict[str, str]:
    if (committed := _committed_map(folder)) is not None:
        return committed
    path = os.path.join(folder, ASSET_MAP)
    return documents.read(path, _MAP_SHAPE) if files.gfile.exists(path) else {}


def write(metadata: Any, asset_map: Mapping[str, str] | None, folder: str) -> None:
    """A bare schema, whose `asset_map` is None, says nothing of the files: their map stays."""
    _settle(folder)
    try:
        if asset_map is not None:
            digest = hashlib.sha256(metadata_io.schema_text(metadata)).hexdigest()
            waiting = {"schema_sha256": digest, "asset_map": dict(asset_map)}
            files.write_json(os.path.join(folder, _WAITING), waiting)
        metadata_io.write_metadata(metadata, folder)
    finally:
        _settle(folder)
    files.remove_leftovers(folder, FILES.__contains__)


def _committed_map(folder: str) -> dict[str, str] | None:
    path, schema = (os.path.join(folder, name) for name in (_WAITING, metadata_io.SCHEMA_FILE))
    if not (files.gfile.exists(path) and files.gfile.exists(schema)):
        return None
    waiting = documents.read(path, {"schema_sha256": str, "asset_map": _MAP_SHAPE})
    return waiting["asset_map"] if waiting["schema_sha256"] == files.sha256(schema) else None


def _settle(folder: str) -> None:
    """Moves a committed map into place, or discards one that is not."""
    asset_map, path = _committed_map(folder), os.path.join(folder, ASSET_MAP)
    if asset_map:
        files.write(path, json.dumps(asset_map).encode())
    elif asset_map is not None:
        files.remove(path)
    files.remove(os.path.join(folder, _WAITING))
