"""Tables that are folders of files, as Spark, Hive, Polars and DuckDB lay them out."""

import os
import urllib.parse

from tft_compat.storage import files, patterns, shards
from tft_compat.storage.files import FileInfo

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of deleted and replaced rows, and a log of which ones count.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def data_files(pattern: str) -> list[FileInfo]:
    """Returns the files of a path, folder or glob, without markers such as `_SUCCESS`."""
    if files.is_file(pattern):
        return patterns.match(pattern)
    pattern = pattern.rstrip("/")
    if files.is_folder(pattern):
        return _without_markers(pattern, list(files.walk(pattern).values()))
    matches = _without_markers(pattern, patterns.match(pattern))
    if not patterns.has_wildcards(pattern) or pattern.endswith("**"):
        return matches
    inside = _without_markers(pattern, patterns.match(f"{pattern}/**"))
    if matches:
        # Beside files, a folder whose name happens to match is no part of the table.
        depth = pattern.count("/")
        inside = [file for file in inside if "=" in file.path.split("/")[depth]]
    shards.check(f"{pattern}/**", inside)
    return sorted({*matches, *inside})


def _without_markers(pattern: str, found: list[FileInfo]) -> list[FileInfo]:
    spelled = pattern.split("/")
    kept = []
    for file in found:
        names = file.path.split("/")
        # A name that the user spelled out, or began with an underscore, is wanted.
        open_names = [
            name
            for depth, name in enumerate(names)
            if depth >= len(spelled) or not spelled[depth].startswith(name[:1])
        ]
        if logs := _LOGS.keys() & open_names:
            raise ValueError(
                f"{pattern} is a {_LOGS[logs.pop()]} table, whose files may hold deleted rows. "
                "Export it as plain Parquet, or pass the list of its current files."
            )
        if not any(map(_is_marker, open_names)) and not file.path.endswith("_$folder$"):
            kept.append(file)
    return kept


def _is_marker(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def partition_values(path: str) -> dict[str, bytes | None]:
    """Returns the value that each `key=value` folder of a path gives to all the file's rows."""
    pairs = (name.split("=", 1) for name in os.path.dirname(path).split("/") if "=" in name)
    return {
        urllib.parse.unquote(key): None
        if text == _NULL_PARTITION
        else urllib.parse.unquote_to_bytes(text)
        for key, text in pairs
    }
