"""Computes a program's tensors from record batches."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tfx_bsl.tfxio import tensor_adapter

from tft_compat.beam import batching
from tft_compat.core.front_ends import Program
from tft_compat.core.subgraph import Subgraph, parts_of
from tft_compat.core.wiring import Wiring


class BatchReader:
    """Reads features as arrays. Plain columns take a short cut; tfx-bsl converts the others."""

    def __init__(self, config: tensor_adapter.TensorAdapterConfig) -> None:
        self.config = config
        self._adapters: dict[str, tuple[pa.Schema, tensor_adapter.TensorAdapter]] = {}
        adapter = tensor_adapter.TensorAdapter(config)
        self.specs: dict[str, tf.TypeSpec] = dict(adapter.OriginalTypeSpecs())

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
        if not isinstance(column, pa.ListArray | pa.LargeListArray):
            return None
        values = column.flatten()
        if kind == "dense_tensor":
            size = math.prod(dim.size for dim in representation.dense_tensor.shape.dim)
            if pa.types.is_nested(values.type):
                return None
            lengths = np.diff(column.offsets.to_numpy())
            if column.null_count or (lengths != size).any():
                has_default = representation.dense_tensor.HasField("default_value")
                lengths = column.value_lengths().fill_null(size * has_default).to_numpy()
                if (lengths != size).any():
                    raise ValueError(
                        f"Feature {name!r} must have {size} value(s) in every row. "
                        f"Got a row with {lengths[lengths != size][0]}."
                    )
                return None
        if values.null_count:
            raise ValueError(f"Feature {name!r} has a null among the values of a row.")
        return values.cast(pa.large_binary()) if self.specs[name].dtype == tf.string else values

    def arrays(self, batch: pa.RecordBatch, name: str) -> list[np.ndarray]:
        """Returns a feature's arrays in tf.nest's order."""
        spec, values = self.specs[name], self.flat_values(batch, name)
        if values is not None and isinstance(spec, tf.TensorSpec):
            return [values.to_numpy(zero_copy_only=False).reshape(batch.num_rows, *spec.shape[1:])]
        schema, adapter = self._adapters.get(name, (None, None))
        if adapter is None or schema != batch.schema:
            # A source may drop or reorder columns that the config lists.
            representation = {name: self.config.tensor_representations[name]}
            config = tensor_adapter.TensorAdapterConfig(batch.schema, representation)
            adapter = tensor_adapter.TensorAdapter(config)
            self._adapters[name] = (batch.schema, adapter)
        return parts_of(adapter.ToBatchTensors(batch, produce_eager_tensors=False)[name])


class Evaluator:
    """Runs the part of a program that some tensors need.

    Strings among the `flat` tensors come back as flat Arrow arrays. A tensor that is just an
    input never enters TensorFlow.
    """

    def __init__(
        self,
        program: Program,
        wiring: Wiring,
        reader: BatchReader,
        tensors: Iterable[str],
        flat: Collection[str],
        batch_size: int | None,
    ) -> None:
        self._reader, self._flat = reader, flat
        # The program owns the tables, which must outlive the runner.
        self._program = program
        given = [name for name in program.inputs if name in reader.config.tensor_representations]
        self._inputs = {
            part: (name, i) for name in given for i, part in enumerate(program.inputs[name][1])
        }
        self._origins = {tensor: wiring.origin(tensor) for tensor in tensors}
        computed = [origin for origin in self._origins.values() if origin not in self._inputs]
        self._runner = Subgraph(program, wiring, given).runner(computed)
        self._rows = batch_size or self._runner.max_rows

    def slices(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        return batching.slices(batch, self._rows)

    def __call__(self, batch: pa.RecordBatch) -> dict[str, Any]:
        features: dict[str, Sequence[np.ndarray]] = {}

        def array(tensor: str) -> np.ndarray:
            name, part = self._inputs[tensor]
            if name not in features:
                features[name] = self._reader.arrays(batch, name)
            return features[name][part]

        try:
            computed = self._runner({feed: array(feed) for feed in self._runner.feeds})
        except tf.errors.OpError as error:
            raise ValueError(f"The preprocessing_fn failed on a batch: {error.message}") from None
        results = {}
        for tensor, origin in self._origins.items():
            value = self._flat_strings(batch, origin) if tensor in self._flat else None
            if value is None:
                value = np.asarray(computed[origin]) if origin in computed else array(origin)
                if value.dtype.kind in "OS" and tensor in self._flat:
                    value = pa.array(value.ravel(), pa.large_binary())
            results[tensor] = value
        return results

    def _flat_strings(self, batch: pa.RecordBatch, tensor: str) -> pa.Array | None:
        if tensor in self._inputs:
            name, part = self._inputs[tensor]
            spec = self._reader.specs[name]
            if spec.dtype == tf.string and part == isinstance(spec, tf.SparseTensorSpec):
                return self._reader.flat_values(batch, name)
        return None
