"""The few calls on a run's hot path, made straight to wgpu-native.

wgpu-py checks arguments, builds a callback and wakes a polling thread for each of these, which costs more than a
small kernel does. Only this module touches its private names; `pyproject.toml` pins the version.
"""

import copy
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import wgpu
from wgpu.backends.wgpu_native._api import ffi, lib, libf

Copy = tuple[wgpu.GPUBuffer, wgpu.GPUBuffer, int]  # from, to, bytes
Span = tuple[wgpu.GPUBuffer, int, int]  # its offset and size
Launch = tuple[wgpu.GPUComputePipeline, Any, tuple[int, int]]  # with a bind group and a grid
Timestamps = Callable[[], tuple[wgpu.GPUQuerySet, int]]  # where the next launch's start and end go

READ, WRITE = lib.WGPUMapMode_Read, lib.WGPUMapMode_Write


def _parse_type(declaration: str) -> Any:
    """cffi parses all of wgpu's typedefs again for each type that it meets, which was most of opening a device."""
    parser, words = copy.copy(ffi._parser), set(re.findall(r"\w+", declaration))
    parser._declarations = {key: known for key, known in parser._declarations.items() if key.split()[-1] in words}
    return parser.parse_type_and_quals(declaration)[0]


ffi._parser.parse_type = _parse_type


class DeviceLost(BaseException):
    """Nothing more can run in this process."""


class Queue:
    def __init__(self, device: wgpu.GPUDevice) -> None:
        self._device, self._queue = device._internal, device.queue._internal
        self._statuses: list[int] = []
        self._awaited = 0
        self._on_mapped = ffi.callback(
            "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)", lambda status, *_: self._statuses.append(status)
        )
        self._callback = ffi.new(
            "WGPUBufferMapCallbackInfo *",
            {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._on_mapped},
        )
        self.tick_seconds = float(lib.wgpuQueueGetTimestampPeriod(self._queue)) * 1e-9

    def bind(self, layout: wgpu.GPUBindGroupLayout, spans: Sequence[Span]) -> Any:
        """A bind group for `encode`. A loop's steps make new ones each time."""
        listed = [(ffi.NULL, number, buffer._internal, *rest) for number, (buffer, *rest) in enumerate(spans)]
        entries = ffi.new("WGPUBindGroupEntry[]", listed)
        fields = {"layout": layout._internal, "entryCount": len(spans), "entries": entries}
        group = libf.wgpuDeviceCreateBindGroup(self._device, ffi.new("WGPUBindGroupDescriptor *", fields))
        return ffi.gc(group, lib.wgpuBindGroupRelease)

    def encode(
        self,
        before: Iterable[Copy],
        launches: Sequence[Launch],
        after: Iterable[Copy],
        timestamps: Timestamps | None = None,
    ) -> Any:
        """Commands that can be submitted once. Any mistake in them is raised here, at the end."""
        encoder = lib.wgpuDeviceCreateCommandEncoder(self._device, ffi.NULL)
        _copy(encoder, before)
        if timestamps:
            for launch in launches:
                queries, index = timestamps()
                writes = ffi.new("WGPUPassTimestampWrites *", [ffi.NULL, queries._internal, index, index + 1])
                _compute(encoder, [launch], ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
        elif launches:
            _compute(encoder, launches, ffi.NULL)
        _copy(encoder, after)
        try:
            return ffi.gc(libf.wgpuCommandEncoderFinish(encoder, ffi.NULL), lib.wgpuCommandBufferRelease)
        finally:
            lib.wgpuCommandEncoderRelease(encoder)

    def submit(self, commands: Any) -> None:
        libf.wgpuQueueSubmit(self._queue, 1, [commands])

    def map(self, buffer: wgpu.GPUBuffer, mode: int) -> None:
        """It is mapped once `wait` returns."""
        self._awaited += 1
        lib.wgpuBufferMapAsync(buffer._internal, mode, 0, buffer.size, self._callback[0])

    def wait(self, spin_until: float = 0) -> None:
        """It does not sleep before `spin_until` on `time.perf_counter`: waking takes as long as a small kernel."""
        while time.perf_counter() < spin_until and not lib.wgpuDevicePoll(self._device, False, ffi.NULL):
            os.sched_yield()
        lib.wgpuDevicePoll(self._device, True, ffi.NULL)
        while len(self._statuses) < self._awaited:
            lib.wgpuDevicePoll(self._device, True, ffi.NULL)
        if self._statuses.count(lib.WGPUMapAsyncStatus_Success) < self._awaited:
            raise DeviceLost("a buffer could not be mapped")
        self._awaited = 0
        self._statuses.clear()


def mapped_bytes(buffer: wgpu.GPUBuffer) -> Any:
    """Valid only until `unmap`."""
    return ffi.buffer(lib.wgpuBufferGetMappedRange(buffer._internal, 0, buffer.size), buffer.size)


def unmap(buffer: wgpu.GPUBuffer) -> None:
    lib.wgpuBufferUnmap(buffer._internal)


def _copy(encoder: Any, copies: Iterable[Copy]) -> None:
    for source, destination, size in copies:
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source._internal, 0, destination._internal, 0, size)


def _compute(encoder: Any, launches: Iterable[Launch], descriptor: Any) -> None:
    compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
    for pipeline, bind_group, (width, height) in launches:
        lib.wgpuComputePassEncoderSetPipeline(compute, pipeline._internal)
        lib.wgpuComputePassEncoderSetBindGroup(compute, 0, bind_group, 0, ffi.NULL)
        lib.wgpuComputePassEncoderDispatchWorkgroups(compute, width, height, 1)
    lib.wgpuComputePassEncoderEnd(compute)
    lib.wgpuComputePassEncoderRelease(compute)
