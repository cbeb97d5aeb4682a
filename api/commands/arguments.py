"""The arguments and help of every command. Only `serve`, whose flags are the settings, imports any library for them."""

import os
import re
import shlex
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

MODEL = "an .onnx file, a folder, a Triton repository, hf:ORG/REPO/FILE.onnx, or NAME= before any of these"
EXITS = """exit status:
  0  success                      3  a file, an input or the work itself had an error
  1  a check or a test failed     4  no usable adapter
  2  bad usage"""


def _serve(parser: ArgumentParser) -> None:
    from pydantic import ByteSize

    from api.settings import Settings

    try:
        models = shlex.split(os.environ.get("SHADERSERVE_MODELS", ""))
    except ValueError as error:
        parser.error(f"SHADERSERVE_MODELS: {error}")
    parser.add_argument("models", nargs="*", metavar="MODEL", default=models, help=MODEL)
    flags = parser.add_argument_group("settings", "Each is also a variable: --max-body is SHADERSERVE_MAX_BODY.")
    for name, field in Settings.model_fields.items():
        flag, default = f"--{name.replace('_', '-')}", field.default
        if field.annotation is bool:
            flags.add_argument(flag, action="store_true", default=None, help=field.description)
        else:
            shown = default.human_readable() if isinstance(default, ByteSize) else default
            flags.add_argument(flag, help=f"{field.description} (default: {shown})" if shown else field.description)


def _devices(parser: ArgumentParser) -> None:
    _reporting(parser)


def _check(parser: ArgumentParser) -> None:
    parser.add_argument("targets", nargs="+", metavar="PATH", help=f"a .json fixture file, a folder of them, {MODEL}")
    _computing(parser)


def _run(parser: ArgumentParser) -> None:
    _model_and_inputs(parser)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each output there, as NAME.npy")
    parser.add_argument("--timeout", metavar="SECONDS", help="the longest that the run may take")
    _computing(parser)


def _profile(parser: ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace for ui.perfetto.dev there")
    _tune(parser)


def _tune(parser: ArgumentParser) -> None:
    _model_and_inputs(parser)
    purpose = "with no INPUT, inputs are ones, and this sets a dynamic dimension (default: 1)"
    parser.add_argument(
        "--dim", dest="sizes", type=_dimension, action="append", default=[], metavar="NAME=SIZE", help=purpose
    )
    _computing(parser)


def _conformance(parser: ArgumentParser) -> None:
    parser.add_argument("--match", type=_pattern, default="", metavar="REGEX", help="only the tests with such names")
    parser.add_argument("--markdown", action="store_true", help="print a table by operator")
    _computing(parser)


def _model_and_inputs(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    forms = (
        "NAME=FILE, with a .npy or JSON tensor; such a file alone, for a model of one input; "
        "a .npz file of named inputs; or a JSON body as for POST /models/run, which - reads from standard input"
    )
    parser.add_argument("inputs", nargs="*", default=[], metavar="INPUT", help=forms)


def _reporting(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--device", help="an adapter's index or UUID, as `shaderserve devices` lists them")
    parser.add_argument("--require-gpu", action="store_true", default=None, help="refuse a software adapter")


def _computing(parser: ArgumentParser) -> None:
    _reporting(parser)
    parser.add_argument("--portable", action="store_true", default=None, help="keep to WebGPU's default limits")


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(str(error)) from error


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal()):
        raise ArgumentTypeError(f"{text!r} is not NAME=SIZE")
    return name, int(size)


class Command(NamedTuple):
    add_arguments: Callable[[ArgumentParser], None]
    purpose: str
    example: str


COMMANDS = {
    "serve": Command(_serve, "start the server", "models/ embed=hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"),
    "devices": Command(_devices, "list the adapters, or say what to install", "--require-gpu"),
    "check": Command(_check, "list all that is unsupported in models, or run fixture files", "model.onnx Softmax.json"),
    "run": Command(_run, "run a model on inputs from files", "model.onnx ids=ids.npy mask=mask.npy --save outputs"),
    "profile": Command(_profile, "time each kernel of a model", "model.onnx --dim batch=8 --trace trace.json"),
    "tune": Command(_tune, "find and keep this adapter's best tiles for a model", "model.onnx --dim batch=8"),
    "conformance": Command(_conformance, "run ONNX's test suite on this adapter", "--match softmax"),
}


def parse(words: list[str]) -> tuple[str, dict[str, Any]]:
    """The command and its options. It has a parser of its own, since a subparser cannot take files after flags."""
    listed = "\n".join(f"  {name:13}{command.purpose}" for name, command in COMMANDS.items())
    top = ArgumentParser(
        prog="shaderserve",
        usage="shaderserve [-h] [--version] COMMAND ...",
        description=f"ONNX operators and models on any GPU.\n\ncommands:\n{listed}",
        epilog=f"example:\n  shaderserve serve model.onnx\n\n{EXITS}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=version("shaderserve"))
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="each has a --help of its own")
    name = top.parse_args(words[:1]).command if words else top.exit(2, top.format_help())
    command = COMMANDS[name]
    parser = ArgumentParser(
        prog=f"shaderserve {name}",
        description=command.purpose,
        epilog=f"example:\n  shaderserve {name} {command.example}\n\n{EXITS}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    options = vars(parser.parse_intermixed_args(words[1:]))
    if options.get("json") and options.get("markdown"):
        parser.error("--json and --markdown do not go together")
    if options.get("sizes") and options["inputs"]:
        parser.error("--dim is for made-up inputs, so it does not go with INPUT")
    return name, options
