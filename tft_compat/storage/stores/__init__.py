"""Picks the store that serves a path. A local path imports neither Beam nor TensorFlow."""

import re

from tft_compat.storage.stores.contract import Store
from tft_compat.storage.stores.local import LocalStore

_SCHEME = re.compile(r"([a-zA-Z][-a-zA-Z0-9+.]*)://")
_LOCAL = LocalStore()


def scheme_of(path: str) -> str:
    """Returns "s3" for `s3://...`, and "file" for a local path."""
    match = _SCHEME.match(path)
    return match[1] if match else "file"


def store_for(path: str) -> Store:
    """Prefers Beam's file systems, since a pipeline's options hold their addresses and keys."""
    scheme = scheme_of(path)
    if scheme == "file":
        return _LOCAL
    try:
        return _beam_store(path, scheme)
    except (ImportError, ValueError) as error:
        from tft_compat.storage.stores import tensorflow_files

        if tensorflow_files.knows(scheme):
            return tensorflow_files.TensorFlowStore()
        remedy = "Install tft_compat[s3]." if scheme == "s3" else f"Beam says: {error}"
        raise ValueError(
            f"Cannot use {path}: neither Beam nor TensorFlow has a file system for {scheme}:// "
            f"here. {remedy}"
        ) from error


def _beam_store(path: str, scheme: str) -> Store:
    if scheme == "s3":
        from tft_compat.storage.stores.s3 import S3Store

        return S3Store.configured()
    from tft_compat.storage.stores.beam_files import BeamStore

    return BeamStore(path)
