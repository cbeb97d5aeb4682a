"""Puts values where many dispatches, or one with few bindings, can read them."""

import itertools
import math
from collections.abc import Sequence

from gpu.errors import TooLarge
from gpu.runtime.device import Device
from gpu.runtime.function import SHAPE_LIKE
from gpu.runtime.memory import round_up
from gpu.runtime.values import DeviceArray, Value


def resident(device: Device, value: Value) -> Value:
    """Uploaded once, for a value that is read again and again. What may set a shape stays on the host."""
    if isinstance(value, DeviceArray) or value.size <= SHAPE_LIKE or value.dtype.hasobject:
        return value
    _check_size(device, value.nbytes)
    return DeviceArray(device, device.upload(value), value.shape, value.dtype)


def packed(device: Device, values: Sequence[Value]) -> tuple[DeviceArray, list[int]]:
    """Values of one dtype in a single vector, and the element at which each starts. Copies move whole words."""
    dtype = values[0].dtype
    sizes = [round_up(math.prod(value.shape) * dtype.itemsize, 4) for value in values]
    *offsets, total = itertools.accumulate(sizes, initial=0)
    _check_size(device, total)
    buffer, encoder = device.memory.allocate(total), device.raw.create_command_encoder()
    for value, offset, size in zip(values, offsets, sizes, strict=True):
        if size and isinstance(value, DeviceArray):
            encoder.copy_buffer_to_buffer(value.buffer.raw, 0, buffer.raw, offset, size)
        elif size and not isinstance(value, DeviceArray):
            device.raw.queue.write_buffer(buffer.raw, offset, value.tobytes().ljust(size, b"\0"))
    device.raw.queue.submit([encoder.finish()])
    return DeviceArray(device, buffer, (total // dtype.itemsize,), dtype), [at // dtype.itemsize for at in offsets]


def _check_size(device: Device, nbytes: int) -> None:
    if nbytes > device.target.tensor_bytes:
        raise TooLarge(f"a tensor of {nbytes} bytes is over the limit of {device.target.tensor_bytes} bytes")
