"""Whole files and folders, on any file system that TensorFlow reads."""

import hashlib
import json
import os
import uuid
from typing import Any

import tensorflow as tf

gfile = tf.io.gfile


def read(path: str) -> bytes:
    with gfile.GFile(path, "rb") as file:
        contents: bytes = file.read()
    return contents


def read_json(path: str) -> Any:
    try:
        return json.loads(read(path))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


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
        raise ValueError(f"The name {name!r} points outside {folder}.")
    return os.path.join(folder, name)
