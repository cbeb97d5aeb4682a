"""An array on the host or on a device. It does not import wgpu, which the listening process starts sooner without."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpu.dtypes import Array

if TYPE_CHECKING:
    from gpu.runtime.device import Device
    from gpu.runtime.memory import Buffer


@dataclass(eq=False)
class DeviceArray:
    """A result that stays on the device for a later plan to read."""

    device: "Device"
    buffer: "Buffer"
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        return replace(self, shape=shape)


Value = Array | DeviceArray


def on_host(value: Value) -> Array:
    return value.device.download(value.buffer, value.shape, value.dtype) if isinstance(value, DeviceArray) else value
