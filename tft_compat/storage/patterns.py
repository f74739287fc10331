"""Finds files by a pattern, in the same way on every store.

`?` and `[a-z]` stand for a character, `*` for any within a name, and `**` for any at all. As in a
shell, none matches the dot that starts a name: writers keep unfinished files under such names.
"""

import fnmatch
import re

from tft_compat.storage import files
from tft_compat.storage.files import FileInfo
from tft_compat.storage.stores import store_for

_WILDCARD = re.compile(r"\*+|\?|\[!?[^/][^]/]*\]")
_ANY_IN_NAME = r"(?:(?<=[^/])\.|[^/.])"


def has_wildcards(pattern: str) -> bool:
    return _WILDCARD.search(pattern) is not None


def is_match(path: str, pattern: str) -> bool:
    return _regex(pattern).fullmatch(path) is not None


def match(pattern: str) -> list[FileInfo]:
    """Returns the sorted files that match. A pattern that ends in a slash stands for `/*`."""
    if pattern.endswith("/"):
        pattern += "*"
    if file := files.info(pattern):
        return [file]
    if (wildcard := _WILDCARD.search(pattern)) is None:
        return []
    folder, slash, start = pattern[: wildcard.start()].rpartition("/")
    parts = pattern.split("/")

    def can_hold_matches(path: str) -> bool:
        depth = path.count("/") + 1
        head = "/".join(parts[:depth])
        return "**" in head or (depth < len(parts) and is_match(path, head))

    regex = _regex(pattern)
    found = store_for(pattern).walk(folder + slash, start, can_hold_matches)
    return sorted(file for file in found if regex.fullmatch(file.path))


def _regex(pattern: str) -> re.Pattern[str]:
    parts, end = [], 0
    for wildcard in _WILDCARD.finditer(pattern):
        parts += [re.escape(pattern[end : wildcard.start()]), _translated(wildcard[0])]
        end = wildcard.end()
    return re.compile("".join(parts) + re.escape(pattern[end:]))


def _translated(wildcard: str) -> str:
    if wildcard.startswith("**"):
        return f"(?:/|{_ANY_IN_NAME})*"
    if wildcard == "*":
        return f"{_ANY_IN_NAME}*"
    if wildcard == "?":
        return _ANY_IN_NAME
    # What fnmatch makes of a set is `(?s:[...])` and then a two-character mark of the end.
    return f"(?!/){fnmatch.translate(wildcard)[:-2]}"
