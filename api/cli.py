"""The `shaderserve` command."""

import argparse
import logging
import os
import shlex
import sys
from importlib.metadata import version

import pydantic
import uvloop

from api.server import serve
from api.settings import Settings
from gpu.errors import Error


def _add_settings(parser: argparse.ArgumentParser) -> None:
    for name, field in Settings.model_fields.items():
        flag, default = f"--{name.replace('_', '-')}", field.default
        if field.annotation is bool:
            parser.add_argument(flag, action="store_true", default=None, help=field.description)
        else:
            shown = default.human_readable() if isinstance(default, pydantic.ByteSize) else default
            parser.add_argument(flag, help=f"{field.description} (default: {shown})")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shaderserve", description="ONNX operators and models on any GPU, over HTTP.")
    parser.add_argument("--version", action="version", version=version("shaderserve"))
    commands = parser.add_subparsers(dest="command", required=True)
    serving = commands.add_parser(
        "serve", help="start the server", epilog="Each flag is also a variable: --max-body is SHADERSERVE_MAX_BODY."
    )
    serving.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        default=shlex.split(os.environ.get("SHADERSERVE_MODELS", "")),
        help="an .onnx file, a folder of them, or NAME=PATH",
    )
    _add_settings(serving)
    return parser


def main() -> None:
    parser = _parser()
    arguments, rest = parser.parse_known_args()
    if any(word.startswith("-") for word in rest):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        settings = Settings(
            **{k: v for k, v in vars(arguments).items() if k in Settings.model_fields and v is not None}
        )
        uvloop.run(serve(settings, arguments.models + rest))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        parser.error(f"--{str(problem['loc'][0]).replace('_', '-')}: {problem['msg']}")
    except Error as error:
        sys.exit(f"shaderserve: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
