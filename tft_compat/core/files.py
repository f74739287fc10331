"""Whole files and folders, on any file system that TensorFlow reads."""

import gzip
import hashlib
import json
import os
import re
import uuid
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

gfile = tf.io.gfile
Path = str | os.PathLike[str]
Patterns = Path | Sequence[Path]
# What the gzip module raises for a stream that was cut or changed.
GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)
_PARTIAL = re.compile(r"(.+)\.[0-9a-f]{32}\.tmp")


def read(path: str) -> bytes:
    with gfile.GFile(path, "rb") as file:
        contents: bytes = file.read()
    return contents


def write(path: str, contents: bytes) -> None:
    """Replaces a file at once: readers see all of the old one or all of the new."""
    gfile.makedirs(os.path.dirname(path))
    partial = f"{path}.{uuid.uuid4().hex}.tmp"
    try:
        with gfile.GFile(partial, "wb") as file:
            file.write(contents)
        gfile.rename(partial, path, overwrite=True)
    finally:
        remove(partial)


def remove_leftovers(folder: str, is_ours: Callable[[str], object]) -> None:
    """Removes the partial files that a killed `write` left of the names that `is_ours` accepts."""
    for name in listed(folder):
        if (match := _PARTIAL.fullmatch(name)) and is_ours(match[1]):
            remove(os.path.join(folder, name))


def write_json(path: str, value: Any) -> None:
    write(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def remove(path: str) -> None:
    """Removes a file or a folder, if it is there."""
    if gfile.exists(path):
        (gfile.rmtree if gfile.isdir(path) else gfile.remove)(path)


def copy_tree(source: str, target: str) -> None:
    gfile.makedirs(target)
    for name in gfile.listdir(source):
        paths = os.path.join(source, name), os.path.join(target, name)
        (copy_tree if gfile.isdir(paths[0]) else gfile.copy)(*paths)


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with gfile.GFile(path, "rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()


def inside(folder: str, name: str) -> str:
    """Joins a name that came from a file or a user, refusing one that leads out of the folder."""
    if os.path.isabs(name) or "://" in name or ".." in name.replace("\\", "/").split("/"):
        raise ValueError(f"The name {name!r:.200} points outside {folder}.")
    if re.search("[\0\ud800-\udfff]|[^/]{256}", name):
        raise ValueError(f"The name {name!r:.200} in {folder} is damaged: no file can have it.")
    return os.path.join(folder, name)


def new_path(folder: str, filename: str) -> str:
    """Returns a path that no retry of the same step shares."""
    folder = os.path.join(folder, uuid.uuid4().hex)
    gfile.makedirs(folder)
    return os.path.join(folder, filename)


def listed(folder: str) -> list[str]:
    """Returns the sorted names in a folder, which need not exist."""
    return sorted(gfile.listdir(folder)) if gfile.exists(folder) else []


def as_list(patterns: Patterns) -> list[str]:
    is_one = isinstance(patterns, str | bytes | os.PathLike)
    return list(map(os.fsdecode, [patterns] if is_one else patterns))  # type: ignore[arg-type]
