"""Compiles lazy tensors to a list of kernels, for all sizes that pass the guards recorded on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from gpu.compiler.fusion import fuse
from gpu.compiler.lowering import Lowering, Work
from gpu.compiler.shader import Kernel
from gpu.compiler.storage import Layout, Storage
from gpu.compiler.target import Target
from gpu.errors import TooLarge
from gpu.kernels.contract import contract_kernel
from gpu.kernels.map import map_kernel
from gpu.kernels.rows import rows_kernel
from gpu.lazy.tensor import Scatter, Tensor


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    reads: tuple[Storage, ...]
    output: Storage
    origins: tuple[str, ...]  # descriptions of the work fused into it


@dataclass(frozen=True)
class Program:
    steps: list[Step]
    storages: dict[Tensor, Storage]  # those that no step writes are inputs and constants, in row-major order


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
            storages[tensor] = Storage(tensor, Layout.of(tensor.shape, tensor.dtype))
        return storages[tensor]

    @cache
    def kernel_for(work: Work) -> Kernel:
        return (contract_kernel if work.product else rows_kernel if work.reductions else map_kernel)(work, target)

    steps, wanted = [], set(outputs)
    for group in fuse(outputs, target, hoist_constants=hoist_constants):
        root, lowering = group.root, Lowering(group, storage_of)
        check_size(root, target)
        kernel = kernel_for(
            lowering.work(storage_of(root).layout if root in wanted or isinstance(root, Scatter) else None)
        )
        offered = list(lowering.sources)
        output = storages.setdefault(root, Storage(root, kernel.layout))
        steps.append(Step(kernel, tuple(offered[source.number] for source in kernel.sources), output, group.origins))
    return Program(steps, storages)
