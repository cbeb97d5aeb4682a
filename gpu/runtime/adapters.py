"""Finds the adapters that can run our shaders."""

import os
from collections.abc import Iterable
from functools import cache

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from gpu.errors import Unavailable
from gpu.runtime.reports import INSTALL_ADVICE, AdapterInfo
from gpu.runtime.vulkan import device_uuids

_BEST_FIRST = ["DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU"]


@cache
def _load_drivers() -> None:
    # Mesa's selection layer orders adapters by the display, differently for each caller, and complains of none.
    os.environ.setdefault("NODEVICE_SELECT", "1")
    set_instance_extras(backends=["Vulkan", "Metal", "DX12"])  # OpenGL has no 64-bit types


def adapters() -> dict[AdapterInfo, wgpu.GPUAdapter]:
    """Real GPUs first. An adapter that a second backend also offers is left out."""

    def preference(adapter: wgpu.GPUAdapter) -> tuple[int, bool]:
        kind = adapter.info["adapter_type"]
        return _BEST_FIRST.index(kind if kind in _BEST_FIRST else "Unknown"), adapter.info["backend_type"] != "Vulkan"

    _load_drivers()
    found = sorted(wgpu.gpu.enumerate_adapters_sync(), key=preference)
    if not found:
        raise Unavailable(f"no adapter was found; {INSTALL_ADVICE}", code="no_device")
    usable = [adapter for adapter in found if adapter.info["backend_type"] == found[0].info["backend_type"]]
    infos = [adapter.info for adapter in usable]
    uuids = _uuids_of([info["device"] for info in infos])
    return {
        AdapterInfo(
            n, info["device"], info["backend_type"], info["description"], info["adapter_type"] == "CPU", uuid
        ): a
        for n, (a, info, uuid) in enumerate(zip(usable, infos, uuids, strict=True))
    }


def choose_adapters(found: Iterable[AdapterInfo], wanted: str, require_gpu: bool = False) -> list[AdapterInfo]:
    """`wanted` has indices or UUIDs, with commas between. With none: every GPU, or else one software adapter."""
    found = list(found)
    known = {key: info for info in found for key in (str(info.index), info.uuid) if key}
    chosen = []
    for word in filter(None, map(str.strip, wanted.split(","))):
        if not (info := known.get(word.lower().removeprefix("gpu-"))):  # nvidia-smi writes GPU- before a UUID
            listed = "; ".join(f"{i.index} is {i.name}{i.uuid and f' with the UUID {i.uuid}'}" for i in found)
            raise Unavailable(f"there is no device {word!r}: {listed}", code="no_device")
        chosen.append(info)
    chosen = list(dict.fromkeys(chosen)) or [info for info in found if not info.software] or found[:1]
    for info in chosen:
        if info.software and require_gpu:
            raise Unavailable(f"a GPU is required, but {info.name} is a software adapter", code="no_device")
    return chosen


def _uuids_of(names: list[str]) -> list[str]:
    """wgpu keeps the loader's order but may hide a device, and then those of that name cannot be told apart."""
    listed = device_uuids()
    all_uuids = [uuid for _, uuid in listed]
    uuids = []
    for place, name in enumerate(names):
        alike = [uuid for other, uuid in listed if other == name]
        uuid = alike[names[:place].count(name)] if len(alike) == names.count(name) else ""
        uuids.append(uuid if all_uuids.count(uuid) == 1 else "")
    return uuids
