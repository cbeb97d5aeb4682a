"""Asks the Vulkan loader for its devices' UUIDs, which wgpu does not pass on. The structures are vulkan_core.h's."""

from ctypes import CDLL, Structure, addressof, byref, c_char, c_ubyte, c_uint32, c_uint64, c_void_p
from uuid import UUID

_VERSION_1_1 = 1 << 22 | 1 << 12
_HEAD = (("type", c_uint32), ("next", c_void_p))


class _ApplicationInfo(Structure):
    _fields_ = (*_HEAD, ("names", c_void_p * 3), ("engine_version", c_uint32), ("api_version", c_uint32))


class _InstanceCreateInfo(Structure):
    _fields_ = (*_HEAD, ("flags", c_uint32), ("application", c_void_p), ("layers_and_extensions", c_void_p * 4))


class _IDProperties(Structure):
    _fields_ = (*_HEAD, ("uuid", c_ubyte * 16), ("rest", c_uint32 * 8))


class _Properties2(Structure):
    _fields_ = (*_HEAD, ("numbers", c_uint32 * 5), ("name", c_char * 256), ("rest", c_uint64 * 128))


def device_uuids() -> list[tuple[str, str]]:
    """Each device's name and UUID, in the loader's order."""
    try:
        vulkan = CDLL("libvulkan.so.1")
    except OSError:
        return []
    application, instance = _ApplicationInfo(type=0, api_version=_VERSION_1_1), c_void_p()
    request = _InstanceCreateInfo(type=1, application=addressof(application))
    if vulkan.vkCreateInstance(byref(request), None, byref(instance)):
        return []
    count, devices, found = c_uint32(256), (c_void_p * 256)(), []
    if not vulkan.vkEnumeratePhysicalDevices(instance, byref(count), devices):
        for device in devices[: count.value]:
            ids = _IDProperties(type=1000071004)
            properties = _Properties2(type=1000059001, next=addressof(ids))
            vulkan.vkGetPhysicalDeviceProperties2(c_void_p(device), byref(properties))
            found.append((properties.name.decode(errors="replace"), str(UUID(bytes=bytes(ids.uuid)))))
    vulkan.vkDestroyInstance(instance, None)
    return found
