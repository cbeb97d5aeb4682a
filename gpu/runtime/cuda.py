"""Asks NVIDIA's driver which GPUs CUDA_VISIBLE_DEVICES means. Vulkan ignores it, and numbers GPUs in its own way."""

from ctypes import CDLL, byref, c_int, create_string_buffer
from uuid import UUID


def visible_uuids() -> list[str]:
    """Vulkan gives a GPU the same UUID. Empty if there is no such driver, or it fails."""
    try:
        cuda = CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, uuid, found = c_int(), c_int(), create_string_buffer(16), []
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(byref(count)):
        return []
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(byref(device), ordinal) or cuda.cuDeviceGetUuid(uuid, device):
            return []
        found.append(str(UUID(bytes=uuid.raw)))
    return found
