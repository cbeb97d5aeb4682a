"""Finds the adapters that can run our shaders."""

import os
import tempfile
from dataclasses import dataclass

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from gpu.errors import Unavailable

_BEST_FIRST = ["DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU"]
INSTALL_ADVICE = (
    "install your GPU's Vulkan driver, or Mesa's (on Debian and Ubuntu: sudo apt-get install mesa-vulkan-drivers)"
)

# Without it, Mesa prints errors about Wayland while it lists adapters.
os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())
# OpenGL has no 64-bit types, so it is never a candidate.
set_instance_extras(backends=["Vulkan", "Metal", "DX12"])


@dataclass(frozen=True)
class AdapterInfo:
    index: int
    name: str
    backend: str
    driver: str
    software: bool


def adapters() -> dict[AdapterInfo, wgpu.GPUAdapter]:
    """Real GPUs first. An adapter that a second backend also offers is left out."""

    def preference(adapter: wgpu.GPUAdapter) -> tuple[int, bool]:
        kind = adapter.info["adapter_type"]
        return _BEST_FIRST.index(kind if kind in _BEST_FIRST else "Unknown"), adapter.info["backend_type"] != "Vulkan"

    found = sorted(wgpu.gpu.enumerate_adapters_sync(), key=preference)
    if not found:
        raise Unavailable(f"no adapter was found; {INSTALL_ADVICE}", code="no_device")
    usable = [adapter for adapter in found if adapter.info["backend_type"] == found[0].info["backend_type"]]
    return {
        AdapterInfo(
            index, a.info["device"], a.info["backend_type"], a.info["description"], a.info["adapter_type"] == "CPU"
        ): a
        for index, a in enumerate(usable)
    }
