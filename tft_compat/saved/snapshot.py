"""A transform_fn's SavedModel as bytes, for models that carry one inside them."""

import os
import pathlib
import tempfile
import weakref
from collections.abc import Mapping

from tft_compat.storage import files, local_copies


class Snapshot:
    """What a folder held when it was loaded, since analyzing again may replace its files."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.digests = {name: files.sha256(file.path) for name, file in files.walk(folder).items()}

    def check(self, prefix: str = "") -> None:
        """Refuses to go on if a file whose name starts with `prefix` is no longer the same."""
        for name, digest in self.digests.items():
            path = os.path.join(self._folder, name)
            if name.startswith(prefix) and (
                not files.is_file(path) or files.sha256(path) != digest
            ):
                raise ValueError(
                    f"{path} was changed or removed after the transform_fn was loaded, so a saved "
                    "model would compute other features than this one. Restore it, or start from "
                    "a new TFTransformOutput."
                )

    def read(self) -> dict[str, bytes]:
        self.check()
        return {name: files.read(os.path.join(self._folder, name)) for name in self.digests}


class _TemporaryPath(str):
    """The path of a folder that is removed with the last reference to this object, or at exit."""


def _write(path: str, data: bytes) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        pathlib.Path(path).write_bytes(data)
    except (FileExistsError, IsADirectoryError, NotADirectoryError, ValueError) as error:
        raise ValueError(f"The model's transform_fn is damaged: {error}") from error


def unpack(contents: Mapping[str, bytes]) -> str:
    """Writes files to a private folder, which lasts as long as the path that is returned."""
    folder = tempfile.mkdtemp(prefix="tft_compat_")
    path = _TemporaryPath(folder)
    remove = weakref.finalize(path, local_copies.remove_own, folder, os.getpid())
    try:
        for name, data in contents.items():
            _write(files.inside(folder, name), data)
    except BaseException:
        remove()
        raise
    return path
