"""Describes Python objects by their code and data, in a way that survives a new process.

A pickle will not do: it names an importable function without its body, and holds random ids.
"""

import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# What Beam sets on a transform as it is applied.
_IGNORED = {"pipeline", "base_temp_dir", "_type_hints", "_cached_fn", "_signature", "_abc_impl"}


def describe(value: Any) -> bytes:
    digest = hashlib.sha256()
    for token in _tokens(value, {}):
        digest.update(f"{len(token)}:{token}".encode(errors="backslashreplace"))
    return digest.digest()


def _is_installed(value: Any) -> bool:
    """Whether a function or class belongs to a package, which its name then identifies."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    if module is None or module.__name__ == "__main__":
        return False
    return str(getattr(module, "__file__", _INSTALLED[0])).startswith(_INSTALLED)


def _tokens(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif id(value) not in seen:
        # Holding the value keeps its id from being used again.
        seen[id(value)] = value
        yield getattr(value, "__qualname__", type(value).__qualname__)
        for part in _parts(value):
            yield from _tokens(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value.shape, value.tolist() if value.dtype == object else value.tobytes()]
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value))
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [x for item in value.items() if item[0] not in _IGNORED for x in item]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        if _is_installed(value):
            return closure
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, used]
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        return [] if _is_installed(value) else [value.__bases__, members]
    return [type(value), getattr(value, "__func__", None), getattr(value, "__dict__", None)]


def _names(code: types.CodeType) -> list[str]:
    nested = (_names(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return [*code.co_names, *(name for names in nested for name in names)]
