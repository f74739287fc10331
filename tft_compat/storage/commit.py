"""Replaces a set of files as a whole, with no lock and no atomic rename.

Each attempt has a numbered folder of its own, under `.committing-<label>/`:

1. It writes its `token`, and stages the whole set.
2. It writes `committed`. This library's readers take the set of the highest attempt that has both.
3. It revokes each lower attempt, token first. Their staged files go too, so they can copy no more.
4. It copies the set into place. Meanwhile the token stands in for one file, the *guard*, so that
   other readers fail and do not take a mix.
5. If it still has its token, nobody has interfered, and it removes its folder.

An attempt that is revoked, or finds a higher one committed, waits for that one and starts again.
One that finds its own bytes in place changes nothing: a runner may kill a backup task at any moment
after its twin has succeeded.
"""

import concurrent.futures
import dataclasses
import itertools
import os
import random
import re
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from tft_compat.storage import files
from tft_compat.storage.stores import store_for

T = TypeVar("T")
State = TypeVar("State")

_TOKEN, _COMMITTED, _STAGED = "token", "committed", "staged"
# No format that a guard has can parse this.
_PLACEHOLDER = b"\0 This file is being replaced, or its writer was stopped. Write it again.\n"
_ATTEMPT = re.compile(r"\d{10}-[0-9a-f]{32}")
_MAX_ATTEMPTS = 12
_MAX_READS = 100
_POLL_SECONDS = 0.02
_THREADS = 8
# Not the shared generator, which the user may have seeded.
_RANDOM = random.SystemRandom()


@dataclasses.dataclass(frozen=True)
class Copy:
    """The contents of another file. One that `is_final` is on the same store, and never changes."""

    path: str
    is_final: bool = False


Contents = Mapping[str, bytes | Copy]


def commit(
    folder: str,
    label: str,
    contents: Contents,
    *,
    replaces: Callable[[], Iterable[str]] = tuple,
    guard: str | None = None,
    first: Sequence[str] = (),
) -> None:
    """Puts a set of files in `folder`, in place of the earlier set of the same label.

    Args:
        folder: Where the files go. Nothing else in it is touched.
        label: Tells this set from others in the folder.
        contents: The files, by name relative to `folder`.
        replaces: Returns the names that the set now in place may have. They are removed.
        guard: A file without which other libraries cannot read the set.
        first: Files that go into place before the others, in this order.
    """
    for number in range(_MAX_ATTEMPTS):
        started = time.monotonic()
        attempt = _Attempt(folder, label)
        if attempt.run(contents, replaces, guard, first):
            return
        # The rival may be dead, so the wait ends. It grows, so that a slow rival gets to finish.
        patience = (time.monotonic() - started + 0.1) * 2**number * _RANDOM.uniform(1, 2)
        deadline = time.monotonic() + patience
        while pending(folder, label) and time.monotonic() < deadline:
            time.sleep(max(_POLL_SECONDS, patience / 50))
    raise OSError(f"Cannot write to {folder}: other writers keep replacing its {label}.")


def pending(folder: str, label: str) -> str | None:
    """Returns the folder of a set that is committed, but perhaps not yet in place."""
    area = _area(folder, label)
    committed = _committed(_attempts(area))
    return os.path.join(area, max(committed), _STAGED) if committed else None


def read(folder: str, label: str, reader: Callable[[str], T]) -> T:
    """Calls `reader` with the folder that holds the latest set: `folder`, or a pending one."""
    return read_stable(lambda: pending(folder, label) or folder, reader)


def read_stable(look: Callable[[], State], reader: Callable[[State], T]) -> T:
    """Returns `reader(look())`, from a try during which the result of `look` did not change."""
    state = look()
    for _ in range(_MAX_READS):
        before = state
        try:
            result = reader(before)
        except (OSError, ValueError):
            if (state := look()) == before:
                raise
        else:
            if (state := look()) == before:
                return result
    raise OSError(f"Cannot read {state}: writers keep replacing it.")


def discard(folder: str, label: str) -> None:
    """Revokes all attempts, for a caller that has written the same files under another label."""
    area = _area(folder, label)
    for name in sorted(_attempts(area)):  # Lowest first, or readers would fall back on those.
        _revoke(os.path.join(area, name))
    files.prune(area)


def is_placeholder(file: files.FileInfo) -> bool:
    """Whether a file is the guard of a set that is only partly in place."""
    return file.size == len(_PLACEHOLDER) and files.read(file.path) == _PLACEHOLDER


def _area(folder: str, label: str) -> str:
    return os.path.join(folder, f".committing-{label}")


def _attempts(area: str) -> dict[str, set[str]]:
    """Returns the relative names of each attempt's files."""
    attempts: dict[str, set[str]] = {}
    for path in files.walk(area):
        attempt, _, name = path.partition("/")
        if _ATTEMPT.fullmatch(attempt):
            attempts.setdefault(attempt, set()).add(name)
    return attempts


def _committed(attempts: Mapping[str, set[str]]) -> list[str]:
    return [attempt for attempt, names in attempts.items() if {_TOKEN, _COMMITTED} <= names]


def _revoke(attempt: str) -> None:
    # Each list is taken before the token goes, so an attempt that has its token has all its files.
    while found := files.walk(attempt):
        files.remove(os.path.join(attempt, _TOKEN))
        _for_each(attempt, files.remove, [file.path for file in found.values()])


def _for_each(folder: str, action: Callable[[T], object], items: Iterable[T]) -> None:
    if files.is_local(folder):
        for item in items:
            action(item)
    else:
        with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(action, items))


class _Attempt:
    def __init__(self, folder: str, label: str) -> None:
        self._folder, self._area = folder, _area(folder, label)
        highest = max(_attempts(self._area), default="0").split("-")[0]
        self._name = f"{int(highest) + 1:010}-{uuid.uuid4().hex}"
        self._path = os.path.join(self._area, self._name)
        self._token = os.path.join(self._path, _TOKEN)

    def run(
        self,
        contents: Contents,
        replaces: Callable[[], Iterable[str]],
        guard: str | None,
        first: Sequence[str],
    ) -> bool:
        """Returns whether the set is in place. If not, another attempt has taken over."""
        try:
            files.write(self._token, _PLACEHOLDER)
        except OSError:
            files.prune(self._area)
            raise
        is_committed = False
        try:
            _for_each(self._folder, lambda name: self._stage(name, contents[name]), contents)
            files.write(os.path.join(self._path, _COMMITTED), b"\n")
            is_committed = True
            if is_in_place := self._take_over():
                self._install(list(contents), set(replaces()) - set(contents), guard, first)
                is_in_place = self._has_token()
        except OSError:
            if self._has_token():
                # Once it is committed, this folder may hold the only whole set.
                if not is_committed:
                    self._withdraw()
                raise
            is_in_place = False
        self._withdraw()
        return is_in_place

    def _has_token(self) -> bool:
        return files.is_file(self._token)

    def _withdraw(self) -> None:
        _revoke(self._path)
        files.prune(self._area)

    def _staged(self, name: str) -> str:
        return os.path.join(self._path, _STAGED, name)

    def _stage(self, name: str, source: bytes | Copy) -> None:
        if isinstance(source, bytes):
            files.write(self._staged(name), source)
        elif source.is_final:
            self._link(source.path, self._staged(name))
        else:
            files.copy(source.path, self._staged(name))

    def _link(self, source: str, target: str) -> None:
        store_for(target).link(source, target, scratch=self._path)

    def _take_over(self) -> bool:
        attempts = _attempts(self._area)
        if max(_committed(attempts), default=None) != self._name:
            return False
        for name in attempts:
            if name < self._name:
                _revoke(os.path.join(self._area, name))
        return True

    def _install(
        self, names: list[str], replaced: set[str], guard: str | None, first: Sequence[str]
    ) -> None:
        paths = (os.path.join(self._folder, name) for name in sorted(replaced))
        old = list(filter(files.is_file, paths))
        is_alone = len(names) == 1 and not old
        if not old and not is_alone and self._is_in_place(names):
            return
        guards = [name for name in names if name == guard and not is_alone]
        for name in guards:
            self._link(self._token, os.path.join(self._folder, name))
        _for_each(self._folder, self._remove, old)
        early = [name for name in first if name in names]
        for name in early:
            self._put(name)
        _for_each(self._folder, self._put, sorted(set(names) - {*early, *guards}))
        for name in guards:
            self._put(name)

    def _put(self, name: str) -> None:
        self._link(self._staged(name), os.path.join(self._folder, name))

    def _remove(self, path: str) -> None:
        # A copy stops by itself when its source is revoked, and a removal does not.
        if not self._has_token():
            raise FileNotFoundError(self._token)
        files.remove(path)

    def _is_in_place(self, names: list[str]) -> bool:
        staged = files.walk(os.path.join(self._path, _STAGED))
        for name in names:
            placed = files.info(os.path.join(self._folder, name))
            if placed is None or name not in staged or placed.size != staged[name].size:
                return False
        return all(_are_equal(self._staged(x), os.path.join(self._folder, x)) for x in names)


def _are_equal(first: str, second: str) -> bool:
    pairs = itertools.zip_longest(files.blocks(first), files.blocks(second))
    return all(a == b for a, b in pairs)
