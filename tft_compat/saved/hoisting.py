"""Lifts the tables and files of a Session graph out into trackable objects.

A Session fills tables when it starts. Eager code and exported models have no such moment.
"""

import uuid
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tft_compat.core import front_ends
from tft_compat.core.subgraph import Subgraph
from tft_compat.core.wiring import Wiring


class _Table(tf.saved_model.experimental.TrackableResource):
    def __init__(
        self, key_dtype: tf.DType, value_dtype: tf.DType, fill: Callable[[], Any] | None = None
    ) -> None:
        super().__init__()
        self._dtypes = (key_dtype, value_dtype)
        self._fill = fill
        self._name = uuid.uuid4().hex

    def _create_resource(self) -> tf.Tensor:
        key, value = self._dtypes
        return tf.raw_ops.HashTableV2(key_dtype=key, value_dtype=value, shared_name=self._name)

    def _initialize(self) -> Any:
        return self._fill and self._fill()

    def _destroy_resource(self) -> None:
        tf.raw_ops.DestroyResourceOp(resource=self.resource_handle, ignore_lookup_error=True)


def hoist(program: front_ends.Program, wiring: Wiring) -> tuple[Any, dict[str, tf.Tensor]]:
    """Returns an object that owns the program's outside values, and those by tensor name.

    Call it in the outermost context. In a graph, the usual collections get the tables and files.
    """
    root = tf.__internal__.tracking.AutoTrackable()
    root.loaded = program.root
    captures = dict(program.captures)
    by_path = {path: tf.saved_model.Asset(path) for path in set(program.assets.values())}
    root.assets = [by_path[path] for path in sorted(by_path)]
    captures |= {f"{node}:0": by_path[path].asset_path for node, path in program.assets.items()}
    if program.initializers:
        tables: dict[bytes, _Table] = {}
        for name, node in wiring.nodes.items():
            if node.op == "HashTableV2":
                types = (tf.as_dtype(node.attr[key].type) for key in ("key_dtype", "value_dtype"))
                table = tables.setdefault(
                    node.attr["shared_name"].s or name.encode(), _Table(*types)
                )
                captures[f"{name}:0"] = table.resource_handle
        root.tables = [*tables.values(), _filler(program, wiring, captures)]
    if not tf.executing_eagerly():
        listed = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.ASSET_FILEPATHS)
        known = set(map(id, listed))
        listed += [asset.asset_path for asset in root.assets if id(asset.asset_path) not in known]
    return root, captures


def _filler(program: front_ends.Program, wiring: Wiring, captures: dict[str, tf.Tensor]) -> _Table:
    """Fills all tables. An empty table holds the step, as only resources get one on loading."""
    subgraph = Subgraph(program, wiring, ())
    initializers = subgraph.initializers()
    graph_def, _ = subgraph.cut(initializers, captures)

    def fill() -> Any:
        if tf.executing_eagerly():
            return front_ends.as_function(graph_def, {}, captures, initializers)()
        return tf.group(front_ends.inline(graph_def, captures, initializers))

    filler = _Table(tf.int64, tf.int64, fill)
    filler.resource_handle  # noqa: B018 (the property creates it)
    started = fill()
    if not tf.executing_eagerly():
        tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, started)
    return filler
