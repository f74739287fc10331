"""Lifts the tables and files of a Session graph out into trackable objects.

A Session fills tables when it starts. Eager code and exported models have no such moment.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tft_compat.core import front_ends
from tft_compat.core.subgraph import Subgraph
from tft_compat.core.wiring import Wiring


class _Root(front_ends.Table):
    """Owns a transform's tables and files, and fills the tables when an exported model loads.

    It is an empty table itself, because only resources get a step on loading, and Keras 3 exports
    only the resources that it finds in a model, with what they hold.
    """

    def __init__(self, before_export: Callable[[], None]) -> None:
        super().__init__(tf.int64, tf.int64)
        self._before_export = before_export
        # A resource does not track its attributes, and has no public way to be told of one.
        self.owned = self._track_trackable(tf.__internal__.tracking.AutoTrackable(), "owned")
        self.fill: Callable[[], Any] = lambda: None

    def _initialize(self) -> Any:
        # Only saving calls this.
        self._before_export()
        return self.fill()


def hoist(
    program: front_ends.Program, wiring: Wiring, before_export: Callable[[], None]
) -> tuple[Any, dict[str, tf.Tensor]]:
    """Returns an object that owns the program's outside values, and those by tensor name.

    Call it in the outermost context. In a graph, the usual collections get the tables and files.
    """
    root = _Root(before_export)
    root.resource_handle  # noqa: B018 (the property creates it)
    root.owned.loaded = program.root
    captures = dict(program.captures)
    by_path = {path: tf.saved_model.Asset(path) for path in set(program.assets.values())}
    root.owned.assets = assets = [by_path[path] for path in sorted(by_path)]
    captures |= {f"{node}:0": by_path[path].asset_path for node, path in program.assets.items()}
    if program.initializers:
        tables: dict[bytes, front_ends.Table] = {}
        for name, node in wiring.nodes.items():
            if node.op == "HashTableV2":
                types = (tf.as_dtype(node.attr[key].type) for key in ("key_dtype", "value_dtype"))
                key = node.attr["shared_name"].s or name.encode()
                if key not in tables:
                    tables[key] = front_ends.Table(*types)
                captures[f"{name}:0"] = tables[key].resource_handle
        root.owned.tables = list(tables.values())
        root.fill = _filler(program, wiring, captures)
        started = root.fill()
        if not tf.executing_eagerly():
            tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, started)
    if not tf.executing_eagerly():
        listed = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.ASSET_FILEPATHS)
        known = set(map(id, listed))
        listed += [asset.asset_path for asset in assets if id(asset.asset_path) not in known]
    return root, captures


def _filler(
    program: front_ends.Program, wiring: Wiring, captures: dict[str, tf.Tensor]
) -> Callable[[], Any]:
    subgraph = Subgraph(program, wiring, ())
    initializers = subgraph.initializers()
    graph_def, _ = subgraph.cut(initializers, captures)

    def fill() -> Any:
        if tf.executing_eagerly():
            return front_ends.as_function(graph_def, {}, captures, initializers)()
        return tf.group(front_ends.inline(graph_def, captures, initializers))

    return fill
