"""`shaderserve devices`: lists the adapters, and says what to install if there is no GPU among them."""

import os
import sys
from dataclasses import asdict
from typing import Any

from api.commands.printing import print_json, print_table
from api.settings import Settings
from gpu.runtime.adapters import adapters, choose_adapters
from gpu.runtime.reports import AdapterInfo

FEATURES = {"shader-f64": "float64", "shader-int64": "int64", "subgroup": "subgroups", "timestamp-query": "timestamps"}
DRIVERS = """A GPU needs its Vulkan driver. On Debian and Ubuntu:
  AMD, Intel, or no GPU   sudo apt-get install libvulkan1 mesa-vulkan-drivers
  NVIDIA                  its own driver with the graphics libraries, and libvulkan1 libegl1
A container needs --device /dev/dri, or for NVIDIA --gpus all and NVIDIA_DRIVER_CAPABILITIES=graphics,utility."""


def devices(settings: Settings, json: bool) -> None:
    found = {}
    try:
        found = adapters()
    finally:
        if all(info.software for info in found):
            _advise()
    chosen = chosen_adapters(settings)
    listed: list[dict[str, Any]] = [
        asdict(info)
        | {"features": [name for key, name in FEATURES.items() if key in adapter.features], "used": info in chosen}
        for info, adapter in found.items()
    ]
    if json:
        return print_json({"devices": listed})
    headings = ["index", "name", "kind", "used", "backend", "driver", "features", "uuid"]
    for row in listed:
        row["kind"], row["used"] = "software" if row["software"] else "GPU", "yes" if row["used"] else "no"
        row["features"] = ", ".join(row["features"])
    return print_table(headings, ([row[name] for name in headings] for row in listed))


def chosen_adapters(settings: Settings) -> list[AdapterInfo]:
    return choose_adapters(adapters(), settings.device, settings.require_gpu)


def _advise() -> None:
    print(DRIVERS, file=sys.stderr)
    for name in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        if os.environ.get(name):
            print(f"{name} is set, which hides every driver that it does not name.", file=sys.stderr)
