"""Computes a program's tensors from record batches."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from tfx_bsl.tfxio import tensor_adapter
from tfx_bsl.tfxio.tensor_representation_util import GetSourceColumnsFromTensorRepresentation

from tft_compat.beam import batching, threads
from tft_compat.core.front_ends import Program
from tft_compat.core.subgraph import Subgraph, parts_of
from tft_compat.core.wiring import Wiring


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
        if not isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            return None
        if kind == "dense_tensor" and not batching.has_length(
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

    def __call__(self, batch: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, dict[str, Any]]]:
        """Yields each slice of the batch, and its tensors by name."""
        pieces = list(batching.slices(batch, self._rows))
        return zip(pieces, threads.map_in_order(self._evaluate, pieces), strict=True)

    def _evaluate(self, batch: pa.RecordBatch) -> dict[str, Any]:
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
