"""Traces a preprocessing_fn, checks what it returns, and orders its analyzers into phases."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tft_compat.core.analyzer import FileOutput
from tft_compat.core.front_ends import GraphDef, Program, Tracer
from tft_compat.core.recording import Annotations, Call, Recording, Results
from tft_compat.core.subgraph import inputs_needed
from tft_compat.core.tensors import is_composite, values_of
from tft_compat.core.wiring import Wiring, node_of

PreprocessingFn = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclasses.dataclass
class Plan:
    """All that a trace found, without the graph. It can be pickled."""

    calls: dict[str, Call]
    annotations: Annotations
    # The tensor that holds each output's values, as the user's function returned it.
    values: dict[str, str]
    hidden_reads: dict[str, list[str]]

    @property
    def phases(self) -> int:
        return max((call.phase + 1 for call in self.calls.values()), default=0)


@dataclasses.dataclass
class Trace:
    program: Program
    plan: Plan

    @functools.cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.program.graph_def, self.program.initializers, self.plan.hidden_reads)

    def rewired(self, results: Results) -> "Trace":
        """Binds results without calling the user's function again."""
        values: dict[str, Any] = {}
        files: dict[str, str] = {}
        for name, result in results.items():
            call = self.plan.calls[name]
            for output in call.analyzer.outputs():
                if output.name in call.stand_ins:
                    target = files if isinstance(output, FileOutput) else values
                    target[call.stand_ins[output.name]] = result[output.name]
        return Trace(self.program.bind(values, files), self.plan)


def trace(
    fn: PreprocessingFn,
    specs: Mapping[str, tf.TypeSpec],
    tracer: Tracer,
    results: Results,
    temp_dir: str,
) -> Trace:
    """Calls `fn`, with constants for the analyzers in `results` and stand-ins for the others."""
    recording = Recording(tracer, results, temp_dir)
    values: dict[str, str] = {}
    as_written = GraphDef()

    def recorded(inputs: dict[str, Any]) -> dict[str, Any]:
        recording.inputs = list(inputs.values())
        with recording.active():
            outputs = _checked(fn(inputs), recording)
        values.update({name: values_of(value).name for name, value in outputs.items()})
        # tf.function is about to add control edges, which say nothing of what needs what.
        as_written.CopyFrom(tracer.graph.as_graph_def())
        return outputs

    program = tracer.trace(recorded, specs)
    hidden = tracer.hidden_reads
    plan = Plan(recording.calls, recording.annotations, values, hidden)
    written = {node.name for node in as_written.node}
    hidden = {name: sources for name, sources in hidden.items() if name in written}
    _assign_phases(program, plan, Wiring(as_written, program.initializers, hidden))
    return Trace(program, plan)


def _checked(outputs: Any, recording: Recording) -> dict[str, Any]:
    if not isinstance(outputs, Mapping):
        raise ValueError(
            "A `preprocessing_fn` must return a "
            f"Dict[str, Union[tf.Tensor, tf.SparseTensor, tf.RaggedTensor]]. Got: {outputs}"
        )
    checked = {}
    for name, value in outputs.items():
        if not isinstance(name, str):
            raise ValueError(f"Output names must be strings. Got: {name!r}")
        if not is_composite(value) and not recording.owns(value):
            try:
                value = tf.identity(value)
            except (TypeError, ValueError) as error:
                kind = type(value).__name__
                raise ValueError(f"Output {name!r} must be a tensor. Got: {kind}") from error
        checked[name] = value
    return checked


def _assign_phases(program: Program, plan: Plan, wiring: Wiring) -> None:
    """Puts each analyzer one phase after the latest one that it depends on."""
    owners = {node: call for call in plan.calls.values() for node in call.stand_ins.values()}
    features = {node_of(p): name for name, (_, parts) in program.inputs.items() for p in parts}
    # A function can only use a result after asking for it, so the calls are already in order.
    for call in plan.calls.values():
        nodes = wiring.ancestors(call.inputs.values(), follow_control=True)
        call.phase = max((owners[node].phase + 1 for node in nodes if node in owners), default=0)
        call.columns = tuple(sorted({features[node] for node in nodes if node in features}))
    if program.initializers and (needed := inputs_needed(program, wiring, program.initializers)):
        raise ValueError(
            f"A table's initializer depends on the input features {needed}. A table is filled "
            "once, so its contents must be constants or analyzers' results."
        )


def check_outputs(traced: Trace) -> None:
    """Refuses outputs that have no row for each instance, such as an analyzer's bare result."""
    program, wiring = traced.program, traced.wiring
    if not program.outputs:
        raise ValueError("The preprocessing function returned an empty dict.")
    batched = wiring.descendants(node_of(p) for _, parts in program.inputs.values() for p in parts)
    stand_ins = [node for call in traced.plan.calls.values() for node in call.stand_ins.values()]
    analyzed = wiring.descendants(stand_ins)
    for name, (spec, parts) in program.outputs.items():
        nodes = set(map(node_of, parts))
        if spec.shape.rank == 0 or (batched.isdisjoint(nodes) and not analyzed.isdisjoint(nodes)):
            raise ValueError(
                f"Output {name!r} has no batch dimension. To repeat a value on every row, "
                "broadcast it, as in `tf.zeros_like(x) + tft.mean(x)`."
            )


def check_same_analyzers(first: Plan, again: Plan) -> None:
    """Refuses a second trace whose analyzers differ: it would get other analyzers' results."""

    def is_same(name: str) -> bool:
        before, after = first.calls.get(name), again.calls.get(name)
        if before is None or after is None or type(before.analyzer) is not type(after.analyzer):
            return False
        # One that has run no longer reads the features that only its checks needed.
        return set(after.columns) <= set(before.columns)

    if changed := sorted(name for name in {*first.calls, *again.calls} if not is_same(name)):
        raise RuntimeError(
            f"The order of analyzers in the preprocessing_fn appears to be non-deterministic: "
            f"{changed[:5]} changed between two calls. Iterate in a fixed order (not over a set), "
            "or give each analyzer and mapper a unique `name`."
        )
