"""Which library code is known to compute from its arguments alone."""

import os
import re
import sys

# fmt: off
_STANDARD = frozenset({
    "__future__", "abc", "array", "base64", "binascii", "bisect", "blake2", "builtins", "calendar",
    "cmath", "codecs", "collections", "contextlib", "copy", "copyreg", "csv", "dataclasses",
    "datetime", "decimal", "difflib", "encodings", "enum", "fractions", "functools", "hashlib",
    "heapq", "hmac", "html", "inspect", "ipaddress", "itertools", "json", "keyword", "logging",
    "math", "md5", "numbers", "operator", "pprint", "re", "reprlib", "sha1", "sha2", "sha256",
    "sha3", "sha512", "sre", "statistics", "string", "struct", "textwrap", "types", "typing",
    "unicodedata", "urllib", "warnings", "zlib", "zoneinfo",
})
_PACKAGES = frozenset({
    "apache_beam", "cloudpickle", "dateutil", "google.protobuf", "ml_dtypes", "numpy", "pandas",
    "pyarrow", "pytz", "scipy", "sklearn", "tensorflow", "tft_compat",
})
# fmt: on
# The modules, functions and methods by which those reach files, chance, the clock or the process.
_OUTSIDE = re.compile(
    r"""io | fs | gfile | datasets? | parquet | feather | orc | request | raw_ops | value_provider
    | open(_\w+)? | load(txt|mat|_\w+)? | read_\w+ | from_?file | fromregex | genfromtxt
    | memmap | memory_map | DataSource | HDFStore | \w*File\w* | \w+Dataset | TFTransformOutput
    | \w*[Rr]andom\w* | rand | randn | default_rng | rvs | [Ss]ample | shuffle
    | now | utcnow | today | environ | os | sys | currentframe | __globals__""",
    re.VERBOSE,
)
_OUTSIDE_BUILTINS = frozenset({"__import__", "eval", "exec", "globals", "hash", "id", "input"})


def is_library(module: str | None) -> bool:
    """Whether a module's code goes by its name. That of all others has to be read."""
    return package_of(module) is not None or _is_standard((module or "").partition(".")[0])


def package_of(module: str | None) -> str | None:
    """Returns the known library that a module is part of, or None."""
    parts = (module or "").split(".")
    if _is_standard(parts[0]):
        # `_operator` holds the compiled part of `operator`.
        return next((x for x in (parts[0], parts[0].removeprefix("_")) if x in _STANDARD), None)
    return next((x for x in (parts[0], ".".join(parts[:2])) if x in _PACKAGES), None)


def _is_standard(name: str) -> bool:
    # A user's own statistics.py hides the standard one.
    folder = os.path.dirname(os.__file__)
    path = getattr(sys.modules.get(name), "__file__", None) or folder
    return name in sys.stdlib_module_names and path.startswith(folder)


def version_of(package: str) -> str:
    """This library's own is left out, so that its caches outlive a release."""
    if package in _STANDARD:
        return "{}.{}".format(*sys.version_info)
    version = getattr(sys.modules.get(package), "__version__", "")
    return "" if package == "tft_compat" else str(version)


def reaches_outside(name: str) -> bool:
    """Whether a dotted name in a known library, or a bare attribute, reads the world."""
    module, _, last = name.rpartition(".")
    if module == "builtins" and last in _OUTSIDE_BUILTINS:
        return True
    return any(_OUTSIDE.fullmatch(part) for part in name.split("."))
