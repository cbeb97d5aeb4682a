"""Does jobs on one device. It lives in a worker process."""

import logging
import math
import time
from pathlib import Path

from cachetools import LRUCache

from gpu.errors import Error, OutOfMemory
from gpu.runtime.device import Activity, Device, on_host
from service.graphs.graph import Graph
from service.graphs.loading import ModelSource, load_graph
from service.graphs.running import Datum, Run
from service.pool.jobs import Interface, Job, ModelMissing, Outcome
from service.types import HostValue

MODEL_OVERHEAD = 1 << 20  # bytes charged for each model's traces, so that tiny ones cannot pile up
MOST_SELECTIONS = 16  # of outputs, for one model

log = logging.getLogger(__name__)


class Model:
    def __init__(self, graph: Graph, nbytes: int) -> None:
        self.graph, self.nbytes = graph, nbytes
        self._selections: LRUCache[tuple[str, ...], Graph] = LRUCache(MOST_SELECTIONS)

    def giving(self, outputs: tuple[str, ...]) -> Graph:
        if outputs not in self._selections:
            self._selections[outputs] = self.graph.only(outputs)
        return self._selections[outputs]


def charged_bytes(nbytes: int, cache_bytes: float) -> int:
    return math.ceil(min(nbytes + MODEL_OVERHEAD, cache_bytes))


class Engine:
    def __init__(self, device: Device, model_cache_bytes: int) -> None:
        self.device = device
        self._from_files: dict[str, Model] = {}
        self._sent: LRUCache[str, Model] = LRUCache(
            model_cache_bytes, lambda m: charged_bytes(m.nbytes, model_cache_bytes)
        )

    def do(self, job: Job) -> Outcome:
        started, self.device.activity = time.perf_counter(), Activity()
        outcome = Outcome(activity=self.device.activity, device=self.device.info.name)
        try:
            model = self._model(job.model)
            if job.inputs is None:
                outcome.answer = Interface(model.graph.inputs, dict(model.graph.outputs))
            else:
                run = Run(self.device)
                results = run.graph(model.giving(job.outputs), job.inputs, for_host=True)  # type: ignore[arg-type]
                outcome.answer, outcome.host_operators = list(map(_downloaded, results)), list(run.host_operators)
        except Error as error:
            if error.code == Error.code:
                log.exception("a job failed")
            outcome.error = error
        except MemoryError:
            outcome.error = OutOfMemory("the host ran out of memory")
        except Exception:
            log.exception("a job failed")
            outcome.error = Error("the job failed on a fault in shaderserve; the server's log has the details")
        outcome.device_bytes, outcome.seconds = self.device.memory.used, time.perf_counter() - started
        return outcome

    def _model(self, source: ModelSource) -> Model:
        models = self._from_files if isinstance(source.content, Path) else self._sent
        model = models.get(source.id)
        if model is None and source.content is None:
            raise ModelMissing(f"model {source.id} is no longer cached; send it again")
        self.device.activity.cache["model", model is not None] += 1
        if model is None:
            assert source.content is not None
            model = models[source.id] = Model(load_graph(source.content), source.nbytes)
        return model


def _downloaded(datum: Datum) -> HostValue:
    if isinstance(datum, list):
        return list(map(_downloaded, datum))
    return None if datum is None else on_host(datum)
