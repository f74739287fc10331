"""The comment that starts each schema.pbtxt of this library, and holds the checksum of the rest.

A schema that is cut between two features still parses. Other readers skip the comment.
"""

import enum
import hashlib


class Origin(enum.Enum):
    """Whether a schema came with a transform_fn, or was written on its own."""

    TRANSFORM_FN = b"# Written by tft_compat with its transform_fn. SHA-256 of the rest: "
    ALONE = b"# Written by tft_compat. SHA-256 of the rest: "


def stamped(text: bytes, origin: Origin) -> bytes:
    return origin.value + _digest(text) + b"\n" + text


def origin_of(contents: bytes) -> Origin | None:
    """Returns None for a schema that another tool, or an earlier release, wrote."""
    return next((origin for origin in Origin if contents.startswith(origin.value)), None)


def verified(contents: bytes, path: str) -> bytes:
    """Returns a schema's text without the comment, having checked it."""
    if not contents:
        raise ValueError(f"{path} is empty. Restore it, or write it again.")
    origin = origin_of(contents)
    if origin is None and not any(other.value.startswith(contents) for other in Origin):
        return contents
    comment, newline, text = contents.partition(b"\n")
    if origin is None or not newline or comment.rstrip() != origin.value + _digest(text):
        raise changed(path)
    return text


def changed(path: str) -> ValueError:
    return ValueError(
        f"{path} was shortened or changed after it was written. Restore it. To change a schema on "
        "purpose, write it with metadata_io.write_metadata."
    )


def _digest(text: bytes) -> bytes:
    # Version control may convert the line ends.
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest().encode()
