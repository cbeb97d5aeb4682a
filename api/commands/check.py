"""`shaderserve check`: lists all that is unsupported in models, and runs the cases of fixture files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import uvloop

from api.cases import VERDICTS, failure_of, try_case, verdict_of
from api.commands.files import read_json
from api.commands.printing import print_json, progress
from api.commands.text import printable
from api.messages.bodies import validated
from api.messages.replies import Query
from api.messages.schemas import FixtureFile
from api.server.context import Context, open_context
from api.settings import Settings
from gpu.errors import Error, NotFound
from service.models import Repository
from service.models.finding import ModelFile, root_of

WORDS = {"passed": "pass", "shapeOnly": "shape only", "failed": "FAIL"}


@dataclass
class Result:
    file: str
    case: str | None  # None stands for the whole file
    verdict: str
    reason: str | None = None

    def __str__(self) -> str:
        return f"{WORDS[self.verdict]:12}" + printable(": ".join(filter(None, (self.file, self.case, self.reason))))


def check(settings: Settings, targets: Sequence[str], json: bool) -> bool:
    results = uvloop.run(_check_all(settings, [file for target in targets for file in _files_of(target)]))
    tally = dict.fromkeys(VERDICTS, 0) | Counter(result.verdict for result in results)
    if json:
        print_json({**tally, "results": results})
    else:
        print(*results, "{passed} passed, {shapeOnly} shape only, {failed} failed".format_map(tally), sep="\n")
    return not tally["failed"]


def _files_of(target: str) -> Sequence[ModelFile | Path]:
    """A folder means its models, since they often have JSON files beside them, or else its fixture files."""
    _, path = root = root_of(target)
    if _is_fixture(path):
        return [path]
    found = Repository((root,)).files() or sorted(filter(_is_fixture, path.glob("[!.]*")))
    if not found:
        raise NotFound(f"there is no .onnx or .json file in {path}")
    return found


def _is_fixture(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


async def _check_all(settings: Settings, files: Sequence[ModelFile | Path]) -> list[Result]:
    async with open_context(settings, Repository()) as context:
        return [result for file in progress(files, "Checking") for result in await _results_of(context, file)]


async def _results_of(context: Context, file: ModelFile | Path) -> list[Result]:
    path = file if isinstance(file, Path) else file.path
    shown = printable(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    try:
        if isinstance(file, Path):
            return await _run_cases(context, file, shown)
        await context.models.retire(await context.models.read(file))
    except (Error, OSError) as error:
        return [Result(shown, None, "failed", printable(error))]
    return [Result(shown, None, "passed")]


async def _run_cases(context: Context, path: Path, shown: str) -> list[Result]:
    document = read_json(path)
    if not isinstance(document, dict) or not (document.get("cases") or "inputs" in document):
        raise NotFound("it has no cases, so it is not a fixture file")
    file = validated(FixtureFile, document if "cases" in document else {"cases": [document]})
    results = []
    for number, case in enumerate(file.cases, 1):
        own = case.get("op") if isinstance(case, dict) else None
        op = own if isinstance(own, str) else file.op or path.stem
        reply = await try_case(context, op, case, file, Query(encoding="base64"))
        results.append(Result(shown, reply["name"] or f"case {number}", verdict_of(reply), failure_of(reply)))
    return results
