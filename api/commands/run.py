"""`shaderserve run`: runs a model once, as the server would."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import uvloop

from api.cases import failure_of, model_job
from api.commands.files import Request, one_model, save_outputs
from api.commands.printing import print_json, print_table, working
from api.commands.text import counted, printable
from api.messages.replies import Query, reported, run_job
from api.messages.schemas import ModelRun
from api.settings import Settings
from api.tensors.checking import check
from api.tensors.decoding import Decoder
from gpu import dtypes
from service.models import Models
from service.models.finding import ModelFile
from service.pool.pool import Pool
from service.types import HostValue

SHOWN = 6  # elements of each output


def run(settings: Settings, model: str, inputs: Sequence[str], save: Path | None, json: bool) -> bool:
    request, file = Request(inputs), one_model(model)
    if save:
        save.mkdir(parents=True, exist_ok=True)
    asked, results, ran = uvloop.run(_run_once(settings, file, request))
    decoder = Decoder(settings.max_tensor)
    if save:
        save_outputs(save, results)
    if json:
        reply = reported(results, asked, decoder, "values")
        print_json({"model": {"id": printable(file.name)}, **reply, "run": ran})
        return failure_of(reply) is None
    report = check(results, asked.declarations, asked, decoder)
    print_table(["output", "dtype", "shape", "values"], (row for item in results.items() for row in _rows(*item)))
    dispatches = counted(ran["dispatches"], "dispatch", "dispatches")
    print(f"{dispatches} on {ran['device']}, {ran['milliseconds']} ms with compiling")
    failure = report and failure_of({"check": report})
    if report:
        print(f"check failed: {printable(failure)}" if failure else "check passed")
    return not failure


async def _run_once(
    settings: Settings, file: ModelFile, request: Request
) -> tuple[ModelRun, dict[str, HostValue], dict[str, Any]]:
    async with Pool(settings.pool) as pool:
        with working("Loading, compiling and running"):
            model = await Models(pool).read(file)
            asked = request.for_model(model.interface)
            job = model_job(model, asked, settings.max_tensor)
            values, ran = await run_job(pool, job, Query())
    return asked, dict(zip(job.outputs, values, strict=True)), ran


def _rows(name: str, value: HostValue) -> Iterator[tuple[object, ...]]:
    if isinstance(value, np.ndarray):
        shown = [f"{item!r:.40}" if isinstance(item, str) else str(item) for item in value.flat[:SHOWN]]
        yield name, dtypes.of(value.dtype), list(value.shape), " ".join(shown + ["..."] * (value.size > SHOWN))
    elif value:
        for place, item in enumerate(value):
            yield from _rows(f"{name}@{place}", item)
    else:
        yield name, "", "", "absent" if value is None else "an empty sequence"
