"""A program at definite sizes: a flat list of dispatches over assigned buffers, replayed with one submit."""

import itertools
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import wgpu

from gpu.compiler.program import Program, compile_program
from gpu.compiler.shader import Kernel
from gpu.compiler.storage import Storage
from gpu.dtypes import Array
from gpu.errors import TooLarge
from gpu.lazy.sizes import Bindings, ceil_div, evaluate
from gpu.lazy.tensor import Constant, Tensor
from gpu.runtime.device import Device, DeviceArray, Value, as_bytes, take_mapped
from gpu.runtime.lifetimes import assign_slots, lifetimes
from gpu.runtime.memory import DOWNLOAD, SMALLEST_BUFFER, UNIFORM, UPLOAD, Buffer, round_up
from gpu.runtime.profiling import KernelTime, Stopwatch

GRID_WIDTH = 65535
STAGED_FROM = 1 << 20  # bytes; below it `write_buffer` is quicker than mapping a buffer


@dataclass
class Dispatch:
    kernel: Kernel
    pipeline: wgpu.GPUComputePipeline
    parameters: dict[str, object]
    grid: tuple[int, int]
    bind_group: wgpu.GPUBindGroup | None = None  # None where a buffer differs from run to run

    def timed(self, seconds: float) -> KernelTime:
        kernel = self.kernel
        return KernelTime(kernel.name, kernel.origins, kernel.source, self.grid, kernel.problem, seconds)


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
        self.nbytes = {storage: round_up(evaluate(storage.nbytes, bindings), 4) for storage in storages.values()}
        self.shapes = {tensor: tuple(evaluate(extent, bindings) for extent in tensor.shape) for tensor in outputs}
        written = {kernel.output for kernel in program.kernels}
        given = [storage for storage in storages.values() if storage not in written]
        self.buffers = {s: constant_buffer(device, s.tensor) for s in given if s.tensor.is_constant}
        self.resident = {storages[tensor] for tensor in resident if tensor in storages}
        scratch = {s: n for s, n in self.nbytes.items() if s not in self.buffers and s not in self.resident}
        returned = [storages[tensor] for tensor in outputs if tensor not in resident]
        for storage, (size, number) in assign_slots(lifetimes(program.kernels, set(returned)), scratch).items():
            self.buffers[storage] = memory.pooled(size, number=number)
        self.uploaded = [storage for storage in given if storage in scratch]
        large = [storage for storage in self.uploaded if scratch[storage] >= STAGED_FROM]
        self.uploads = {s: memory.pooled(scratch[s], UPLOAD, number) for number, s in enumerate(large)}
        self.downloads = {s: memory.pooled(scratch[s], DOWNLOAD, number) for number, s in enumerate(returned)}
        self.dispatches = self._dispatches(bindings)
        self._encoded: wgpu.GPUCommandBuffer | None = None

    def _dispatches(self, bindings: Bindings) -> list[Dispatch]:
        kernels, device = self.program.kernels, self.device
        sizes = [round_up(4 * len(kernel.parameters), SMALLEST_BUFFER) for kernel in kernels]
        *offsets, total = itertools.accumulate(sizes, initial=0)
        self._parameters = device.memory.allocate(total, UNIFORM)
        table = np.zeros(total // 4, np.int32)
        dispatches = []
        for kernel, offset, size in zip(kernels, offsets, sizes, strict=True):
            values = [evaluate(parameter, bindings) for parameter in kernel.parameters]
            if max(map(abs, values)) >= 2**31:
                raise TooLarge("a size in this computation does not fit in 32 bits")
            table[offset // 4 : offset // 4 + len(values)] = values
            workgroups = evaluate(kernel.workgroups, bindings)
            height = max(1, ceil_div(workgroups, GRID_WIDTH))
            pipeline = device.pipeline(kernel.source, *self._binding_counts(kernel))
            parameters = {"buffer": self._parameters.raw, "offset": offset, "size": size}
            dispatch = Dispatch(kernel, pipeline, parameters, (ceil_div(workgroups, height), height))
            if self.resident.isdisjoint((*kernel.reads, kernel.output)):
                dispatch.bind_group = self._bind(dispatch, self.buffers)
            dispatches.append(dispatch)
        device.raw.queue.write_buffer(self._parameters.raw, 0, table)
        return dispatches

    def _binding_counts(self, kernel: Kernel) -> tuple[int, int]:
        windows = self.device.target.windows
        return sum(windows(self.nbytes[storage]) for storage in kernel.reads), windows(self.nbytes[kernel.output])

    def _bind(self, dispatch: Dispatch, buffers: Mapping[Storage, Buffer]) -> wgpu.GPUBindGroup:
        resources, window = [dispatch.parameters], self.device.target.binding_bytes
        for storage in (*dispatch.kernel.reads, dispatch.kernel.output):
            end = round_up(max(1, self.nbytes[storage]), SMALLEST_BUFFER)
            for offset in range(0, end, window):
                resources.append({"buffer": buffers[storage].raw, "offset": offset, "size": min(window, end - offset)})
        return self.device.raw.create_bind_group(
            layout=self.device.layout(*self._binding_counts(dispatch.kernel)),
            entries=[{"binding": number, "resource": resource} for number, resource in enumerate(resources)],
        )

    def _encode(self, buffers: Mapping[Storage, Buffer], stopwatch: Stopwatch | None = None) -> wgpu.GPUCommandBuffer:
        encoder = self.device.raw.create_command_encoder()
        for storage, staging in self.uploads.items():
            encoder.copy_buffer_to_buffer(staging.raw, 0, buffers[storage].raw, 0, self.nbytes[storage])
        for dispatches in [[dispatch] for dispatch in self.dispatches] if stopwatch else [self.dispatches]:
            compute = stopwatch.begin_pass(encoder) if stopwatch else encoder.begin_compute_pass()
            for dispatch in dispatches:
                compute.set_pipeline(dispatch.pipeline)
                compute.set_bind_group(0, dispatch.bind_group or self._bind(dispatch, buffers))
                compute.dispatch_workgroups(*dispatch.grid)
            compute.end()
        for storage, staging in self.downloads.items():
            encoder.copy_buffer_to_buffer(buffers[storage].raw, 0, staging.raw, 0, self.nbytes[storage])
        return encoder.finish()

    def run(self, inputs: Mapping[Tensor, Value]) -> dict[Tensor, Value]:
        device, started = self.device, time.perf_counter()
        buffers = self.buffers | {storage: self._own_buffer(storage, inputs) for storage in self.resident}
        for storage in self.uploaded:
            self._upload(storage, as_bytes(inputs[storage.tensor]))  # type: ignore[arg-type]
        uploaded = time.perf_counter()
        stopwatch = None if device.activity.kernels is None else Stopwatch(device.raw)
        commands = self._encoded if self._encoded and not stopwatch else self._encode(buffers, stopwatch)
        self._encoded = None
        device.raw.queue.submit([commands])
        mapping = [staging.raw.map_async("READ_NOSYNC") for staging in self.downloads.values()]
        if not self.resident:
            self._encoded = self._encode(buffers)  # for the next run, while the device is busy with this one
        for promise in mapping:
            promise.sync_wait()
        computed = time.perf_counter()
        results: dict[Tensor, Value] = {}
        for tensor, shape in self.shapes.items():
            storage, dtype = self.program.storages[tensor], tensor.dtype.numpy
            if storage in self.downloads:
                results[tensor] = take_mapped(self.downloads[storage], shape, dtype)
            else:
                results[tensor] = DeviceArray(device, buffers[storage], shape, dtype)
        if stopwatch and device.activity.kernels is not None:
            device.activity.kernels += map(Dispatch.timed, self.dispatches, stopwatch.seconds())
        device.activity.dispatches += len(self.dispatches)
        device.activity.spend(
            upload=uploaded - started, compute=computed - uploaded, download=time.perf_counter() - computed
        )
        return results

    def _own_buffer(self, storage: Storage, inputs: Mapping[Tensor, Value]) -> Buffer:
        given = inputs.get(storage.tensor)
        return given.buffer if isinstance(given, DeviceArray) else self.device.memory.allocate(self.nbytes[storage])

    def _upload(self, storage: Storage, data: Array) -> None:
        if staging := self.uploads.get(storage):
            staging.raw.map_sync("WRITE")
            staging.raw.write_mapped(data)
            staging.raw.unmap()
        else:
            whole_words = np.pad(data, (0, -len(data) % 4)) if len(data) % 4 else data
            self.device.raw.queue.write_buffer(self.buffers[storage].raw, 0, whole_words)


def constant_buffer(device: Device, tensor: Tensor) -> Buffer:
    """A constant's one copy on the device, which lives as long as some plan uses it."""
    buffer = device.memory.constants.get(tensor)
    if buffer is None:
        buffer = device.upload(tensor.array) if isinstance(tensor, Constant) else _computed_once(device, tensor)
        device.memory.constants[tensor] = buffer
    return buffer


def _computed_once(device: Device, tensor: Tensor) -> Buffer:
    plan = Plan(device, compile_program([tensor], device.target, hoist_constants=False), {}, [tensor], [tensor])
    result = plan.run({})[tensor]
    assert isinstance(result, DeviceArray)
    device.activity.dispatches -= len(plan.dispatches)  # loading weights is no part of a run
    return result.buffer
