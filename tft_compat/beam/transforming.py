"""Applies a transform_fn to record batches, on the workers."""

from collections.abc import Collection, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tft_compat.beam import common, passthrough, process_cache
from tft_compat.beam.datasets import InputFormat
from tft_compat.beam.evaluator import Evaluator
from tft_compat.beam.packed import Packed
from tft_compat.beam.tft_beam_io.beam_metadata_io import BeamDatasetMetadata, final_metadata
from tft_compat.coders.features import Layout
from tft_compat.coders.instances import arrow_to_instances
from tft_compat.coders.tensors_to_arrow import TensorsToArrow
from tft_compat.core import front_ends
from tft_compat.core.subgraph import feature_of, inputs_needed
from tft_compat.core.wiring import Wiring
from tft_compat.saved import loading
from tft_compat.tf_metadata import schema_utils
from tft_compat.tf_metadata.dataset_metadata import DatasetMetadata

_MAX_OUTPUT_BYTES = 200 << 20


def _load(path: str) -> tuple[front_ends.Program, Wiring]:
    with front_ends.eager_mode():
        program = loading.load_program(
            str(path), allow_pickle=isinstance(path, loading.TrustedPath)
        )
    return program, Wiring(program.graph_def, program.initializers)


class _Transformer:
    def __init__(
        self, program: front_ends.Program, wiring: Wiring, source: InputFormat, schema: Any
    ) -> None:
        self.layout, self._converter = Layout(schema), TensorsToArrow(schema)
        specs = schema_utils.schema_as_feature_spec(schema).feature_spec
        if unknown := sorted(specs.keys() - program.outputs.keys()):
            raise ValueError(f"The schema lists {unknown}, which the transform_fn does not output.")
        self._outputs = {name: program.outputs[name] for name in specs}
        tensors = [part for _, parts in self._outputs.values() for part in parts]
        for name in inputs_needed(program, wiring, tensors):
            _check_input(name, program.inputs[name][0], source)
        flat = {
            parts[0]
            for spec, parts in self._outputs.values()
            if isinstance(spec, tf.TensorSpec) and spec.shape[1:].num_elements()
        }
        flat -= {
            p for s, ps in self._outputs.values() if not isinstance(s, tf.TensorSpec) for p in ps
        }
        self.evaluator = Evaluator(program, wiring, source.reader, tensors, flat, source.batch_size)

    def to_arrow(self, tensors: dict[str, Any], check_left_aligned: bool) -> pa.RecordBatch:
        outputs = {
            name: feature_of(spec, [tensors[part] for part in parts])
            for name, (spec, parts) in self._outputs.items()
        }
        return self._converter.convert(outputs, check_left_aligned)


def _check_input(name: str, expected: tf.TypeSpec, source: InputFormat) -> None:
    if name not in source.reader.config.tensor_representations:
        raise ValueError(
            f"The transform_fn needs the feature {name!r}, which the input metadata lacks. "
            "Add it, or leave out what depends on it with exclude_outputs."
        )
    if not expected.is_compatible_with(given := source.reader.specs[name]):
        raise ValueError(f"The transform_fn takes the feature {name!r} as {expected}. Got: {given}")


class _Transform(beam.DoFn):
    def __init__(self, source: InputFormat, as_batches: bool) -> None:
        self._source, self._as_batches = Packed(source), as_batches
        self._passthrough_keys = sorted(source.passthrough_keys)

    def _transformer(self, path: str, metadata: DatasetMetadata) -> _Transformer:
        def make() -> _Transformer:
            # A stored path may be written again, so only this step reuses what it loads there.
            program, wiring = process_cache.peek(path, "exported") or _load(path)
            return _Transformer(program, wiring, self._source.get(), metadata.schema)

        return self._source.cached(path, make)

    @beam.typehints.no_annotations
    def process(self, batch: pa.RecordBatch, path: str, metadata: DatasetMetadata) -> Iterator[Any]:
        transformer = self._transformer(path, metadata)
        for piece, tensors in transformer.evaluator(batch):
            output = transformer.to_arrow(tensors, check_left_aligned=not self._as_batches)
            common.count("transform_output_rows", output.num_rows)
            columns, constants = passthrough.split(piece, self._passthrough_keys, output)
            if self._as_batches:
                if columns:
                    names = [*output.schema.names, *columns]
                    output = pa.RecordBatch.from_arrays([*output.columns, *columns.values()], names)
                yield from ((half, constants) for half in _halves(output))
                continue
            rows = arrow_to_instances(output, transformer.layout)
            for key, column in (columns | constants).items():
                cells = np.resize(column.to_numpy(zero_copy_only=False), len(rows))
                for row, cell in zip(rows, cells, strict=True):
                    row[key] = cell
            yield from rows


def _halves(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Keeps each element well below the size that runners can carry."""
    if batch.num_rows < 2 or batch.get_total_buffer_size() < _MAX_OUTPUT_BYTES:
        yield batch
    else:
        for rows in np.array_split(np.arange(batch.num_rows), 2):
            yield from _halves(batch.take(rows))


def _without(metadata: Any, excluded: Collection[str]) -> DatasetMetadata:
    specs, domains = schema_utils.schema_as_feature_spec(metadata.schema)
    if unknown := sorted(set(excluded) - specs.keys()):
        raise ValueError(f"exclude_outputs names {unknown}, but the outputs are: {sorted(specs)}")
    return DatasetMetadata.from_feature_spec(
        {name: spec for name, spec in specs.items() if name not in excluded},
        {name: domain for name, domain in domains.items() if name not in excluded},
    )


def transform(
    batches: beam.PCollection,
    source: InputFormat,
    transform_fn: tuple[beam.PCollection, Any],
    excluded: Collection[str],
    as_batches: bool,
) -> tuple[beam.PCollection, DatasetMetadata]:
    path, metadata = transform_fn
    deferred = getattr(metadata, "deferred_metadata", None)
    if excluded:
        if deferred is not None:
            deferred = deferred | "ExcludeOutputs" >> beam.Map(_without, excluded)
        asset_map = getattr(metadata, "asset_map", None)
        metadata = BeamDatasetMetadata(_without(metadata, excluded), deferred, asset_map)
    side_inputs = beam.pvalue.AsSingleton(path), final_metadata(metadata)
    step = beam.ParDo(_Transform(source, as_batches), *side_inputs)
    return batches | "Transform" >> step.with_output_types(Any), metadata
