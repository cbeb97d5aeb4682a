"""Does jobs on one device. It lives in a worker process."""

import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpu.errors import Error, as_error
from gpu.runtime.device import Device
from gpu.runtime.reports import Activity
from gpu.runtime.values import on_host
from service.batching import Batcher, joined, joined_shape, likeness, part_of
from service.graphs.graph import Graph
from service.graphs.loading import Retired
from service.graphs.running import Datum, Run
from service.limits import bytes_of, check_limit
from service.model_cache import ModelCache
from service.pool.jobs import Interface, Job, Outcome
from service.types import HostValue


class Engine:
    def __init__(self, device: Device, model_cache_bytes: int, padded_models: frozenset[str] = frozenset()) -> None:
        self.device, self._models, self._padded = device, ModelCache(model_cache_bytes), padded_models

    def do(self, job: Job) -> Outcome:
        started, self.device.activity = time.perf_counter(), Activity(kernels=[] if job.explain else None)
        outcome = Outcome(activity=self.device.activity, device=self.device.info.name, name=job.name)
        try:
            model, was_held = self._models.get(job.model)
            self.device.activity.cache["model", was_held] += 1
            if isinstance(job.model.content, Retired):
                self.device.memory.drop_orphans()
            elif job.inputs is None:
                outcome.answer = Interface(model.graph.inputs, dict(model.graph.outputs))
            else:
                run = Run(self.device)
                results = run.graph(model.giving(job.outputs), job.inputs, for_host=True)  # type: ignore[arg-type]
                check_limit("max_result", bytes_of(results), "the result", "bytes")
                outcome.answer, outcome.host_operators = list(map(_downloaded, results)), list(run.host_operators)
        except Exception as exception:
            outcome.error = as_error(exception)
        outcome.device_bytes, outcome.seconds = self.device.memory.used, time.perf_counter() - started
        return outcome

    def do_together(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Jobs for the same outputs of one model. Those that can be joined run as one."""
        outcomes: dict[int, Outcome] = {}
        if len(jobs) > 1:
            try:
                graph = self._models.get(jobs[0].model)[0].giving(jobs[0].outputs)
            except Error:
                return list(map(self.do, jobs))
            alike: dict[Hashable, dict[int, Job]] = defaultdict(dict)
            for place, job in enumerate(jobs):
                if not job.explain and (key := likeness(graph, job.inputs or {}, pad=job.name in self._padded)):
                    alike[key][place] = job
            for group in alike.values():
                outcomes |= self._do_joined(graph, group)
        return [outcomes.get(place) or self.do(job) for place, job in enumerate(jobs)]

    def _do_joined(self, graph: Graph, jobs: Mapping[int, Job]) -> dict[int, Outcome]:
        """Leaves out the jobs that must run alone. If the batch fails, they all must, to find whose fault it was."""
        if len(jobs) < 2:
            return {}
        feeds: list[Any] = [job.inputs for job in jobs.values()]
        names = sorted(feeds[0])
        kinds = (*names,), tuple(feeds[0][name].dtype for name in names)
        if (Batcher, kinds) not in graph.segments:
            graph.segments[Batcher, kinds] = Batcher(graph, *kinds)
        batcher: Batcher = graph.segments[Batcher, kinds]
        own = [batcher.output_shapes(tuple(feed[name].shape for name in names)) for feed in feeds]
        if not any(own):
            return {}
        whole = batcher.output_shapes(tuple(joined_shape([feed[name] for feed in feeds]) for name in names))
        parts = [found[1] for found in own if whole and found and found[0] is whole[0]]
        if len(parts) < len(jobs):
            halves = list(jobs.items())[: len(jobs) // 2], list(jobs.items())[len(jobs) // 2 :]
            return self._do_joined(graph, dict(halves[0])) | self._do_joined(graph, dict(halves[1]))
        inputs = {name: joined([feed[name] for feed in feeds]) for name in names}
        shared = self.do(replace(next(iter(jobs.values())), inputs=inputs))
        if shared.error:
            return {}
        outcomes, start = {}, 0
        for place, shapes in zip(jobs, parts, strict=True):
            answer = [part_of(result, start, shape) for result, shape in zip(shared.answer, shapes, strict=True)]
            outcomes[place] = replace(shared, answer=answer, batch_size=len(jobs), leads_batch=not start)
            start += shapes[0][0]
        return outcomes


def _downloaded(datum: Datum) -> HostValue:
    if isinstance(datum, list):
        return list(map(_downloaded, datum))
    return None if datum is None else on_host(datum)
