"""The `shaderserve` command."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import pydantic
import uvloop

from api.settings import Settings
from gpu.errors import Error
from service.limits import enforce
from service.logs import configure_logs

MODEL_HELP = "an .onnx file, a folder of them, a Triton repository, hf:ORG/REPO/FILE.onnx, or NAME= before any of these"


def _add_settings(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        field = Settings.model_fields[name]
        flag, default = f"--{name.replace('_', '-')}", field.default
        if field.annotation is bool:
            parser.add_argument(flag, action="store_true", default=None, help=field.description)
        else:
            shown = default.human_readable() if isinstance(default, pydantic.ByteSize) else default
            parser.add_argument(flag, help=f"{field.description} (default: {shown})" if shown else field.description)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE")
    return name, int(size)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shaderserve", description="ONNX operators and models on any GPU, over HTTP.")
    parser.add_argument("--version", action="version", version=version("shaderserve"))
    commands = parser.add_subparsers(dest="command", required=True)

    epilog = "Each flag is also a variable: --max-body is SHADERSERVE_MAX_BODY."
    serve = commands.add_parser("serve", help="start the server", epilog=epilog)
    models = shlex.split(os.environ.get("SHADERSERVE_MODELS", ""))
    serve.add_argument("models", nargs="*", metavar="MODEL", default=models, help=MODEL_HELP)
    _add_settings(serve, Settings.model_fields)

    check = commands.add_parser("check", help="list all that is unsupported in models; exits with 1 if anything is")
    check.add_argument("models", nargs="+", metavar="MODEL", help=MODEL_HELP)

    conformance = commands.add_parser("conformance", help="run ONNX's test suite here; exits with 1 if a test fails")
    conformance.add_argument("--match", type=_pattern, default="", metavar="REGEX", help="only tests with such names")
    conformance.add_argument(
        "--format", choices=["text", "json", "markdown"], default="text", help="the last two count by operator"
    )
    _add_settings(conformance, ["require_gpu", "portable"])

    for name, purpose in {
        "profile": "time each kernel of a model",
        "tune": "find this adapter's best tiles for a model",
    }.items():
        measure = commands.add_parser(name, help=purpose)
        measure.add_argument("model", type=Path, metavar="MODEL", help="an .onnx file")
        measure.add_argument(
            "--dim",
            type=_dimension,
            action="append",
            default=[],
            metavar="NAME=SIZE",
            help="a dynamic dimension (default: 1)",
        )
        _add_settings(measure, ["portable"])
    return parser


async def _run(arguments: argparse.Namespace, settings: Settings) -> bool:
    """Each command imports what it needs, so that none waits for another's libraries."""
    if arguments.command == "check":
        from api.commands.check import check

        return await check(settings, arguments.models)
    if arguments.command == "conformance":
        from api.commands.conformance import conformance

        return await conformance(settings, arguments.match, arguments.format)
    if arguments.command in ("profile", "tune"):
        from api.commands import measure

        getattr(measure, arguments.command)(settings, arguments.model, dict(arguments.dim))
        return True
    from api.commands.serve import serve

    await serve(settings, arguments.models)
    return True


def main() -> None:
    parser = _parser()
    arguments, rest = parser.parse_known_args()  # argparse leaves over the models that follow a flag
    if rest and ("models" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.models = getattr(arguments, "models", []) + rest
    try:
        settings = Settings(
            **{k: v for k, v in vars(arguments).items() if k in Settings.model_fields and v is not None}
        )
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        parser.error(f"--{str(problem['loc'][0]).replace('_', '-')}: {problem['msg']}")
    configure_logs(settings.log_format)
    enforce(settings.limits)
    try:
        sys.exit(0 if uvloop.run(_run(arguments, settings)) else 1)
    except Error as error:
        sys.exit(f"shaderserve: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
