"""A program at definite sizes: a flat list of dispatches over assigned buffers, replayed with one submit."""

import itertools
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import wgpu

from gpu.compiler.program import Program, Step, compile_program
from gpu.compiler.storage import Storage
from gpu.errors import TooLarge
from gpu.lazy.sizes import Bindings, ceil_div, evaluate
from gpu.lazy.tensor import Constant, Tensor
from gpu.runtime.device import Device
from gpu.runtime.lifetimes import assign_slots, lifetimes
from gpu.runtime.memory import DOWNLOAD, SMALLEST_BUFFER, STORAGE, UNIFORM, UPLOAD, Buffer, round_up
from gpu.runtime.native import READ, WRITE, DeviceLost, Span, unmap
from gpu.runtime.profiling import Stopwatch
from gpu.runtime.reports import MOST_TIMED, Activity, KernelTime
from gpu.runtime.values import DeviceArray, Value

GRID_WIDTH = 65535
SPIN_SECONDS = 300e-6
# Encoding ahead costs one run more in the end (see `Plan.close`), so it is for plans that are frequent and short.
HOT_RUNS = 8
AHEAD_SECONDS = 0.02


@dataclass
class Dispatch:
    step: Step
    pipeline: wgpu.GPUComputePipeline
    layout: wgpu.GPUBindGroupLayout
    parameters: Span
    grid: tuple[int, int]
    bind_group: object = None  # None where a buffer differs from run to run

    def timed(self, seconds: float) -> KernelTime:
        kernel = self.step.kernel
        return KernelTime(kernel.name, self.step.origins, kernel.source, self.grid, kernel.problem, seconds)


class Plan:
    """Inputs and outputs in `resident` stay in buffers of their own; the others cross to and from the host."""

    def __init__(
        self,
        device: Device,
        program: Program,
        bindings: Bindings,
        outputs: Sequence[Tensor],
        resident: Collection[Tensor],
    ) -> None:
        self.device, self.program = device, program
        storages, memory = program.storages, device.memory
        self.nbytes = {s: round_up(evaluate(s.layout.nbytes, bindings), 4) for s in storages.values()}
        self.shapes = {tensor: tuple(evaluate(extent, bindings) for extent in tensor.shape) for tensor in outputs}
        written = {step.output for step in program.steps}
        given = [storage for storage in storages.values() if storage not in written]
        self.buffers = {s: constant_buffer(device, s.tensor) for s in given if s.tensor.is_constant}
        self.resident = {storages[tensor] for tensor in resident if tensor in storages}
        self.uploads = self._staging([s for s in given if s not in self.buffers and s not in self.resident], UPLOAD)
        self.downloads = self._staging([storages[tensor] for tensor in outputs if tensor not in resident], DOWNLOAD)
        if device.shares_memory:
            self.buffers |= self.uploads | self.downloads
        scratch = {s: n for s, n in self.nbytes.items() if s not in self.buffers and s not in self.resident}
        for storage, (size, number) in assign_slots(lifetimes(program.steps, self.downloads), scratch).items():
            self.buffers[storage] = memory.pooled(size, number=number)
        self._copies_in = [(b.raw, self.buffers[s].raw, scratch[s]) for s, b in self.uploads.items() if s in scratch]
        self._copies_out = [(self.buffers[s].raw, b.raw, scratch[s]) for s, b in self.downloads.items() if s in scratch]
        self.dispatches = self._dispatches(bindings)
        self._ahead: object = None  # the next run's commands
        self._runs, self._last_seconds = 0, math.inf

    def _staging(self, storages: Sequence[Storage], usage: int) -> dict[Storage, Buffer]:
        usage |= STORAGE if self.device.shares_memory else 0
        return {s: self.device.memory.pooled(self.nbytes[s], usage, number) for number, s in enumerate(storages)}

    def _dispatches(self, bindings: Bindings) -> list[Dispatch]:
        steps, device = self.program.steps, self.device
        sizes = [round_up(4 * len(step.kernel.parameters), SMALLEST_BUFFER) for step in steps]
        *offsets, total = itertools.accumulate(sizes, initial=0)
        self._parameters = device.memory.allocate(total, UNIFORM, mapped=True)
        table = np.zeros(total // 4, np.int32)
        counts = {step.kernel.source: self._binding_counts(step) for step in steps}
        pipelines, dispatches = device.pipelines(counts), []
        for step, offset, size in zip(steps, offsets, sizes, strict=True):
            kernel = step.kernel
            values = [evaluate(parameter, bindings) for parameter in kernel.parameters]
            if not -(2**31) <= min(values) <= max(values) < 2**31:
                raise TooLarge("a size in this computation does not fit in 32 bits")
            table[offset // 4 : offset // 4 + len(values)] = values
            workgroups = evaluate(kernel.workgroups, bindings)
            height = max(1, ceil_div(workgroups, GRID_WIDTH))
            layout, grid = device.layout(*counts[kernel.source]), (ceil_div(workgroups, height), height)
            dispatch = Dispatch(step, pipelines[kernel.source], layout, (self._parameters.raw, offset, size), grid)
            if self.resident.isdisjoint((*step.reads, step.output)):
                dispatch.bind_group = self._bind(dispatch, self.buffers)
            dispatches.append(dispatch)
        self._parameters.fill(table)
        return dispatches

    def _binding_counts(self, step: Step) -> tuple[int, int]:
        windows = self.device.target.windows
        return sum(windows(self.nbytes[storage]) for storage in step.reads), windows(self.nbytes[step.output])

    def _bind(self, dispatch: Dispatch, buffers: Mapping[Storage, Buffer]) -> object:
        spans, window = [dispatch.parameters], self.device.target.binding_bytes
        for storage in (*dispatch.step.reads, dispatch.step.output):
            end = round_up(max(1, self.nbytes[storage]), SMALLEST_BUFFER)
            spans += [(buffers[storage].raw, offset, min(window, end - offset)) for offset in range(0, end, window)]
        return self.device.queue.bind(dispatch.layout, spans)

    def _encode(self, buffers: Mapping[Storage, Buffer], stopwatch: Stopwatch | None = None) -> object:
        launches = [(d.pipeline, d.bind_group or self._bind(d, buffers), d.grid) for d in self.dispatches]
        timestamps = stopwatch.next_queries if stopwatch else None
        return self.device.queue.encode(self._copies_in, launches, self._copies_out, timestamps)

    def run(self, inputs: Mapping[Tensor, Any]) -> dict[Tensor, Value]:
        device, queue, activity = self.device, self.device.queue, self.device.activity
        buffers = self.buffers
        if self.resident:
            buffers = buffers | {storage: self._own_buffer(storage, inputs) for storage in self.resident}
        stopwatch = Stopwatch(device.raw) if activity.wants_times and self.dispatches else None
        if self._ahead and not stopwatch:
            commands, self._ahead = self._ahead, None
        else:
            commands = self._encode(buffers, stopwatch)
        try:
            started = time.perf_counter()
            for storage, staging in self.uploads.items():
                staging.fill(inputs[storage.tensor])
            uploaded = time.perf_counter()
            self._submit(commands)
            self._runs += 1
            if self._runs > HOT_RUNS and self._last_seconds < AHEAD_SECONDS and not self.resident:
                self._ahead = self._ahead or self._encode(buffers)  # while the device is busy
            queue.wait(uploaded + SPIN_SECONDS if self._last_seconds < SPIN_SECONDS else 0)
            computed = time.perf_counter()
            self._last_seconds = computed - uploaded
            results = {tensor: self._result(tensor, buffers) for tensor in self.shapes}
        except Exception as error:
            raise DeviceLost("a run broke off, and left shared buffers in an unknown state") from error
        activity.spend(upload=uploaded - started, compute=computed - uploaded, download=time.perf_counter() - computed)
        activity.dispatches += len(self.dispatches)
        if stopwatch and activity.kernels is not None:
            seconds = [ticks * queue.tick_seconds for ticks in stopwatch.ticks()]
            activity.kernels += map(Dispatch.timed, self.dispatches, seconds[: MOST_TIMED - len(activity.kernels)])
        return results

    def close(self) -> None:
        """wgpu-native never frees commands that were not submitted, nor their buffers, so they run for nothing."""
        if self._ahead:
            for staging in self.uploads.values():
                unmap(staging.raw)
            self._submit(self._ahead)
            self._ahead = None
            self.device.queue.wait()
            for staging in self.downloads.values():
                unmap(staging.raw)

    def _submit(self, commands: object) -> None:
        queue = self.device.queue
        queue.submit(commands)
        for staging in self.uploads.values():
            queue.map(staging.raw, WRITE)
        for staging in self.downloads.values():
            queue.map(staging.raw, READ)

    def _own_buffer(self, storage: Storage, inputs: Mapping[Tensor, Value]) -> Buffer:
        given = inputs.get(storage.tensor)
        return given.buffer if isinstance(given, DeviceArray) else self.device.memory.allocate(self.nbytes[storage])

    def _result(self, tensor: Tensor, buffers: Mapping[Storage, Buffer]) -> Value:
        storage, shape, dtype = self.program.storages[tensor], self.shapes[tensor], tensor.dtype.numpy
        if storage in self.downloads:
            return self.downloads[storage].take(shape, dtype)
        return DeviceArray(self.device, buffers[storage], shape, dtype)


def constant_buffer(device: Device, tensor: Tensor) -> Buffer:
    """A constant's one copy on the device, which lives as long as some plan uses it."""
    buffer = device.memory.constants.get(tensor)
    if buffer is None:
        buffer = device.upload(tensor.array) if isinstance(tensor, Constant) else _computed_once(device, tensor)
        device.memory.constants[tensor] = buffer
    return buffer


def _computed_once(device: Device, tensor: Tensor) -> Buffer:
    plan = Plan(device, compile_program([tensor], device.target, hoist_constants=False), {}, [tensor], [tensor])
    activity, device.activity = device.activity, Activity()  # loading weights is no part of a run
    try:
        result = plan.run({})[tensor]
    finally:
        device.activity = activity
    assert isinstance(result, DeviceArray)
    return result.buffer
