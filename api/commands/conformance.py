"""`shaderserve conformance`: runs ONNX's own test suite on this machine's adapter."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import uvloop

from api.commands.printing import print_json, progress, working
from api.settings import Settings
from api.tensors.checking import excess
from gpu import dtypes
from gpu.errors import Error, NotFound
from service.calls.catalogue import supported_operators
from service.graphs.schemas import OUT_OF_SCOPE, versions
from service.models import Models, source_of
from service.pool.pool import Pool
from service.types import HostValue

RANDOM = {"Bernoulli", "RandomUniformLike"}  # ONNX defines no generator, so only shapes and dtypes can be compared
FOURIER = {"DFT", "STFT"}
# These say nothing about a driver. They run, but a failure is listed apart, with its reason.
DISPUTED = {
    r"logsoftmax_small_log_probability.*_expanded": "the graph computes log(1 + tiny), which is 0 in its own dtype",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it divides by taps that lie beyond both the input and its padding"
    ),
}


@dataclass(frozen=True)
class Test:
    name: str
    model: onnx.ModelProto
    inputs: list[HostValue]
    outputs: list[HostValue]
    relative: float
    absolute: float

    @property
    def operators(self) -> set[str]:
        return {node.op_type for node in self.model.graph.node}

    @property
    def is_random(self) -> bool:
        drops = "Dropout" in self.operators and len(self.inputs) == 3 and all(map(np.any, self.inputs[1:]))  # type: ignore[arg-type]
        return drops or bool(self.operators & RANDOM)

    def mismatch(self, got: HostValue, want: HostValue) -> str | None:
        if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
            return next(filter(None, map(self.mismatch, got, want)), None)
        if not (isinstance(want, np.ndarray) and isinstance(got, np.ndarray)):
            return None if got is want else "an output is not the tensor, sequence or optional expected"
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"got {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}"
        dtype = dtypes.of(want.dtype)
        absolute, relative = (self.absolute, self.relative) if dtype.is_float else (0, 0)
        if dtype is dtypes.BFLOAT16:
            relative = max(relative, 2**-6)  # as in ONNX's own runner
        if self.operators & FOURIER:  # the expected zeros hold the rounding noise of another algorithm
            absolute = max(absolute, 1e-6 * float(np.abs(want).max()))
        off = excess(got.ravel(), want.ravel(), dtype, absolute, relative, allow_nan=True)
        if self.is_random or not off.any():
            return None
        return f"element {off.argmax()} is {got.flat[off.argmax()]}, not {want.flat[off.argmax()]}"


def _host_value(value: Any) -> HostValue:
    if value is None or isinstance(value, list):
        return value and list(map(_host_value, value))
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array.dtype.kind not in "OUS":
        return array
    return np.array([v.decode() if isinstance(v, bytes) else str(v) for v in array.flat], object).reshape(array.shape)


def _tests() -> Iterator[Test]:
    from onnx.backend.test.loader import load_model_tests  # it builds every test on import, which takes seconds

    with warnings.catch_warnings(action="ignore"):
        cases = [*load_model_tests(kind="node"), *load_model_tests(kind="simple")]
    for case in cases:
        folder = Path(case.model_dir or "")
        model = case.model or onnx.load(folder / "model.onnx")
        if any(node.domain in OUT_OF_SCOPE for node in model.graph.node):
            continue
        data = (
            case.data_sets[0] if case.data_sets else (_stored(folder, model, "input"), _stored(folder, model, "output"))
        )
        inputs, outputs = ([_host_value(value) for value in side] for side in data)
        yield Test(case.name, model, inputs, outputs, case.rtol, case.atol)


def _stored(folder: Path, model: onnx.ModelProto, side: str) -> Iterator[Any]:
    for place, file in enumerate(sorted(folder.glob(f"test_data_set_0/{side}_*.pb"))):
        if getattr(model.graph, side)[place].type.HasField("sequence_type"):
            yield onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
        else:
            yield onnx.load_tensor(file)


async def _failure(pool: Pool, models: Models, test: Test) -> str | None:
    try:
        model = await models.receive(source_of(test.model.SerializeToString()))
        weights = {tensor.name for tensor in test.model.graph.initializer}
        names = [name for name in model.interface.inputs if name not in weights]
        outcome = await pool.submit(model.job(dict(zip(names, test.inputs, strict=True))))
    except Error as error:
        return str(error)
    return test.mismatch(outcome.answer, test.outputs)


@dataclass
class Report:
    device: str
    onnx: str = onnx.__version__
    passed: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    disputed: dict[str, list[str]] = field(default_factory=dict)
    operators: dict[str, dict[str, int]] = field(default_factory=dict)  # of the tests that use each

    def add(self, test: Test, failure: str | None) -> None:
        self.passed += failure is None
        if failure and (reason := next((why for name, why in DISPUTED.items() if re.search(name, test.name)), None)):
            self.disputed.setdefault(reason, []).append(test.name)
        elif failure:
            self.failures[test.name] = failure
        for operator in test.operators:
            counts = self.operators.setdefault(operator, {"passed": 0, "tests": 0})
            counts["passed"] += failure is None
            counts["tests"] += 1

    def text(self) -> str:
        lines = [f"{name}: {failure}" for name, failure in self.failures.items()]
        lines += [f"{len(names)} not passed, such as {names[0]}: {why}" for why, names in self.disputed.items()]
        disputed = sum(map(len, self.disputed.values()))
        return "\n".join([*lines, f"{self.passed} passed, {len(self.failures)} failed, {disputed} disputed"])

    def markdown(self) -> str:
        lines = [
            "# Operator table\n",
            f"Written by `shaderserve conformance --markdown` with onnx {self.onnx} on {self.device}.",
            "A test counts for each operator that it uses; a dash means that ONNX has none.\n",
            *(f"    {line}" for line in self.text().splitlines()),
            "\n| Operator | Versions | ONNX's tests passed |\n| --- | --- | --- |",
        ]
        for schema, _ in supported_operators():
            counts = self.operators.get(schema.name) if schema.domain != "com.microsoft" else None
            since = ", ".join(str(version.since) for version in versions()[schema.domain, schema.name])
            tested = "{passed} of {tests}".format_map(counts) if counts else "-"
            lines.append(f"| {schema.full_name if schema.domain else schema.name} | {since} | {tested} |")
        return "\n".join(lines)


def conformance(settings: Settings, match: re.Pattern[str], json: bool, markdown: bool) -> bool:
    with working("Building ONNX's tests"):
        tests = [test for test in _tests() if match.search(test.name)]
    if not tests:
        raise NotFound(f"no test's name matches {match.pattern!r}")
    report = uvloop.run(_report_on(tests, settings))
    if json:
        print_json(report)
    else:
        print(report.markdown() if markdown else report.text())
    return not report.failures


async def _report_on(tests: list[Test], settings: Settings) -> Report:
    async with Pool(settings.pool) as pool:
        models, info = Models(pool), pool.devices[0].info
        report = Report(f"{info.name}, {info.driver}")
        for test in progress(tests, "Testing"):
            report.add(test, await _failure(pool, models, test))
    return report
