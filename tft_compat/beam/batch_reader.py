"""Reads a record batch's features as the arrays that a program is fed."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from tfx_bsl.tfxio import tensor_adapter
from tfx_bsl.tfxio.tensor_representation_util import GetSourceColumnsFromTensorRepresentation

from tft_compat.core import list_arrays
from tft_compat.core.subgraph import parts_of


def _size(dense: Any) -> int:
    return math.prod(dim.size for dim in dense.dense_tensor.shape.dim)


class BatchReader:
    """Reads features as arrays. Plain columns take a short cut; tfx-bsl converts the others."""

    def __init__(self, config: tensor_adapter.TensorAdapterConfig) -> None:
        self.config = config
        self._adapters: dict[str, tuple[pa.Schema, tensor_adapter.TensorAdapter]] = {}
        adapter = tensor_adapter.TensorAdapter(config)
        self.specs: dict[str, tf.TypeSpec] = dict(adapter.OriginalTypeSpecs())

    def dense_columns(self) -> dict[str, int]:
        """Returns the row length of each column that only dense features read."""
        dense, others = {}, set[str]()
        for representation in self.config.tensor_representations.values():
            if representation.HasField("dense_tensor") and _size(representation):
                dense[representation.dense_tensor.column_name] = _size(representation)
            else:
                paths = GetSourceColumnsFromTensorRepresentation(representation)
                others.update(path.steps()[0] for path in paths)
        return {name: size for name, size in dense.items() if name not in others}

    def flat_values(self, batch: pa.RecordBatch, name: str) -> pa.Array | None:
        """Returns a dense or VarLen feature's values, if its column holds just those."""
        representation = self.config.tensor_representations[name]
        kind = representation.WhichOneof("kind")
        if kind not in ("dense_tensor", "varlen_sparse_tensor"):
            return None
        column_name = getattr(representation, kind).column_name
        if (index := batch.schema.get_field_index(column_name)) < 0:
            raise ValueError(
                f"Feature {name!r} needs the column {column_name!r}, which a batch lacks."
            )
        column = batch.column(index)
        if not list_arrays.is_list(column.type):
            return None
        if kind == "dense_tensor" and not list_arrays.has_length(
            column, size := _size(representation)
        ):
            if not pa.types.is_nested(column.type.value_type):
                has_default = representation.dense_tensor.HasField("default_value")
                lengths = pc.list_value_length(column).fill_null(size * has_default).to_numpy()
                if (lengths != size).any():
                    raise ValueError(
                        f"Feature {name!r} must have {size} value(s) in every row. "
                        f"Got a row with {lengths[lengths != size][0]}."
                    )
            return None
        values = column.flatten()
        if values.null_count:
            raise ValueError(f"Feature {name!r} has a null among the values of a row.")
        if isinstance(values, pa.DictionaryArray) and len(values.dictionary) < len(values):
            return values
        return values.cast(pa.large_binary()) if self.specs[name].dtype == tf.string else values

    def arrays(self, batch: pa.RecordBatch, name: str) -> list[np.ndarray]:
        """Returns a feature's arrays in tf.nest's order."""
        spec, values = self.specs[name], self.flat_values(batch, name)
        if values is not None and isinstance(spec, tf.TensorSpec):
            if isinstance(values, pa.DictionaryArray):
                # One Python object for each distinct string, not for each value.
                flat = values.dictionary.to_numpy(zero_copy_only=False)[values.indices.to_numpy()]
            else:
                flat = values.to_numpy(zero_copy_only=False)
            return [flat.reshape(batch.num_rows, *spec.shape[1:])]
        schema, adapter = self._adapters.get(name, (None, None))
        if adapter is None or schema != batch.schema:
            # A source may drop or reorder columns that the config lists.
            representation = {name: self.config.tensor_representations[name]}
            config = tensor_adapter.TensorAdapterConfig(batch.schema, representation)
            adapter = tensor_adapter.TensorAdapter(config)
            self._adapters[name] = (batch.schema, adapter)
        return parts_of(adapter.ToBatchTensors(batch, produce_eager_tensors=False)[name])
