"""One version of an output directory, which a writer may replace at any time."""

import dataclasses
import os
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from tft_compat.saved import directory, manifest
from tft_compat.storage import commit, files

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class _Sighting:
    folders: directory.Folders
    # What tells the model from any other. It is empty if there is none.
    identity: Hashable = dataclasses.field(repr=False)


class Version:
    """The output that a directory holds when it is first read. Every later read is of that one."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._identity: Hashable = None
        self._local_copies: dict[Hashable, str] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_local_copies": {}}

    def read(self, reader: Callable[[directory.Folders], T]) -> T:
        return self._read(lambda sighting: reader(sighting.folders))

    def read_model(self, reader: Callable[[str], T]) -> T:
        """Calls `reader` with a folder of the SavedModel that TensorFlow can read."""
        return self._read(lambda sighting: reader(self._loadable(sighting)))

    def _loadable(self, sighting: _Sighting) -> str:
        if sighting not in self._local_copies:
            self._local_copies[sighting] = directory.loadable(sighting.folders.model)
        return self._local_copies[sighting]

    def _read(self, reader: Callable[[_Sighting], T]) -> T:
        def read(sighting: _Sighting) -> tuple[Hashable, T]:
            self._check(sighting.identity)
            return sighting.identity, reader(sighting)

        identity, result = commit.read_stable(self._look, read)
        self._check(identity)  # Another thread may have been first.
        self._identity = identity
        return result

    def _look(self) -> _Sighting:
        folders = directory.locate(self._root)
        try:
            return _Sighting(folders, files.read(os.path.join(folders.model, manifest.NAME)))
        except (FileNotFoundError, NotADirectoryError):
            found = files.walk(folders.model).items()
            return _Sighting(folders, tuple((name, x.size, x.stamp) for name, x in found))

    def _check(self, identity: Hashable) -> None:
        if self._identity and identity != self._identity:
            raise ValueError(
                f"The transform_fn in {self._root} was changed or removed after this "
                "TFTransformOutput first read it, and the two versions must not be mixed. Open a "
                "new TFTransformOutput."
            )
