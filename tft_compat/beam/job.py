"""A preprocessing_fn on its way from the launcher to the workers."""

import dataclasses
import os
import uuid
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from tft_compat.beam import process_cache
from tft_compat.beam.datasets import InputFormat
from tft_compat.beam.packed import Packed
from tft_compat.core import front_ends, tracing
from tft_compat.core.analyzer import Analyzer
from tft_compat.core.recording import Results
from tft_compat.core.tracing import Plan, Trace
from tft_compat.saved import loading

T = TypeVar("T")
# For each earlier phase, or user's analyzer, the names and results of what has finished.
Finished = Iterable[Iterable[tuple[str, Any]]]


@dataclasses.dataclass
class _Contents:
    plan: Plan
    input_format: InputFormat
    tracer_type: Callable[[], front_ends.Tracer]
    # None if the front end rewires the launch graph, which then waits in the temp directory.
    fn: tracing.PreprocessingFn | None


class Job:
    """One analysis. Each worker process binds the function once for each phase."""

    def __init__(
        self, fn: tracing.PreprocessingFn, input_format: InputFormat, v1: bool, base_dir: str
    ) -> None:
        self.temp_dir = os.path.join(base_dir, uuid.uuid4().hex)
        tracer_type = front_ends.tracer_type(v1)
        tracer = tracer_type()
        trace = tracing.trace(fn, input_format.reader.specs, tracer, {}, self.temp_dir)
        tracing.check_outputs(trace)
        if not tracer.binds_by_tracing:
            trace.program.export(self._launch_dir)
        shipped = fn if tracer.binds_by_tracing else None
        self._contents = Packed(_Contents(trace.plan, input_format, tracer_type, shipped))
        self.id = self._contents.id
        process_cache.get(self.id, 0, lambda: trace)

    @property
    def _launch_dir(self) -> str:
        return os.path.join(self.temp_dir, "launch")

    @property
    def plan(self) -> Plan:
        return self._contents.get().plan

    @property
    def input_format(self) -> InputFormat:
        return self._contents.get().input_format

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        return self._contents.cached(key, make)

    def analyzer(self, name: str) -> Analyzer:
        analyzer = self.plan.calls[name].analyzer
        if not isinstance(analyzer, Analyzer):
            raise ValueError(f"The PTransform of the analyzer {name!r} gave no output.")
        return analyzer

    def results(self, phase: int, finished: Finished) -> Results:
        """Returns the results of the phases before this one, given those that saw any data."""
        results = {name: result for group in finished for name, result in group}
        for name, call in self.plan.calls.items():
            if call.phase < phase and name not in results:
                analyzer = self.analyzer(name)
                results[name] = analyzer.finish(analyzer.empty(), self.temp_dir)
        return results

    def traced(self, phase: int, results: Results) -> Trace:
        """Returns the function with `results` bound, ready for a phase or for export."""
        return process_cache.get(self.id, phase, lambda: self._bind(phase, results))

    def _bind(self, phase: int, results: Results) -> Trace:
        contents = self._contents.get()
        if contents.fn is not None:
            specs, tracer = contents.input_format.reader.specs, contents.tracer_type()
            trace = tracing.trace(contents.fn, specs, tracer, results, self.temp_dir)
            tracing.check_same_analyzers(contents.plan, trace.plan)
            return trace
        if phase:
            return self.traced(0, {}).rewired(results)
        # This pipeline's own launcher wrote it.
        return Trace(loading.load_program(self._launch_dir, allow_pickle=True), contents.plan)
