"""Describes Python objects by their code and data, in a way that survives a new process.

A pickle will not do: it names an importable function without its body, and holds random ids.
Stored caches are found by these digests, so what is described here must stay described alike.
"""

import contextlib
import enum
import functools
import hashlib
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype)
_CONTAINERS = (list, tuple, dict, set, frozenset)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# What Beam sets on a transform as it is applied.
_IGNORED = {"pipeline", "base_temp_dir", "_type_hints", "_cached_fn", "_signature", "_abc_impl"}
# Their descriptors, locks and streams cannot be pickled, and hold no data.
_MACHINERY = ("builtins", "_thread", "_io", "weakref")


class _Known(NamedTuple):
    """A container, and the parts to describe it by. Its layout follows from the code around it."""

    container: Any
    parts: list[Any]


def describe(value: Any) -> bytes:
    digest = hashlib.sha256()
    for token in _tokens(value, {}):
        digest.update(f"{len(token)}:{token}".encode(errors="backslashreplace"))
    return digest.digest()


def _is_installed(module: types.ModuleType | None) -> bool:
    """Whether a module belongs to a package, so that names identify its functions and classes."""
    if module is None or module.__name__ == "__main__":
        return False
    return str(getattr(module, "__file__", _INSTALLED[0])).startswith(_INSTALLED)


def _tokens(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    value, parts = value if isinstance(value, _Known) else (value, None)
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif id(value) not in seen:
        # Holding the value keeps its id from being used again.
        seen[id(value)] = value
        yield getattr(value, "__qualname__", type(value).__qualname__)
        for part in _parts(value) if parts is None else parts:
            yield from _tokens(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value.shape, value.tolist() if value.dtype == object else value.tobytes()]
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value))
    if isinstance(value, list | tuple):
        return [*value, *_layout(value)]
    if isinstance(value, dict):
        return [x for item in value.items() for x in item]
    if isinstance(value, types.CodeType):
        return [value.co_code, _known(value.co_consts), value.co_names]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, _known(value.args), value.keywords]
    if isinstance(value, types.FunctionType | type):
        return _definition(value, _is_installed(sys.modules.get(value.__module__ or "")))
    if state := _pickled_state(value):
        return [type(value), *state]
    attributes = _attributes(vars(value)) if hasattr(value, "__dict__") else None
    return [type(value), getattr(value, "__func__", None), attributes]


def _known(values: Sequence[Any] | None) -> _Known:
    return _Known(values, list(values or ()))


def _layout(items: Sequence[Any]) -> list[int]:
    """Tells `[[a], b]` from `[[a, b]]`, and `[f, g, f]` from `[f, g, g]`."""
    objects = [id(x) for x in items if not isinstance(x, _PLAIN)]
    is_mixed = len({isinstance(x, _CONTAINERS) for x in items}) > 1
    if hasattr(items, "_fields") or not (is_mixed or 1 < len(set(objects)) < len(objects)):
        return []
    first: dict[int, int] = {}
    return [len(items), *(first.setdefault(x, len(first)) for x in objects)]


def _attributes(members: Mapping[str, Any]) -> _Known:
    return _Known(members, [x for item in members.items() if item[0] not in _IGNORED for x in item])


def _definition(value: Any, is_installed: bool) -> list[Any]:
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        return [] if is_installed else [value.__bases__, _attributes(members)]
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    if is_installed:
        return closure
    names = _names(value.__code__)
    used = [value.__globals__.get(name) for name in names]
    own = [value.__code__, _known(value.__defaults__), value.__kwdefaults__]
    return [*own, _known(closure), _known(used), *_members([*closure, *used], names)]


def _names(code: types.CodeType) -> list[str]:
    nested = (_names(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return [*code.co_names, *(name for names in nested for name in names)]


def _members(values: list[Any], names: list[str]) -> list[Any]:
    """Returns what code may reach through the user's own modules, as in `helpers.clean(x)`."""
    found, modules = list(values), set()
    for value in found:
        if isinstance(value, types.ModuleType) and value not in modules:
            modules.add(value)
            if not _is_installed(value):
                found += [vars(value)[name] for name in names if name in vars(value)]
    return found[len(values) :]


def _pickled_state(value: Any) -> list[Any]:
    """Returns what pickling keeps of an object, unless that is just its `__dict__` or its name."""
    kind, is_of_a_class = type(value), isinstance(getattr(value, "__self__", None), type)
    if is_of_a_class or isinstance(value, enum.Enum | staticmethod | classmethod):
        return []
    with contextlib.suppress(Exception):  # A class may refuse with any error.
        reducer = cloudpickle.CloudPickler.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return []
        _, arguments, state, listed, pairs, *_ = (*tuple(reduced), None, None, None)
        items: list[Any] = [*(listed or ()), *(pairs or ())]
        is_plain = state is None or (
            isinstance(state, dict) and state.keys() <= getattr(value, "__dict__", {}).keys()
        )
        if is_plain and not items and all(x is kind for x in arguments):
            return []
        return [*arguments, state, *items]
    # There is no telling whether it has changed, so nothing that uses it is ever reused.
    return [] if kind.__module__ in _MACHINERY else [uuid.uuid4().hex]
