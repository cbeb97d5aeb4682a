"""Does jobs on one device. It lives in a worker process."""

import logging
import time

from gpu.errors import Error, OutOfMemory
from gpu.runtime.device import Activity, Device, on_host
from service.graphs.running import Datum, Run
from service.model_cache import ModelCache
from service.pool.jobs import Interface, Job, Outcome
from service.types import HostValue

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, device: Device, model_cache_bytes: int) -> None:
        self.device, self._models = device, ModelCache(model_cache_bytes)

    def do(self, job: Job) -> Outcome:
        started, self.device.activity = time.perf_counter(), Activity()
        outcome = Outcome(activity=self.device.activity, device=self.device.info.name)
        try:
            model, was_held = self._models.get(job.model)
            self.device.activity.cache["model", was_held] += 1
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


def _downloaded(datum: Datum) -> HostValue:
    if isinstance(datum, list):
        return list(map(_downloaded, datum))
    return None if datum is None else on_host(datum)
