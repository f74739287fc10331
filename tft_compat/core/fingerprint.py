"""A digest of everything that an analyzer's state depends on, besides the data."""

import hashlib
import os
import pickle
import re
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tft_compat.core import code_digest, files, front_ends
from tft_compat.core.analyzer import ExternalAnalyzer
from tft_compat.core.python_calls import PICKLED_FUNCTION, PYTHON_OPS, calls_pickle
from tft_compat.core.recording import Call
from tft_compat.core.tracing import Trace
from tft_compat.core.wiring import named_functions, node_of

_FILE_READERS = ("ReadFile", "InitializeTableFromTextFile", "TFRecordDataset", "TextLineDataset")
# These differ between two traces of one function.
_UNSTABLE_ATTRS = ("shared_name", "container", "token")
# A loop's condition names the arguments that it ignores by a count of the process's functions.
_COUNTER = re.compile(r"\d+(?=___redundant_placeholder)")


class Fingerprints:
    """`features` describes how each input feature is read from the data."""

    def __init__(self, trace: Trace, features: Mapping[str, bytes]) -> None:
        program = trace.program
        self._wiring = trace.wiring
        self._order = {name: i for i, name in enumerate(self._wiring.nodes)}
        self._functions = {f.signature.name: f for f in program.graph_def.library.function}
        self._captures = {node_of(name): value for name, value in program.captures.items()}
        self._tables = {id(r.resource_handle): r for r in getattr(program.root, "resources", ())}
        self._variables = getattr(program.root, "created_variables", ())
        self._inputs = {
            node_of(part): f"{name}/{i}/{spec}".encode() + features.get(name, b"")
            for name, (spec, parts) in program.inputs.items()
            for i, part in enumerate(parts)
        }

    def of(self, call: Call) -> str:
        wiring, digest = self._wiring, hashlib.sha256(call.analyzer.identity().encode())
        if isinstance(call.analyzer, ExternalAnalyzer):
            digest.update(code_digest.describe(call.analyzer.ptransform))
        names = sorted(wiring.ancestors(call.inputs.values()), key=self._order.__getitem__)
        # Nodes go by their position, so that renaming or adding other features changes nothing.
        number = {name: i for i, name in enumerate(names)}
        paths = wiring.ancestors(name for name in names if self._reads_files(wiring.nodes[name]))
        for name in names:
            node = wiring.nodes[name]
            slots = [source.partition(":")[2] for source in node.input if source[0] != "^"]
            digest.update(repr(([number[source] for source in wiring.data[name]], slots)).encode())
            for piece in self._pieces(name, node, name in paths):
                digest.update(hashlib.sha256(piece).digest())
        results = {key: (number[node_of(t)], t.partition(":")[2]) for key, t in call.inputs.items()}
        digest.update(repr(results).encode())
        return digest.hexdigest()

    def _called(self, node: Any) -> list[Any]:
        named = [function.name for function in named_functions(node.attr.values())]
        return [self._functions[name] for name in (node.op, *named) if name in self._functions]

    def _reads_files(self, node: Any) -> bool:
        inner = (n for function in self._called(node) for n in function.node_def)
        return node.op.startswith(_FILE_READERS) or any(map(self._reads_files, inner))

    def _pieces(self, name: str, node: Any, may_be_path: bool) -> Iterator[bytes]:
        if name in self._inputs:
            yield self._inputs[name]
        elif name in self._captures:
            with front_ends.eager_mode():
                yield self._captured(self._captures[name], may_be_path)
        else:
            yield from self._definition(node, may_be_path)

    def _definition(self, node: Any, may_be_path: bool) -> Iterator[bytes]:
        if node.op == "Const":
            value = tf.make_ndarray(node.attr["value"].tensor)
            if node.name.endswith(PICKLED_FUNCTION):
                # This very trace pickled it.
                value = code_digest.describe(pickle.loads(value.item()))
            yield _contents(value, may_be_path)
            return
        if node.op in PYTHON_OPS and not calls_pickle(node):
            # tf.numpy_function shows nothing of its function, so nothing is ever reused.
            yield uuid.uuid4().bytes
        yield b"call" if node.op in self._functions else node.op.encode()
        for key in sorted(node.attr):
            attr = node.attr[key]
            if key[0] != "_" and key not in _UNSTABLE_ATTRS:
                functions = named_functions([attr])
                yield key.encode() + (
                    b"" if functions else attr.SerializeToString(deterministic=True)
                )
                for function in functions:
                    yield from self._body(self._functions[function.name])
        if node.op in self._functions:
            yield from self._body(self._functions[node.op])

    def _body(self, function: Any) -> Iterator[bytes]:
        signature = function.signature
        yield _COUNTER.sub("", repr([argument.name for argument in signature.input_arg])).encode()
        yield repr([function.ret[output.name] for output in signature.output_arg]).encode()
        reads_files = any(map(self._reads_files, function.node_def))
        for node in function.node_def:
            yield repr((node.name, list(node.input))).encode()
            yield from self._definition(node, reads_files)

    def _captured(self, value: tf.Tensor, may_be_path: bool) -> bytes:
        if value.dtype not in (tf.resource, tf.variant):
            return _contents(value.numpy(), may_be_path)
        table: Any = self._tables.get(id(value))
        if hasattr(table, "key_dtype"):
            try:
                keys, values = tf.raw_ops.LookupTableExportV2(
                    table_handle=value, Tkeys=table.key_dtype, Tvalues=table.value_dtype
                )
            except (tf.errors.AbortedError, tf.errors.FailedPreconditionError):
                return b"filled by the graph"
            order = np.argsort(keys.numpy())
            return _contents(keys.numpy()[order], False) + _contents(values.numpy()[order], False)
        for variable in self._variables:
            if variable.handle is value:
                return _contents(variable.numpy(), False)
        # There is no telling whether it has changed, so nothing that reads it is ever reused.
        return uuid.uuid4().bytes


def _contents(value: Any, may_be_path: bool) -> bytes:
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    header = repr((array.dtype, array.shape)).encode()
    if array.dtype != object:
        return header + array.tobytes()
    items = [_file_digest(item) if may_be_path else item for item in array.flat]
    return header + repr(items).encode()


def _file_digest(item: bytes) -> bytes:
    path = os.fsdecode(item)
    if not path.isprintable() or not files.gfile.exists(path) or files.gfile.isdir(path):
        return item
    return bytes.fromhex(files.sha256(path))
