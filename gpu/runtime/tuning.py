"""Measured tile choices, kept for each adapter in a cache that may be deleted at any time."""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

from gpu.compiler.tiles import Problem, Tile
from gpu.runtime.reports import AdapterInfo


def _file(info: AdapterInfo) -> Path:
    name = hashlib.sha256(f"{info.name} {info.backend} {info.driver}".encode()).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shaderserve" / f"tiles-{name}.json"


def load_tiles(info: AdapterInfo) -> dict[Problem, Tile]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return {Problem(*problem): Tile(*tile) for problem, tile in json.loads(_file(info).read_bytes())}
    return {}


def save_tiles(info: AdapterInfo, tiles: Mapping[Problem, Tile]) -> Path:
    file = _file(info)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(
        json.dumps([(problem, astuple(tile)) for problem, tile in (load_tiles(info) | dict(tiles)).items()])
    )
    return file
