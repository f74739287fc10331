"""The last step of an analysis: binds every result and saves the model."""

import collections
import os
from typing import Any

import apache_beam as beam
import tensorflow as tf

from tft_compat.beam import common, process_cache
from tft_compat.beam.job import Job
from tft_compat.core.files import new_path
from tft_compat.core.tracing import Trace
from tft_compat.saved import extras
from tft_compat.saved.loading import TrustedPath
from tft_compat.tf_metadata import metadata_io, schema_inference
from tft_compat.tf_metadata.dataset_metadata import DatasetMetadata


@beam.typehints.no_annotations
def export(
    _: bytes, job: Job, options: tf.saved_model.SaveOptions | None, *finished: Any
) -> tuple[str, DatasetMetadata]:
    phases = job.plan.phases
    results = job.results(phases, finished)
    trace = job.traced(phases, results)
    metadata = DatasetMetadata(schema_inference.infer_schema(trace, final=True))
    path = TrustedPath(new_path(job.temp_dir, "transform_fn"))
    trace.program.export(str(path), options)
    extras.write_statistics(path, job.plan, results)
    extras.write_checksums(path)
    if (raw_schema := job.input_format.raw_schema) is not None:
        metadata_io.write_metadata(raw_schema, os.path.join(path, extras.RAW_METADATA))
    _count_usage(trace)
    process_cache.forget(job.id)
    # A transform step in this process can skip loading the model back.
    process_cache.get(path, "exported", lambda: (trace.program, trace.wiring))
    return path, metadata


def _count_usage(trace: Trace) -> None:
    for name, calls in trace.plan.annotations.api_calls.items():
        common.count(name, calls)
    inputs = trace.program.inputs
    analyzed = {column for call in trace.plan.calls.values() for column in call.columns}
    kinds = {tf.SparseTensorSpec: "sparse_tensor", tf.RaggedTensorSpec: "ragged_tensor"}
    for group, features in {
        "analyze_input_tensors": [inputs[name] for name in analyzed],
        "transform_input_tensors": list(inputs.values()),
        "transform_output_tensors": list(trace.program.outputs.values()),
    }.items():
        found = collections.Counter(kinds.get(type(spec), "dense_tensor") for spec, _ in features)
        for kind, count in found.items():
            common.count(kind, count, f"{common.METRICS_NAMESPACE}.{group}")
