"""Builds the Beam graph of an analysis: its phases, then the export."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
import numpy as np

from tft_compat.analyzers.custom import CacheablePTransformAnalyzer
from tft_compat.beam import exporting, external, phases, windows
from tft_compat.beam.context import Context
from tft_compat.beam.datasets import InputFormat
from tft_compat.beam.job import Job
from tft_compat.beam.tft_beam_io.beam_metadata_io import BeamDatasetMetadata
from tft_compat.core.analyzer import Analyzer, ExternalAnalyzer
from tft_compat.core.recording import Call
from tft_compat.core.tracing import PreprocessingFn
from tft_compat.tf_metadata import schema_inference
from tft_compat.tf_metadata.dataset_metadata import DatasetMetadata

TransformFn = tuple[beam.PCollection, BeamDatasetMetadata]


class Analysis:
    def __init__(self, fn: PreprocessingFn, input_format: InputFormat, v1: bool) -> None:
        self.job = Job(fn, input_format, v1, Context.create_base_temp_dir())
        self.trace = self.job.traced(0, {})
        self._metadata = DatasetMetadata(schema_inference.infer_schema(self.trace, final=False))
        # PCollections of the names and results of analyzers, from the phases built so far.
        self.finished: list[beam.PCollection] = []

    def calls(self, phase: int) -> list[Call]:
        return [call for call in self.trace.plan.calls.values() if call.phase == phase]

    def _side_inputs(self, phase: int) -> list[Any]:
        return [beam.pvalue.AsIter(results) for results in self.finished] if phase else []

    def reduce(
        self, batches: beam.PCollection, calls: Sequence[Call], label: str
    ) -> beam.PCollection:
        """Returns the states of built-in analyzers of one phase, by shard."""
        phase = calls[0].phase
        step = phases.Reduce(self.job, phase, [call.name for call in calls])
        reduce = beam.ParDo(step, *self._side_inputs(phase))
        return windows.as_one(batches, label) | f"{label}/Reduce" >> reduce.with_output_types(
            phases.SHARD_TYPE
        )

    def tensors(self, batches: beam.PCollection, call: Call, label: str) -> beam.PCollection:
        """Returns what a user's own analyzer takes."""
        step = phases.Tensors(self.job, call.phase, [call.name])
        arrays = beam.typehints.Tuple[(np.ndarray,) * len(call.inputs)]
        tensors = beam.ParDo(step, *self._side_inputs(call.phase)).with_output_types(arrays)
        return windows.as_one(batches, label) | f"{label}/Tensors" >> tensors

    def apply(self, data: beam.PCollection, ptransform: beam.PTransform, label: str) -> Any:
        return external.apply(data, ptransform, label, self.job.temp_dir)

    def finish_cacheable(self, accumulators: beam.PCollection, call: Call) -> beam.PCollection:
        assert isinstance(call.analyzer, ExternalAnalyzer)
        _, merge, extract, _ = call.analyzer.ptransform
        merged = self.apply(accumulators, merge, f"{call.name}/Merge")
        outputs = self.apply(merged, extract, f"{call.name}/Extract")
        return external.result_of(call, outputs, f"{call.name}/Result")

    def results(self, batches: beam.PCollection, calls: Sequence[Call]) -> list[beam.PCollection]:
        """Runs analyzers of one phase."""
        results = []
        if built_in := [call for call in calls if isinstance(call.analyzer, Analyzer)]:
            label = f"Phase{calls[0].phase}"
            results.append(phases.finish(self.reduce(batches, built_in, label), self.job, label))
        for call in calls:
            if isinstance(call.analyzer, ExternalAnalyzer):
                tensors = self.tensors(batches, call, call.name)
                ptransform = call.analyzer.ptransform
                if isinstance(ptransform, CacheablePTransformAnalyzer):
                    made = self.apply(tensors, ptransform[0], f"{call.name}/Accumulate")
                    results.append(self.finish_cacheable(made, call))
                else:
                    outputs = self.apply(tensors, ptransform, f"{call.name}/Analyze")
                    results.append(external.result_of(call, outputs, f"{call.name}/Result"))
        return results

    def run(self, batches: Callable[[], beam.PCollection], first_phase: int = 0) -> None:
        """Builds the phases. `batches` returns the data, for one more pass."""
        for phase in range(first_phase, self.trace.plan.phases):
            self.finished += self.results(batches(), self.calls(phase))

    def export(self, pipeline: beam.Pipeline) -> TransformFn:
        step = beam.Map(
            exporting.export, self.job, Context.get_save_options(), *self._side_inputs(1)
        ).with_output_types(Any)
        exported = pipeline | "Once" >> beam.Impulse() | "Export" >> step
        path = exported | "Path" >> beam.Map(operator.itemgetter(0))
        deferred = exported | "Metadata" >> beam.Map(operator.itemgetter(1))
        asset_map = self.trace.plan.annotations.asset_map
        return path, BeamDatasetMetadata(self._metadata, deferred, asset_map)
