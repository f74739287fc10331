"""Trained TF 1 models inside a preprocessing_fn. Their variables become constants."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tft_compat.core import files, front_ends, recording
from tft_compat.core.wiring import Wiring


def _frozen(session: tf.compat.v1.Session, fetches: Sequence[str]) -> Any:
    graph_def = session.graph.as_graph_def()
    front_ends.freeze_variables(graph_def, session)
    return Wiring(graph_def).prune(fetches, (), ())


def _one(names: Sequence[str], what: str, argument: str) -> str:
    if len(names) != 1:
        raise ValueError(f"The SavedModel has the {what} {sorted(names)}. Choose with {argument}.")
    return names[0]


@recording.public_mapper
def apply_saved_model(
    model_dir: str,
    inputs: tf.Tensor | Mapping[str, tf.Tensor],
    tags: Sequence[str],
    signature_name: str | None = None,
    output_keys_in_signature: Sequence[str] | None = None,
) -> tf.Tensor | list[tf.Tensor]:
    """Applies a signature of a SavedModel. Returns a list if `output_keys_in_signature` is given.

    The signature, the names of its inputs and the outputs may each be left out if there is one.
    """
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        meta_graph = tf.compat.v1.saved_model.load(session, tags, model_dir)
        signatures = {k: v for k, v in meta_graph.signature_def.items() if not k.startswith("__")}
        name = signature_name or _one(list(signatures), "signatures", "signature_name")
        if name not in signatures:
            raise ValueError(
                f"The SavedModel has no signature {name!r}, only {sorted(signatures)}."
            )
        signature = signatures[name]
        if not isinstance(inputs, Mapping):
            inputs = {_one(list(signature.inputs), "inputs", "a dict of inputs"): inputs}
        if inputs.keys() != set(signature.inputs):
            raise ValueError(
                f"inputs must have the keys {sorted(signature.inputs)}. Got: {sorted(inputs)}"
            )
        keys = output_keys_in_signature or [
            _one(list(signature.outputs), "outputs", "output_keys_in_signature")
        ]
        if unknown := set(keys) - set(signature.outputs):
            raise ValueError(f"The signature has no outputs {sorted(unknown)}.")
        fetches = [signature.outputs[key].name for key in keys]
        collections = tf.compat.v1.GraphKeys
        tables = [
            getattr(x, "op", x).name for x in graph.get_collection(collections.TABLE_INITIALIZERS)
        ]
        folder = os.path.join(model_dir, tf.saved_model.ASSETS_DIRECTORY)
        assets = {k: files.inside(folder, v) for k, v in front_ends.asset_names(meta_graph).items()}
        graph_def = _frozen(session, fetches + tables)
    values = {signature.inputs[key].name: tensor for key, tensor in inputs.items()}
    if assets:
        values |= {f"{node}:0": recording.current().tracer.file(p) for node, p in assets.items()}
    results = front_ends.inline(graph_def, values, fetches + tables)
    outputs, initializers = results[: len(fetches)], results[len(fetches) :]
    # In a tf.function, the initializers run before the lookups, in the order of the graph.
    if not tf.inside_function():
        tf.compat.v1.get_collection_ref(collections.TABLE_INITIALIZERS).extend(initializers)
    return outputs if output_keys_in_signature else outputs[0]


@recording.public_mapper
def apply_function_with_checkpoint(
    fn: Callable[..., Any],
    inputs: Sequence[tf.Tensor],
    checkpoint: str,
    include: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
) -> Any:
    """Applies a function whose variables are in a checkpoint. It may not make tables.

    `include` and `exclude` list the scopes of the variables to restore.
    """
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        placeholders = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in inputs]
        outputs = fn(*placeholders)
        if tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS):
            raise ValueError("Models with table init ops are not supported.")
        chosen = {
            v.ref() for scope in include or [""] for v in tf.compat.v1.global_variables(scope)
        }
        chosen -= {v.ref() for scope in exclude or [] for v in tf.compat.v1.global_variables(scope)}
        session.run(tf.compat.v1.global_variables_initializer())
        if chosen:
            tf.compat.v1.train.Saver([v.deref() for v in chosen]).restore(session, checkpoint)
        fetches = [tensor.name for tensor in tf.nest.flatten(outputs)]
        graph_def = _frozen(session, fetches)
    values = {p.name: x for p, x in zip(placeholders, inputs, strict=True)}
    return tf.nest.pack_sequence_as(outputs, front_ends.inline(graph_def, values, fetches))
