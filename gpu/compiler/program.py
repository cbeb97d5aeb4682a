"""Compiles lazy tensors to a list of kernels, for all sizes that pass the guards recorded on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu.compiler.fusion import fuse
from gpu.compiler.lowering import Lowering
from gpu.compiler.shader import Kernel
from gpu.compiler.storage import Storage
from gpu.compiler.target import Target
from gpu.errors import TooLarge
from gpu.kernels.contract import contract_kernel
from gpu.kernels.map import map_kernel
from gpu.kernels.rows import rows_kernel
from gpu.lazy.tensor import Scatter, Tensor


@dataclass(frozen=True)
class Program:
    kernels: list[Kernel]
    storages: dict[Tensor, Storage]  # those that no kernel writes are inputs and constants, in row-major order


def check_size(tensor: Tensor, target: Target) -> None:
    if tensor.size * tensor.dtype.itemsize > target.tensor_bytes:
        raise TooLarge(
            f"a {tensor.dtype} tensor of shape {list(tensor.shape)} is over the limit of {target.tensor_bytes} bytes"
        )


def compile_program(outputs: Sequence[Tensor], target: Target, *, hoist_constants: bool = True) -> Program:
    storages: dict[Tensor, Storage] = {}

    def storage_of(tensor: Tensor) -> Storage:
        if tensor not in storages:
            check_size(tensor, target)
            storages[tensor] = Storage.laid_out(tensor)
        return storages[tensor]

    kernels, wanted = [], set(outputs)
    for group in fuse(outputs, target, hoist_constants=hoist_constants):
        check_size(group.root, target)
        lower = Lowering(group, storage_of)
        output = storage_of(group.root) if group.root in wanted or isinstance(group.root, Scatter) else None
        if group.product is not None:
            kernel = contract_kernel(lower, group.product, output, target)
        else:
            kernel = (rows_kernel if group.stages else map_kernel)(lower, output, target)
        storages[group.root] = kernel.output
        kernels.append(replace(kernel, origins=group.origins))
    return Program(kernels, storages)
