"""The names of files that are being written, and will be renamed once whole."""

import os
import re
import uuid

_PARTIAL = re.compile(r"(.+)\.[0-9a-f]{32}\.tmp")
# A name has at most 255 bytes.
_KEPT_BYTES = 200


def new_name(path: str) -> str:
    folder, name = os.path.split(path)
    kept = os.fsdecode(os.fsencode(name)[:_KEPT_BYTES])
    return os.path.join(folder, f"{kept}.{uuid.uuid4().hex}.tmp")


def final_name(name: str) -> str | None:
    """Returns the name that a partial file was to get, or None for any other file."""
    match = _PARTIAL.fullmatch(name)
    return match[1] if match else None
