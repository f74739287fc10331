"""The layout of a transform output directory, and how one replaces another as a whole.

A new output is assembled in a pending folder. A marker file then commits it: from that moment
readers take it from there, until it has been moved into place. A writer that was killed leaves
the old output or the new one, and the next writer finishes or discards its work.
"""

import os
from collections.abc import Mapping
from typing import Any

from tft_compat.core import files
from tft_compat.core.files import gfile
from tft_compat.saved import extras, metadata_folder
from tft_compat.tf_metadata import metadata_io

TRANSFORM_FN = "transform_fn"
TRANSFORMED_METADATA = "transformed_metadata"
RAW_METADATA = "metadata"
# Where tf.Transform's early examples had users write the raw schema.
_OLD_RAW_METADATA = "raw_metadata"
_PENDING = ".pending_transform_fn"
_MARKER = "committed"


def locate(root: str, piece: str) -> str:
    """Returns where one of the three folders of the current output is."""
    pending = os.path.join(root, _PENDING)
    if gfile.exists(os.path.join(pending, _MARKER)) and gfile.exists(os.path.join(pending, piece)):
        return os.path.join(pending, piece)
    return os.path.join(root, piece)


def locate_raw_metadata(root: str) -> str:
    current, old = locate(root, RAW_METADATA), os.path.join(root, _OLD_RAW_METADATA)
    is_there = gfile.exists(current) and gfile.listdir(current)
    return old if not is_there and gfile.exists(old) else current


def read_asset_map(root: str) -> dict[str, str]:
    return metadata_folder.read_asset_map(locate(root, TRANSFORMED_METADATA))


def publish(root: str, model_dir: str, metadata: Any, asset_map: Mapping[str, str] | None) -> None:
    """Makes a SavedModel and its output schema the contents of `root`, beside any other files."""
    pending = os.path.join(root, _PENDING)
    targets = (os.path.join(folder, TRANSFORM_FN) for folder in (root, pending))
    if os.path.realpath(model_dir) in map(os.path.realpath, targets):
        raise ValueError(
            f"Cannot write a transform_fn to {root}, the directory that it was read from."
        )
    _settle(root)
    try:
        files.copy_tree(model_dir, os.path.join(pending, TRANSFORM_FN))
        metadata_folder.write(metadata, asset_map, os.path.join(pending, TRANSFORMED_METADATA))
        if _owns_raw_metadata(root):
            raw = os.path.join(model_dir, extras.RAW_METADATA)
            gfile.makedirs(os.path.join(pending, RAW_METADATA))
            if gfile.exists(raw):
                files.copy_tree(raw, os.path.join(pending, RAW_METADATA))
        files.write(os.path.join(pending, _MARKER), b"")
    finally:
        _settle(root)


def _owns_raw_metadata(root: str) -> bool:
    """Whether the raw schema is absent or an earlier transform_fn's, and so not the user's own."""
    public, private = (
        os.path.join(root, folder, metadata_io.SCHEMA_FILE)
        for folder in (RAW_METADATA, os.path.join(TRANSFORM_FN, extras.RAW_METADATA))
    )
    if not gfile.exists(public):
        return True
    return bool(gfile.exists(private) and files.read(public) == files.read(private))


def _settle(root: str) -> None:
    """Moves a committed output into place, or discards one that is not."""
    pending = os.path.join(root, _PENDING)
    marker, model = os.path.join(pending, _MARKER), os.path.join(pending, TRANSFORM_FN)
    if gfile.exists(marker) and gfile.exists(model):
        # The model goes first and comes back last, so that no other reader can load a mix.
        target = os.path.join(root, TRANSFORM_FN)
        if gfile.exists(target):
            files.remove(os.path.join(pending, "replaced"))
            gfile.rename(target, os.path.join(pending, "replaced"))
        for folder in (TRANSFORMED_METADATA, RAW_METADATA):
            if gfile.exists(os.path.join(pending, folder)):
                for name in metadata_folder.FILES:
                    new, old = (os.path.join(base, folder, name) for base in (pending, root))
                    if gfile.exists(new):
                        # A copy, since readers still take it from the pending folder.
                        gfile.copy(new, moving := os.path.join(pending, "moving"), overwrite=True)
                        gfile.makedirs(os.path.dirname(old))
                        gfile.rename(moving, old, overwrite=True)
                    else:
                        files.remove(old)
        gfile.rename(model, target)
    files.remove(marker)
    files.remove(pending)
