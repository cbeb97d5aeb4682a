"""Operators that run subgraphs. A body is traced like any graph, once, and is never unrolled."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpu.errors import Invalid
from gpu.lazy.host import values_of
from gpu.lazy.tensor import Input, Reshaped, Tensor
from gpu.lazy.views import replaced
from gpu.runtime.packing import resident
from gpu.runtime.values import Value, on_host
from service.graphs.graph import Graph
from service.graphs.running import Datum, Run
from service.graphs.string_ids import holds_strings
from service.graphs.tracing import Scope, trace_graph
from service.limits import bytes_of, check_limit
from service.operators.axes import axis_in
from service.operators.containers.sequences import item, joined, piece, stacked
from service.operators.registry import operator

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def _truth(values: Sequence[Any]) -> bool:
    if len(values) != 1:
        raise Invalid(f"the condition must be one value, not {len(values)}", code="shape_mismatch")
    return bool(values[0])


def _check_arity(graph: Graph, inputs: int, outputs: int) -> None:
    """Before IR version 4, a graph lists its initializers after its inputs."""
    required = sum(name not in graph.constants.maps[0] for name in graph.inputs)
    if not required <= inputs <= len(graph.inputs) or len(graph.outputs) != outputs:
        found = f"{len(graph.inputs)} inputs and {len(graph.outputs)} outputs"
        raise Invalid(f"its subgraph has {found}, but must have {inputs} and {outputs}")


@operator("If")
def inlined_if(
    condition: Tensor, *, then_branch: Graph, else_branch: Graph, output_count: int, scope: Scope
) -> list[Tensor]:
    """A condition that is computed from data ends the segment, and is an input of the next."""
    is_given = isinstance(condition.source if isinstance(condition, Reshaped) else condition, Input)
    branch = then_branch if _truth(values_of(condition, read_inputs=is_given)) else else_branch
    _check_arity(branch, 0, output_count)
    return trace_graph(branch, [], scope)


@operator("If", mode="eager")
def if_(condition: bool, *, then_branch: Graph, else_branch: Graph, output_count: int, run: Run) -> tuple[Datum, ...]:
    branch = then_branch if condition else else_branch
    _check_arity(branch, 0, output_count)
    return tuple(run.graph(branch, {}))


def _resident(run: Run, datum: Any) -> Any:
    return datum if datum is None or isinstance(datum, list) else resident(run.device, datum)


class _Body:
    """A subgraph that runs many times. What it takes from outside is uploaded once."""

    def __init__(self, run: Run, graph: Graph, inputs: int, outputs: int) -> None:
        _check_arity(graph, inputs, outputs)
        self.graph = graph
        self.run = replace(run, scope={n: _resident(run, run.scope[n]) for n in graph.captured if n in run.scope})

    def __call__(self, *inputs: Datum) -> list[Any]:
        return self.run.graph(self.graph, dict(zip(self.graph.inputs, inputs, strict=False)))

    def scan_outputs(
        self, steps: Sequence[Sequence[Any]], axes: Sequence[int], trial: Callable[[], list[Any]]
    ) -> list[Value]:
        """Stacks the last outputs of all steps, one for each of `axes`. With no steps, `trial` runs the body."""
        first = len(self.graph.outputs) - len(axes)
        if not steps:
            blanks = self._blanks(first, trial)
            return [np.moveaxis(y, 0, axis_in(y.ndim, axis)) for y, axis in zip(blanks, axes, strict=True)]
        if any(y is None or isinstance(y, list) for step in steps for y in step):
            raise Invalid("a scan output must be a tensor", code="dtype_mismatch")
        return [stacked(self.run, column, axis) for column, axis in zip(zip(*steps, strict=True), axes, strict=True)]

    def _blanks(self, first: int, trial: Callable[[], list[Any]]) -> list[Any]:
        """Stacks of no steps. Where the declared types leave something open, a trial shows it, or else it is 0."""
        declared = [kind for _, kind in self.graph.outputs[first:]]
        if any(not kind.dtype or kind.shape is None or kind.varying_axes for kind in declared):
            try:
                return [np.empty((0, *y.shape), y.dtype) for y in trial()[first:]]
            except Invalid:
                if not all(kind.dtype for kind in declared):
                    raise
        return [
            np.empty([0, *(n if isinstance(n, int) else 0 for n in kind.shape or ())], kind.dtype.numpy)
            for kind in declared
            if kind.dtype
        ]


def _check_trips(trips: int, scan_outputs: Sequence[Datum]) -> None:
    """One step's scan outputs tell the size of all, as their shapes may not change."""
    check_limit("max_trips", trips, "the loop", "trips")
    check_limit("max_result", trips * bytes_of(scan_outputs), "what the loop gathers", "bytes")


def _has_fixed_condition(body: Graph, carried: int) -> bool:
    """Whether a body that says to go on once always will: its verdict depends on nothing that changes."""
    copied = {node.outputs[0]: node.inputs[0] for node in body.nodes if node.schema and node.schema.name == "Identity"}

    def original(name: str) -> str:
        while name in copied:
            name = copied[name]
        return name

    trip, _, *state = list(body.inputs)[: 2 + carried]
    changing = {trip, *(old for old, new in zip(state, body.output_names[1:], strict=False) if original(new) != old)}
    verdict = body.only(body.output_names[:1])
    return changing.isdisjoint(verdict.last_use) and _is_repeatable(verdict)


def _is_repeatable(graph: Graph) -> bool:
    return all(
        node.schema
        and not node.schema.name.startswith(_RANDOM)
        and all(_is_repeatable(value) for value in node.attributes.values() if isinstance(value, Graph))
        for node in graph.nodes
    )


@operator("Loop", mode="eager")
def loop(
    trips: int | None, condition: bool | None, *initial: Datum, body: Graph, output_count: int, run: Run
) -> tuple[Datum, ...]:
    """ONNX ignores the body's condition if the node has none. With no count either, only it can end the loop."""
    step = _Body(run, body, 2 + len(initial), 1 + max(output_count, len(initial)))
    is_counted = condition is None and trips is not None
    shapes = [(1,) * len(kind.shape or ()) for kind in list(body.inputs.values())[:2]]
    state, going = [_resident(run, value) for value in initial], condition is not False
    steps: list[list[Any]] = []

    def advanced() -> list[Any]:
        return step(np.full(shapes[0], len(steps), np.int64), np.full(shapes[1], going), *state)

    least_trips = trips if is_counted and trips else 0
    while (going or is_counted) and (trips is None or len(steps) < trips):
        if len(steps) == 1 and _has_fixed_condition(body, len(initial)):
            least_trips = sys.maxsize if trips is None else trips
        _check_trips(max(least_trips, len(steps) + 1), steps[0] if steps else [])
        verdict, *results = advanced()
        if getattr(verdict, "dtype", None) != np.bool_:
            raise Invalid("the body's first output must be a bool tensor", code="dtype_mismatch")
        state, going = results[: len(initial)], _truth(on_host(verdict).ravel().tolist())
        steps.append(results[len(initial) :])
    return (*state, *step.scan_outputs(steps, [0] * (output_count - len(initial)), advanced))


def _settings(name: str, given: list[int] | None, count: int) -> list[int]:
    if given is not None and len(given) != count:
        raise Invalid(f"{name} has {len(given)} entries, but must have {count}")
    if "directions" in name and not set(given or ()) <= {0, 1}:
        raise Invalid(f"{name} may only hold 0 and 1")
    return given or [0] * count


def _state_count(inputs: int, scanned: int, outputs: int) -> int:
    if not 0 < scanned <= inputs <= scanned + outputs:
        raise Invalid(f"num_scan_inputs is {scanned}, which does not fit {inputs} inputs and {outputs} outputs")
    return inputs - scanned


def _common_length(lengths: Sequence[int], what: str) -> int:
    if len(set(lengths)) > 1:
        raise Invalid(f"the {what} differ in length: {list(lengths)}", code="shape_mismatch")
    return lengths[0]


def _zeros(like: Value, shape: tuple[int, ...]) -> Value:
    return np.full(shape, "", object) if holds_strings(like) else np.zeros(shape, like.dtype)


@operator("Scan", since=9, mode="eager")
def scan(
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    output_count: int,
    run: Run,
) -> tuple[Value, ...]:
    carried = _state_count(len(inputs), num_scan_inputs, output_count)
    step = _Body(run, body, len(inputs), output_count)
    values = [resident(run.device, value) for value in inputs]
    state, sources = values[:carried], values[carried:]
    axes = _settings("scan_input_axes", scan_input_axes, len(sources))
    axes = [axis_in(len(x.shape), axis) for x, axis in zip(sources, axes, strict=True)]
    read = list(zip(sources, axes, _settings("scan_input_directions", scan_input_directions, len(axes)), strict=True))
    length = _common_length([x.shape[axis] for x, axis, _ in read], "scan inputs")
    _check_trips(length, [])
    backwards = _settings("scan_output_directions", scan_output_directions, output_count - carried)
    steps: list[list[Any]] = [[None] * len(backwards) for _ in range(length)]
    for trip in range(length):
        places = trip, length - 1 - trip
        results = step(*state, *(item(run, x, axis, places[direction]) for x, axis, direction in read))
        state = results[:carried]
        _check_trips(length, results[carried:])
        for number, direction in enumerate(backwards):
            steps[places[direction]][number] = results[carried + number]

    def trial() -> list[Any]:
        return step(*state, *(_zeros(x, replaced(x.shape, axis)) for x, axis, _ in read))

    return (*state, *step.scan_outputs(steps, _settings("scan_output_axes", scan_output_axes, len(backwards)), trial))


@operator("Scan", until=9, mode="eager")
def batched_scan(
    lengths: list[int] | None,
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
    output_count: int,
    run: Run,
) -> tuple[Value, ...]:
    """A scan of its own for each entry of a batch. Steps beyond an entry's length give zeros."""
    carried = _state_count(len(inputs), num_scan_inputs, output_count)
    batch = _common_length([x.shape[0] for x in inputs], "batches")
    longest = _common_length([x.shape[1] for x in inputs[carried:]], "scan inputs")
    _check_trips(batch, [])
    lengths = [longest] * batch if lengths is None else lengths
    if len(lengths) != batch or not all(0 <= length <= longest for length in lengths):
        raise Invalid(f"sequence_lens must hold {batch} lengths from 0 to {longest}", code="out_of_range")
    values = [resident(run.device, value) for value in inputs]

    def scanned(entry: list[Value], length: int) -> list[Value]:
        entry[carried:] = (piece(run, x, 0, 0, length) for x in entry[carried:])
        settings: dict[str, Any] = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        results = list(scan(*entry, body=body, output_count=output_count, run=run, **settings))
        padding = (joined(run, [y, _zeros(y, (longest - length, *y.shape[1:]))], 0) for y in results[carried:])
        return [*results[:carried], *padding]

    if batch == 0:
        return tuple(np.empty((0, *y.shape), y.dtype) for y in scanned([_zeros(x, x.shape[1:]) for x in inputs], 0))
    entries = [scanned([item(run, x, 0, number) for x in values], length) for number, length in enumerate(lengths)]
    return tuple(stacked(run, column, 0) for column in zip(*entries, strict=True))


@operator("SequenceMap", mode="eager")
def sequence_map(*inputs: Datum, body: Graph, output_count: int, run: Run) -> tuple[list[Datum], ...]:
    step = _Body(run, body, len(inputs), output_count)
    length = _common_length([len(x) for x in inputs if isinstance(x, list)], "sequences")
    values = [_resident(run, x) for x in inputs]
    steps = [step(*(x[place] if isinstance(x, list) else x for x in values)) for place in range(length)]
    return tuple([results[number] for results in steps] for number in range(output_count))
