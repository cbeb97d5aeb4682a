"""Runs a Python function of lazy tensors on arrays, tracing it only when no earlier trace fits."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from weakref import ref

import numpy as np

from gpu.compiler.program import Program, check_size, compile_program
from gpu.lazy.checks import Check, recording_checks
from gpu.lazy.host import NotOnHost, values_of
from gpu.lazy.sizes import Bindings, Guard, evaluate, guards_hold, is_static, recording_guards
from gpu.lazy.tensor import Constant, Input, Reshaped, Tensor
from gpu.runtime.device import Device
from gpu.runtime.plan import Plan
from gpu.runtime.signature import Arguments, Signature, Variation
from gpu.runtime.values import DeviceArray, Value, on_host

MOST_TRACES = 64  # for one function
SHAPE_LIKE = 64  # elements: a result this small may well set a shape, so it always comes to the host

Note = TypeVar("Note")


@dataclass
class Traced(Generic[Note]):
    """What a traced function returns. `note` is handed back by every call that the trace serves."""

    outputs: Sequence[Tensor]
    note: Note
    for_host: Sequence[bool] = ()  # the outputs that the caller will read; the others stay on the device


@dataclass
class Trace(Generic[Note]):
    signature: Signature
    guards: dict[Guard, None]
    checks: list[Check]
    traced: Traced[Note]
    computed: dict[Tensor, bool] = field(default_factory=dict)  # on the GPU, and whether the host needs it
    shape_values: dict[Tensor, list[int]] = field(default_factory=dict)
    program: Program | None = None

    def match(self, arguments: Arguments) -> Bindings | None:
        bindings = self.signature.match(arguments)
        return bindings if bindings is not None and guards_hold(self.guards, bindings) else None


def _unshaped(tensor: Tensor) -> Tensor:
    """A reshape of a result is the same bytes."""
    return tensor.source if isinstance(tensor, Reshaped) else tensor


class Call(Generic[Note]):
    """A trace at definite sizes."""

    def __init__(self, device: Device, trace: Trace[Note], bindings: Bindings, values: Sequence[Value]) -> None:
        self.trace, self.bindings = trace, bindings
        self.results = [
            (_unshaped(tensor), tuple(evaluate(extent, bindings) for extent in tensor.shape))
            for tensor in trace.traced.outputs
        ]
        self.known: dict[Tensor, Value] = {}
        for tensor, shape in self.results:
            if tensor in trace.shape_values:
                listed = [evaluate(value, bindings) for value in trace.shape_values[tensor]]
                self.known[tensor] = np.array(listed, tensor.dtype.numpy)
            elif isinstance(tensor, Constant):
                self.known[tensor] = tensor.array
            elif 0 in shape:
                self.known[tensor] = np.empty(shape, tensor.dtype.numpy)
        resident = [tensor for tensor, for_host in trace.computed.items() if not for_host]
        resident += [
            x for x, value in zip(trace.signature.inputs, values, strict=True) if isinstance(value, DeviceArray)
        ]
        self.plan = trace.program and Plan(device, trace.program, bindings, list(trace.computed), resident)

    def run(self, values: Sequence[Value]) -> list[Value]:
        known: dict[Tensor, Value] = dict(zip(self.trace.signature.inputs, values, strict=True))
        if self.plan:
            known |= self.plan.run(known)
        for check in self.trace.checks:
            check.verify(on_host(known[check.tensor]), self.bindings)
        known |= self.known
        return [known[tensor].reshape(shape) for tensor, shape in self.results]

    def close(self) -> None:
        if self.plan:
            self.plan.close()


class Function(Generic[Note]):
    """`varying` names, for each argument, the axes whose sizes are expected to differ between calls."""

    def __init__(self, body: Callable[[list[Input]], Traced[Note]], varying: Sequence[Mapping[int, str]] = ()) -> None:
        self._body, self._variation = body, Variation(varying)
        self._traces: deque[Trace[Note]] = deque(maxlen=MOST_TRACES)
        self._inspected: set[int] = set()  # arguments whose elements some trace has read

    def __call__(self, device: Device, values: Sequence[Value]) -> tuple[list[Value], Note]:
        device.check_interruption()
        arguments = Arguments(values)
        call: Call[Note] | None = device.memory.recall(self._key(arguments))
        device.activity.cache["plan", call is not None] += 1
        if call is None:
            call = Call(device, *self._find_trace(device, arguments), values)
            device.memory.keep(self._key(arguments), call)
        return call.run(values), call.trace.traced.note

    def _key(self, arguments: Arguments) -> tuple[Any, ...]:
        values = arguments.values
        kinds = tuple((value.dtype, value.shape, type(value)) for value in values)
        return ref(self), kinds, *((n, repr(arguments.contents(n))) for n in self._inspected if n < len(values))

    def _find_trace(self, device: Device, arguments: Arguments) -> tuple[Trace[Note], Bindings]:
        for trace in self._traces:
            if (bindings := trace.match(arguments)) is not None:
                device.activity.cache["trace", True] += 1
                return trace, bindings
        device.activity.cache["trace", False] += 1
        trace = self._trace(device, Signature(arguments, self._variation))
        self._traces.appendleft(trace)
        self._inspected.update(fact.argument for fact in trace.signature.facts if fact.is_element)
        bindings = trace.match(arguments)
        assert bindings is not None
        return trace, bindings

    def _trace(self, device: Device, signature: Signature) -> Trace[Note]:
        with recording_guards() as guards, recording_checks() as checks:
            traced = self._body(signature.inputs)
            trace = Trace(
                signature, guards, checks, traced, {c.tensor: True for c in checks if not isinstance(c.tensor, Input)}
            )
            for number, output in enumerate(traced.outputs):
                tensor = _unshaped(output)
                check_size(tensor, device.target)
                if isinstance(tensor, Input | Constant) or tensor.size == 0:
                    continue
                small = is_static(tensor.size) and tensor.size <= SHAPE_LIKE
                if small and not tensor.dtype.is_float:
                    with suppress(NotOnHost):
                        trace.shape_values[tensor] = values_of(tensor, read_inputs=False)
                        continue
                wanted = not traced.for_host or traced.for_host[number]
                trace.computed[tensor] = trace.computed.get(tensor, False) or wanted or small
            if trace.computed:
                trace.program = compile_program(list(trace.computed), device.target)
        signature.close()
        return trace
