"""An example request for each operator: the first case of its fixture file."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from service.graphs.schemas import Schema


@cache
def example_for(schema: Schema) -> dict[str, Any] | None:
    file = files("fixtures") / f"{schema.full_name if schema.domain else schema.name}.json"
    return json.loads(file.read_bytes())["cases"][0] if file.is_file() else None
