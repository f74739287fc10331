"""What this library stores in a SavedModel's `assets.extra`, which other loaders ignore."""

import hashlib
import math
import os
from typing import Any

import numpy as np
import tensorflow as tf

from tft_compat.core import documents, files
from tft_compat.core.analyzer import FileOutput
from tft_compat.core.recording import Results
from tft_compat.core.tracing import Plan

FORMAT_VERSION = 1
# A larger result is no longer readable, and slow to write.
_MOST_VALUES = 250_000
_MODEL = tf.saved_model.SAVED_MODEL_FILENAME_PB
_FOLDER = "assets.extra"
_MANIFEST = "tft_compat.json"
_ANALYZERS = "analyzers.json"
_STATISTICS_SHAPE = {str: {str: documents.nested(float, int, str)}}
RAW_METADATA = os.path.join(_FOLDER, "raw_metadata")


def write_statistics(model_dir: str, plan: Plan, results: Results) -> None:
    statistics = {
        name: {
            output.name: os.path.basename(results[name][output.name])
            if isinstance(output, FileOutput)
            else _plain(results[name][output.name])
            for output in call.analyzer.outputs()
            if isinstance(output, FileOutput) or output.shown
        }
        for name, call in sorted(plan.calls.items())
    }
    files.write_json(os.path.join(model_dir, _FOLDER, _ANALYZERS), statistics)


def write_checksums(model_dir: str) -> None:
    assets = os.path.join(model_dir, tf.saved_model.ASSETS_DIRECTORY)
    names = [x for x in files.listed(assets) if not files.gfile.isdir(os.path.join(assets, x))]
    digests = {name: files.sha256(os.path.join(assets, name)) for name in names}
    manifest = {"format_version": FORMAT_VERSION, "asset_sha256": digests}
    manifest["model_sha256"] = files.sha256(os.path.join(model_dir, _MODEL))
    files.write_json(os.path.join(model_dir, _FOLDER, _MANIFEST), manifest)


def _plain(value: Any) -> Any:
    """Returns an array as strict JSON, in which NaN and the infinities are strings."""
    array = np.asarray(value)
    if array.size > _MOST_VALUES:
        contents = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return f"an array of shape {array.shape}, SHA-256 {hashlib.sha256(contents).hexdigest()}"
    if array.dtype.kind == "f":
        # Through text, so that float32 0.1 is 0.1 and not 0.10000000149.
        short = array.astype(np.float64) if array.size > 10_000 else array.astype(str).astype(float)
        if np.isfinite(short).all():
            return short.tolist()
        array = short
    elif array.dtype.kind in "iub":
        return array.tolist()

    def item(x: Any) -> Any:
        if isinstance(x, bytes):
            return x.decode(errors="backslashreplace")
        return x if isinstance(x, float) and math.isfinite(x) else str(x)

    return np.asarray(np.frompyfunc(item, 1, 1)(array.astype(object)), object).tolist()


def read_statistics(model_dir: str) -> dict[str, dict[str, Any]] | None:
    """Returns each analyzer's outputs by name, or None if tf.Transform wrote the model."""
    path = os.path.join(model_dir, _FOLDER, _ANALYZERS)
    return documents.read(path, _STATISTICS_SHAPE) if files.gfile.exists(path) else None


def check_present(asset: str) -> None:
    if not files.gfile.exists(asset) or files.gfile.isdir(asset):
        raise FileNotFoundError(f"The transform_fn's file {asset} is missing.")


def has_checksums(model_dir: str) -> bool:
    return bool(files.gfile.exists(os.path.join(model_dir, _FOLDER, _MANIFEST)))


def check_files(model_dir: str, only: str | None = None) -> None:
    """Refuses a model whose files, or whose `only` asset, are not as they were written."""
    if not has_checksums(model_dir):
        return
    path = os.path.join(model_dir, _FOLDER, _MANIFEST)
    manifest = documents.read(path, {"asset_sha256": {str: str}}, FORMAT_VERSION)
    if only is None and "model_sha256" in manifest:
        _check(os.path.join(model_dir, _MODEL), manifest["model_sha256"])
    for name, digest in manifest["asset_sha256"].items():
        asset = files.inside(os.path.join(model_dir, tf.saved_model.ASSETS_DIRECTORY), name)
        if only in (None, name):
            _check(asset, digest)


def _check(path: str, digest: str) -> None:
    check_present(path)
    if files.sha256(path) != digest:
        raise ValueError(
            f"{path} was shortened or changed after the transform_fn was written, so its results "
            "would be wrong. Restore it, or analyze again."
        )
