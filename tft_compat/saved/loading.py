"""Loads a transform_fn's SavedModel, whichever release of either library wrote it."""

import contextlib
import importlib
import os

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from tft_compat import py_func
from tft_compat.core import front_ends
from tft_compat.saved import extras, files, retired_ops, vocabulary_sizes

# A graph may use the ops that these register on import.
_OP_PACKAGES = ("tensorflow_text", "struct2tensor", "tensorflow_decision_forests")
# The collection in which tf.Transform keeps the functions of its apply_pyfunc.
_FOREIGN_PICKLES = "pyfuncs"


class TrustedPath(str):
    """The path of a model whose pickles may run: this pipeline made it, or the user said so."""

    __slots__ = ()


def read_model(model_dir: str) -> saved_model_pb2.SavedModel:
    """Parses a SavedModel, without running any of it, and checks that it is a transform_fn."""
    path = os.path.join(model_dir, tf.saved_model.SAVED_MODEL_FILENAME_PB)
    as_text = os.path.join(model_dir, tf.saved_model.SAVED_MODEL_FILENAME_PBTXT)
    model = saved_model_pb2.SavedModel()
    try:
        if files.gfile.exists(path):
            model.ParseFromString(files.read(path))
        elif files.gfile.exists(as_text):
            text_format.Parse(files.read(path := as_text), model)
        else:
            raise FileNotFoundError(f"{path} does not exist, so {model_dir} is no transform_fn.")
    except (message.DecodeError, text_format.ParseError) as error:
        raise ValueError(f"{path} is truncated or damaged.") from error
    if front_ends.format_of(model) is None:
        raise ValueError(
            f"{path} is truncated, or is a SavedModel of something else than a transform_fn."
        )
    return model


def asset_names(model: saved_model_pb2.SavedModel) -> list[str]:
    """Returns the files of `assets/` that a model reads."""
    names = set()
    for meta_graph in model.meta_graphs:
        names |= {record.filename for record in meta_graph.asset_file_def}
        if tf.saved_model.ASSETS_KEY in meta_graph.collection_def:
            packed = meta_graph.collection_def[tf.saved_model.ASSETS_KEY].any_list.value
            names |= {meta_graph_pb2.AssetFileDef.FromString(x.value).filename for x in packed}
    return sorted(names)


def load_program(model_dir: str, allow_pickle: bool = False) -> front_ends.Program:
    model = read_model(model_dir)
    folder = os.path.join(model_dir, tf.saved_model.ASSETS_DIRECTORY)
    assets = [files.inside(folder, name) for name in asset_names(model)]
    for path in assets:
        if not files.gfile.exists(path):
            raise FileNotFoundError(f"The transform_fn's file {path} is missing.")
    extras.check_assets(model_dir)
    if any(_FOREIGN_PICKLES in meta_graph.collection_def for meta_graph in model.meta_graphs):
        raise ValueError(
            f"{model_dir} holds Python code that tf.Transform's apply_pyfunc pickled. It is "
            "bytecode for the Python and TensorFlow that wrote it, so it is not loaded even with "
            "allow_pickle=True. Analyze again with this library."
        )
    if not allow_pickle and any(py_func.python_nodes(m.graph_def) for m in model.meta_graphs):
        raise ValueError(
            f"{model_dir} holds pickled Python code, from apply_pyfunc. If you trust its source, "
            "pass allow_pickle=True to TFTransformOutput or ReadTransformFn."
        )
    unchecked = [] if _has_checksums(model_dir) else assets
    for path in unchecked:
        vocabulary_sizes.check_whole(path)
    try:
        program = _load(model_dir, model)
    except ValueError as error:
        # TensorFlow cannot fill a table from an empty file, and does not say which it was.
        if empty := [path for path in unchecked if not files.gfile.stat(path).length]:
            raise ValueError(f"The transform_fn's file {empty[0]} is empty.") from error
        raise
    sizes = vocabulary_sizes.expected(program, model_dir) if unchecked else {}
    for path in unchecked:
        vocabulary_sizes.check(path, sizes)
    return program


def expected_vocabulary_sizes(model_dir: str) -> vocabulary_sizes.Sizes:
    """Returns what a model with no checksums tells of its vocabularies, without filling tables."""
    if _has_checksums(model_dir):
        return {}
    with tf.Graph().as_default():
        try:
            program = _load(model_dir, read_model(model_dir))
        except (FileNotFoundError, RuntimeError, ValueError):
            # The vocabularies of a model that cannot run here are still worth reading.
            return {}
        return vocabulary_sizes.expected(program, model_dir)


def _has_checksums(model_dir: str) -> bool:
    return extras.read_statistics(model_dir) is not None


def _load(model_dir: str, model: saved_model_pb2.SavedModel) -> front_ends.Program:
    _import_op_packages()
    try:
        return front_ends.load(model_dir, model, _repair)
    except tf.errors.OpError as error:
        raise ValueError(f"Cannot load the transform_fn in {model_dir}: {error.message}") from error


def _import_op_packages() -> None:
    for package in _OP_PACKAGES:
        with contextlib.suppress(ImportError):
            importlib.import_module(package)


def _repair(graph_def: front_ends.GraphDef) -> None:
    retired_ops.repair(graph_def)
    py_func.reconnect(graph_def)
