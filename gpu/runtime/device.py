"""One opened adapter: its pipelines, its memory, and the transfers to and from it."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import wgpu
from cachetools import LRUCache

from gpu.compiler.target import Target
from gpu.dtypes import Array
from gpu.errors import DeadlineExceeded, Error
from gpu.runtime.adapters import adapters
from gpu.runtime.cores import spread_compute_threads
from gpu.runtime.memory import DOWNLOAD, Buffer, Memory, round_up
from gpu.runtime.native import READ, Queue
from gpu.runtime.reports import Activity, DeviceOptions
from gpu.runtime.tuning import load_tiles

MOST_PIPELINES = 2048
MOST_BINDINGS = 24
_TYPE_FEATURES = {"shader-int64": ("i64", "u64"), "shader-f64": ("f64",)}
_MAPPABLE = "mappable-primary-buffers"
_WEBGPU_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
}
_SUBGROUP_SIZE = """
@group(0) @binding(0) var<storage, read_write> lanes: u32;
@compute @workgroup_size(1) fn main(@builtin(subgroup_size) size: u32) { lanes = size; }
"""


class Device:
    def __init__(self, index: int = 0, options: DeviceOptions | None = None) -> None:
        options = options or DeviceOptions()
        self.info, adapter = list(adapters().items())[index]
        features = {*_TYPE_FEATURES, "subgroup", "timestamp-query"} & set(adapter.features)
        # Where the device's memory is the host's, kernels read inputs and write outputs where the host can map them.
        self.shares_memory = self.info.software and _MAPPABLE in adapter.features and not options.portable
        features |= {_MAPPABLE} if self.shares_memory else set()
        limits = {name: adapter.limits[name] for name in _WEBGPU_LIMITS}
        if options.portable:
            limits = {name: min(limits[name], default) for name, default in _WEBGPU_LIMITS.items()}
        self.raw = adapter.request_device_sync(required_features=sorted(features), required_limits=dict(limits))
        self.queue = Queue(self.raw)
        self.memory = Memory(self.raw, options.memory_bytes)
        self.activity = Activity()
        self.is_interrupted: Callable[[], bool] = lambda: False
        self.target = Target(
            types=frozenset({"bool", "i32", "u32", "f32"}.union(*(_TYPE_FEATURES.get(f, ()) for f in features))),
            bindings=min(limits["max-storage-buffers-per-shader-stage"], MOST_BINDINGS),
            binding_bytes=min(limits["max-storage-buffer-binding-size"] // 256 * 256, 2**31),
            tensor_bytes=min(limits["max-buffer-size"] // 256 * 256, options.tensor_bytes),
            subgroups="subgroup" in features,
            tiles=load_tiles(self.info),
        )
        if self.info.software and self.target.subgroups and not options.portable:
            self.target = dataclasses.replace(self.target, cpu_lanes=self._subgroup_size())
        if self.info.software:
            spread_compute_threads()
        self.layout = cache(self._layout)
        self._pipelines: LRUCache[str, wgpu.GPUComputePipeline] = LRUCache(MOST_PIPELINES)

    def check_interruption(self) -> None:
        if self.is_interrupted():
            raise DeadlineExceeded("the work was abandoned")

    def pipelines(self, layouts: Mapping[str, tuple[int, int]]) -> dict[str, wgpu.GPUComputePipeline]:
        """By WGSL source, given how many buffers each reads and writes. Drivers compile several at once."""
        found = {source: self._pipelines[source] for source in layouts if source in self._pipelines}
        missing = {source: self.layout(*counts) for source, counts in layouts.items() if source not in found}
        self.activity.cache["pipeline", True] += len(found)
        self.activity.cache["pipeline", False] += len(missing)
        if missing:
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                for source, pipeline in zip(
                    missing, threads.map(self._compile, missing, missing.values()), strict=True
                ):
                    found[source] = self._pipelines[source] = pipeline
        return found

    def _compile(self, source: str, bindings: wgpu.GPUBindGroupLayout) -> wgpu.GPUComputePipeline:
        self.check_interruption()
        layout = self.raw.create_pipeline_layout(bind_group_layouts=[bindings])
        try:
            module = self.raw.create_shader_module(code=source)
            return self.raw.create_compute_pipeline(layout=layout, compute={"module": module, "entry_point": "main"})
        except wgpu.GPUError as error:
            failure = Error("a generated shader did not compile, which is a fault in shaderserve")
            failure.add_note("\n".join(f"{n:4} {line}" for n, line in enumerate(source.splitlines(), 1)))
            raise failure from error

    def _layout(self, reads: int, writes: int) -> wgpu.GPUBindGroupLayout:
        kinds = ["uniform", *["read-only-storage"] * reads, *["storage"] * writes]
        compute = wgpu.ShaderStage.COMPUTE
        entries = [{"binding": n, "visibility": compute, "buffer": {"type": kind}} for n, kind in enumerate(kinds)]
        return self.raw.create_bind_group_layout(entries=entries)

    def _subgroup_size(self) -> int:
        module = self.raw.create_shader_module(code=_SUBGROUP_SIZE)
        pipeline = self.raw.create_compute_pipeline(layout="auto", compute={"module": module})
        answer = self.memory.allocate(4)
        group = self.queue.bind(pipeline.get_bind_group_layout(0), [(answer.raw, 0, answer.size)])
        self.queue.submit(self.queue.encode([], [(pipeline, group, (1, 1))], []))
        return int(self.download(answer, (), np.dtype(np.uint32)))

    def upload(self, array: Array) -> Buffer:
        buffer = self.memory.allocate(array.nbytes, mapped=True)
        buffer.fill(array)
        return buffer

    def download(self, buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        size = round_up(math.prod(shape) * dtype.itemsize, 4)
        staging = self.memory.pooled(size, DOWNLOAD)
        self.queue.submit(self.queue.encode([(buffer.raw, staging.raw, size)], [], []))
        self.queue.map(staging.raw, READ)
        self.queue.wait()
        return staging.take(shape, dtype)
