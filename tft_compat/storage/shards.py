"""Refuses sets of files such as `train-00000-of-00002` that are mixed or incomplete."""

import collections
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tft_compat.storage import commit, files, patterns
from tft_compat.storage.files import FileInfo

_NUMBERED = re.compile(r"(.*)(?<!\d)(\d{1,6})([-_]of[-_])(\d{1,6})(?!\d)(.*)", re.ASCII | re.DOTALL)
_MOST_NAMED = 6


class _Shard(NamedTuple):
    folder: str
    stem: str
    digits: str
    joint: str
    total: str
    suffix: str

    def path(self, number: int | None = None) -> str:
        """Returns this shard's path, or that of another of its set."""
        digits = self.digits if number is None else f"{number:0{len(self.digits)}}"
        return os.path.join(self.folder, self.stem + digits + self.joint + self.total + self.suffix)


def whole_files(
    file_patterns: files.Patterns, match: Callable[[str], list[FileInfo]] = patterns.match
) -> list[FileInfo]:
    """Returns each pattern's files in turn, having checked their sets."""
    listed = files.as_list(file_patterns)
    if not listed:
        raise ValueError("file_pattern is an empty list.")
    found: list[FileInfo] = []
    named: dict[str, FileInfo] = {}
    for pattern in listed:
        matches = match(pattern)
        if not matches:
            raise FileNotFoundError(f"No files match {pattern}")
        if [file.path for file in matches] == [pattern]:
            named[pattern] = matches[0]
        else:
            check(pattern, matches)
        found += matches
    _check_named(list(named.values()))
    return found


def check(pattern: str, matches: Sequence[FileInfo]) -> None:
    """Checks the files of a pattern or folder. It may leave out shards that it could not match."""
    is_narrow = patterns.has_wildcards(pattern) and not files.is_folder(pattern)
    for shards in _sets(matches):
        missing = [x for x in _lacking(shards) if not is_narrow or patterns.is_match(x, pattern)]
        _refuse_incomplete(shards, missing)


def _check_named(named: Sequence[FileInfo]) -> None:
    """Files that are named one by one may be a part of a whole set, or a single shard."""
    for shards in _sets(named):
        if len(shards) > 1 and (lacking := _lacking(shards)):
            present = set(files.listed(shards[0].folder))
            _refuse_incomplete(shards, [x for x in lacking if os.path.basename(x) not in present])


def _sets(found: Sequence[FileInfo]) -> list[list[_Shard]]:
    # Not by suffix, since some writers give each shard its own.
    sets = collections.defaultdict(list)
    for file in found:
        if commit.is_placeholder(file):
            raise ValueError(
                f"{file.path} and the files beside it are being replaced, or their writer was "
                "stopped. Wait for it, or write them again."
            )
        folder, name = os.path.split(file.path)
        if match := _NUMBERED.fullmatch(name):
            shard = _Shard(folder, *match.groups())
            if int(shard.digits) <= int(shard.total):
                sets[folder, shard.stem].append(shard)
    for shards in sets.values():
        _refuse_mixed(shards)
    return list(sets.values())


def _refuse_mixed(shards: Sequence[_Shard]) -> None:
    totals = {int(shard.total) for shard in shards}
    if len(totals) > 1 or len({int(shard.digits) for shard in shards}) < len(shards):
        # One of each kind comes first, since a long list is cut.
        kinds = {(shard.total, shard.suffix): shard for shard in reversed(shards)}
        paths = list(dict.fromkeys(shard.path() for shard in [*kinds.values(), *shards]))
        raise ValueError(
            f"These files are shards of more than one set, so their rows would be mixed: "
            f"{_listing(paths)}. Remove the stale ones, or give each set a pattern of its own."
        )


def _lacking(shards: Sequence[_Shard]) -> list[str]:
    total, numbers = int(shards[0].total), {int(shard.digits) for shard in shards}
    start = 1 if total in numbers and 0 not in numbers else 0  # Some writers count from 1.
    return [shards[0].path(n) for n in range(start, start + total) if n not in numbers]


def _refuse_incomplete(shards: Sequence[_Shard], missing: Sequence[str]) -> None:
    if missing:
        raise ValueError(
            f"The set of {shards[0].path()} is incomplete: it lacks {_listing(missing)}. Write it "
            "again. To read a part on purpose, give a pattern that cannot match the others."
        )


def _listing(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(paths[:_MOST_NAMED]) + more
