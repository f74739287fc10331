"""A digest of a Python object's code and data, which is the same in a new process.

It hashes a pickle, whose types, lengths and back-references leave no two values alike. The pickle
is never loaded, and differs from a usual one: it holds the body of every function and class, other
than those of the libraries in `code_purity`, and nothing that is particular to a process.
"""

import builtins
import dis
import functools
import hashlib
import io
import pickle
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cloudpickle

from tft_compat.core import code_purity
from tft_compat.core.code_purity import is_library

_PROTOCOL = 4
# Not the file and the lines, so that code can move.
_CODE_FIELDS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_exceptiontable"),
)
# What Python itself keeps in a class, some of it from the first time that an instance is pickled.
# `__hash__` decides no value.
_CLASS_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl", "__hash__"),
}
# What Beam derives or sets on its transforms and functions as they are applied.
_BEAM_BOOKKEEPING = {
    *("_user_label", "_resource_hints", "_type_hints", "_cached_fn", "_signature"),
    *("input_batch_converter", "output_batch_converter"),
}
# With these, code can reach members that it does not name.
_REFLECTION = {"getattr", "vars", "attrgetter", "methodcaller", "getmembers", "__dict__"}
# These read the clock when given the text "now" or "today".
_DATE_PARSERS = {"datetime64", "Timestamp", "to_datetime"}
_PTRANSFORM_ANALYZER = "tft_compat.beam.experimental.analyzer_impls.PTransformAnalyzer"
_HEAP_TYPE = 1 << 9
_COMPILED_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_ATOMS = (type(None), bool, int, float)
_CONTAINERS = (list, dict, bytearray)


class Description(NamedTuple):
    digest: bytes
    # Empty if the digest covers all that the object's behaviour depends on. Otherwise, what it
    # leaves out, as the end of a sentence about the object: "uses time.time".
    unseen: str


def describe(value: Any) -> Description:
    pickler = _Pickler()
    try:
        pickler.dump(value)
        pickler.dump_module_members()
        pickler.check_texts()
    except Exception as error:  # Describing runs the user's own code, which may raise anything.
        return Description(type(value).__qualname__.encode(), f"cannot be encoded ({error!r:.200})")
    return Description(pickler.hash.digest(), next(iter(pickler.unseen), ""))


class _Pickler(pickle.Pickler):
    """Replaces what a pickle would name, or cannot hold, by its parts."""

    def __init__(self, enters_sets: bool = True) -> None:
        self.hash = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self.hash.update), _PROTOCOL)
        self._enters_sets = enters_sets
        self.unseen: list[str] = []
        self._texts: dict[Any, Any] = {}
        # By id. Holding the object keeps its id from being used again.
        self._replaced: dict[int, tuple[Any, list[Any]]] = {}
        self._modules: list[types.ModuleType] = []
        self._names = {"__getattr__"}

    def persistent_id(self, value: Any) -> Any:
        """Returns what stands for a value, or None for those that pickle encodes well."""
        kind = type(value)
        if kind in _ATOMS or kind in _CONTAINERS:
            return None
        # Back-references go by identity, and whether equal strings or tuples share one is chance.
        if kind in (str, bytes):
            return self._texts.setdefault((kind, value), value)
        if kind is tuple:
            return ["tuple", *value]
        if id(value) not in self._replaced:
            self._replaced[id(value)] = (value, list(self._parts(value)))
        return self._replaced[id(value)][1]

    def dump_module_members(self) -> None:
        """Adds what the code may reach through modules, as in `helpers.clean(x)`."""
        done: set[tuple[int, str]] = set()
        while members := [
            (number, name)
            for number, module in enumerate(self._modules)
            for name in self._reachable(module)
            if (number, name) not in done
        ]:
            done.update(members)
            self.dump([(i, name, vars(self._modules[i])[name]) for i, name in members])

    def check_texts(self) -> None:
        """A string can name what the code does not, as in `getattr(np, "load")`."""
        if not self._names.isdisjoint(_REFLECTION | _DATE_PARSERS):
            for kind, text in self._texts:
                if kind is str and text.isidentifier():
                    self._check_attribute(text)

    def _reachable(self, module: types.ModuleType) -> list[str]:
        names = self._names.intersection(vars(module))
        if not self._names.isdisjoint(_REFLECTION):
            names.update(name for name in vars(module) if not name.startswith("__"))
        return sorted(names - {"__builtins__", "__loader__", "__spec__"})

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, types.CodeType):
            return self._code(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, set | frozenset):
            return "set", type(value), self._in_order(value), getattr(value, "__dict__", None)
        if isinstance(value, types.MethodType):
            return "method", value.__func__, value.__self__
        if isinstance(value, functools.cached_property):
            return "cached_property", value.func
        if isinstance(value, _LOCKS):
            return ("lock",)
        return self._instance(value)

    def _in_order(self, items: set[Any] | frozenset[Any]) -> list[Any]:
        """A set's own order differs between processes."""
        if set(map(type, items)) in ({str}, {bytes}, {int}):
            return sorted(items)
        return sorted(items, key=_rank) if self._enters_sets else [len(items)]

    def _named(self, module: str | None, name: str) -> Iterable[Any]:
        package, full_name = code_purity.package_of(module), f"{module}.{name}".rstrip(".")
        if package is None or code_purity.reaches_outside(full_name):
            self.unseen.append(f"uses {full_name}")
        return "name", full_name, package and code_purity.version_of(package)

    def _module(self, module: types.ModuleType) -> Iterable[Any]:
        if is_library(module.__name__):
            return self._named(module.__name__, "")
        self._modules.append(module)
        return "module", module.__name__

    def _code(self, code: types.CodeType) -> Iterable[Any]:
        return "code", *(getattr(code, field, None) for field in _CODE_FIELDS)

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        # `functools.wraps` changes `__module__`, but not the globals.
        home = function.__globals__.get("__name__")
        if is_library(home) and _is_importable(function):
            yield from self._named(function.__module__, function.__qualname__)
            return
        yield from ("function", function.__name__, function.__code__, function.__defaults__)
        attributes = {k: v for k, v in vars(function).items() if k != "_type_hints"}  # Beam's.
        yield from (function.__kwdefaults__, attributes)
        yield [_cell_contents(cell) for cell in function.__closure__ or ()]
        if is_library(home):
            yield from self._named(home, "")
        elif not self.unseen:  # Or else the search could go through all of a large package.
            yield list(self._used_by(function.__code__, function.__globals__))

    def _used_by(self, code: types.CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        """Yields the globals and modules that code uses, and notes the attributes that it names."""
        self._names.update(code.co_names)
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for i, step in enumerate(steps):
            name = step.argval
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield name, scope[name] if name in scope else getattr(builtins, name, None)
            elif step.opname == "IMPORT_NAME":
                level, members = steps[i - 2].argval, steps[i - 1].argval
                self._names.update(name.split("."))
                self._check_attribute(name)
                yield name, __import__(name, scope, None, members or (), level)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                self._check_attribute(name)
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield from self._used_by(constant, scope)

    def _check_attribute(self, name: str) -> None:
        if code_purity.reaches_outside(name):
            self.unseen.append(f"uses the name {name!r}")

    def _class(self, kind: type) -> Iterable[Any]:
        if _is_compiled(kind) or _is_importable(kind):
            return self._named(kind.__module__, kind.__qualname__)
        ignored = _CLASS_BOOKKEEPING | (_BEAM_BOOKKEEPING if _is_of_beam(kind) else set())
        members = [item for item in sorted(vars(kind).items()) if item[0] not in ignored]
        return "class", kind.__name__, type(kind), kind.__bases__, members

    def _instance(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if isinstance(value, types.BuiltinMethodType | types.MethodDescriptorType):
            self._check_attribute(value.__name__)
        if _is_of_beam(kind):
            return "beam", kind, _beam_attributes(value)
        try:
            reducer = cloudpickle.Pickler.dispatch_table.get(kind)
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(_PROTOCOL)
        except Exception:  # A class may refuse with any error.
            reduced = None
        if reduced is None or isinstance(value, io.TextIOWrapper):
            self.unseen.append(f"holds a {kind.__qualname__}, which cannot be encoded")
            return "opaque", kind.__qualname__
        if isinstance(reduced, str):
            return self._global(value, reduced)
        make, arguments, state, items, pairs = [*reduced, None, None, None][:5]
        # An object of the user's may be in use as it is, with more than it would pickle.
        attributes = None if is_library(kind.__module__) else getattr(value, "__dict__", None)
        contents = list(items or ()), list(pairs or ())
        return "object", kind, make, arguments, state, *contents, attributes

    def _global(self, value: Any, name: str) -> Iterable[Any]:
        """Describes an object that would be pickled by its name."""
        # NumPy's and SciPy's ufuncs may not say where they are from.
        for home in (getattr(value, "__module__", None), "builtins", "numpy", "scipy.special"):
            if is_library(home) and _look_up(home, name) is value:
                return self._named(home, name)
        if hasattr(value, "__wrapped__"):
            return "wrapper", type(value), value.__wrapped__
        self.unseen.append(f"uses {name}, whose code cannot be read")
        return "opaque", name


def _is_compiled(kind: type) -> bool:
    methods = (x for x in vars(kind).values() if isinstance(x, _COMPILED_METHODS))
    return not kind.__flags__ & _HEAP_TYPE or any(x.__objclass__ is kind for x in methods)


def _look_up(module: str | None, name: str) -> Any:
    found = sys.modules.get(module or "")
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _is_importable(value: Any) -> bool:
    """Whether a library holds this very function or class under its name."""
    found = _look_up(value.__module__, value.__qualname__)
    return is_library(value.__module__) and getattr(found, "__func__", found) is value


def _cell_contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # The variable has no value yet.
        return []


def _rank(item: Any) -> bytes:
    """Orders a set's items. It leaves inner sets out, as those may lead back to the same set."""
    pickler = _Pickler(enters_sets=False)
    pickler.dump(item)
    return pickler.hash.digest()


def _descends_from(kind: type, name: str) -> bool:
    """Goes by name, since this package does not import Beam."""
    return any(f"{base.__module__}.{base.__qualname__}" == name for base in kind.__mro__)


def _is_of_beam(kind: type) -> bool:
    return _descends_from(kind, "apache_beam.typehints.decorators.WithTypeHints")


def _beam_attributes(value: Any) -> dict[str, Any]:
    """Returns those of a transform's attributes that applying it does not change."""
    ignored = set(_BEAM_BOOKKEEPING)
    if _descends_from(type(vars(value).get("pipeline")), "apache_beam.pipeline.Pipeline"):
        ignored.add("pipeline")
    if _descends_from(type(value), _PTRANSFORM_ANALYZER):
        ignored.add("base_temp_dir")
    return {name: member for name, member in vars(value).items() if name not in ignored}
