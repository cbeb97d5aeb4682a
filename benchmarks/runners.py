"""The two sides of a comparison, each as a function from host arrays to host arrays, and the clock."""

import os
import statistics
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import onnxruntime_ep_webgpu

from gpu.runtime.cores import spread_compute_threads
from gpu.runtime.device import Device
from service.engine import Engine
from service.graphs.loading import ModelSource
from service.pool.jobs import Job

Feeds = dict[str, np.ndarray]
Runner = Callable[[Feeds], list[np.ndarray]]

SECONDS_EACH = 0.6
ROUNDS = 3


@cache
def device() -> Device:
    return Device()


class Ours:
    """What a worker does for a request."""

    def __init__(self, model: Path | bytes) -> None:
        while device().memory.plans:
            device().memory.drop_oldest()
        self._engine, self._source = Engine(device(), 1 << 40), ModelSource("model", model)
        self._outputs = tuple(self._do(Job(self._source)).outputs)

    def __call__(self, feeds: Feeds) -> list[np.ndarray]:
        return self._do(Job(self._source, feeds, self._outputs))

    def _do(self, job: Job):
        self.outcome = self._engine.do(job)
        if self.outcome.error:
            raise self.outcome.error
        return self.outcome.answer


@cache
def _peer_device() -> onnxruntime.OrtEpDevice:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = str(int(device().info.software))
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    return next(found for found in onnxruntime.get_ep_devices() if found.ep_name == onnxruntime_ep_webgpu.get_ep_name())


def _session(model: Path | bytes, *, capture: bool, gpu_only: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.enable_mem_pattern, options.log_severity_level = not capture, 4
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(gpu_only)))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would take the cores from our turn
    settings = {"enableInt64": "1", "enableGraphCapture": str(int(capture)), "powerPreference": "high-performance"}
    options.add_provider_for_devices([_peer_device()], settings)
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    spread_compute_threads()  # the peer gets the same help on a software adapter
    return session


def peer(model: Path | bytes, *, gpu_only: bool = False) -> Runner:
    session = _session(model, capture=False, gpu_only=gpu_only)
    return lambda feeds: session.run(None, feeds)


def captured_peer(model: Path | bytes, feeds: Feeds, results: list[np.ndarray]) -> Runner:
    """With graph capture, which needs every node on the GPU and the same buffers in each run."""
    session = _session(model, capture=True, gpu_only=False)
    binding, memory = session.io_binding(), _peer_device().memory_info(onnxruntime.OrtDeviceMemoryType.DEFAULT)

    def on_device(array: np.ndarray) -> onnxruntime.OrtValue:
        return onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype, memory_info=memory)

    inputs, outputs = list(map(on_device, feeds.values())), list(map(on_device, results))
    for name, value in zip(feeds, inputs, strict=True):
        binding.bind_ortvalue_input(name, value)
    for declared, value in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(declared.name, value)

    def run(feeds: Feeds) -> list[np.ndarray]:
        onnxruntime.copy_tensors(list(map(onnxruntime.OrtValue.ortvalue_from_numpy, feeds.values())), inputs)
        session.run_with_iobinding(binding)
        arrays = list(map(np.empty_like, results))
        onnxruntime.copy_tensors(outputs, list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays)))
        return arrays

    return run


def median_seconds(*works: Callable[[], object]) -> list[float]:
    """The works take turns, so that a change in the machine's speed falls on all alike."""
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(ROUNDS):
        for work, times in zip(works, samples, strict=True):
            end = time.perf_counter() + SECONDS_EACH / ROUNDS
            while (started := time.perf_counter()) < end:
                work()
                times.append(time.perf_counter() - started)
    return list(map(statistics.median, samples))


def disagreement(got: list[np.ndarray], want: list[np.ndarray]) -> float:
    """The largest difference, as a share of the largest value."""
    if [(x.shape, x.dtype) for x in got] != [(x.shape, x.dtype) for x in want]:
        return np.inf
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(got, want, strict=True)]
    return float(np.max([np.abs(a - b).max(initial=0) / (np.abs(b).max(initial=0) or 1) for a, b in pairs]))
