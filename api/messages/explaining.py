"""The kernels that ran, as JSON."""

from typing import Any

from gpu.runtime.reports import KernelTime


def described(kernel: KernelTime) -> dict[str, Any]:
    return {
        "kernel": kernel.kernel,
        "nodes": kernel.origins,
        "wgsl": kernel.source,
        "grid": kernel.grid,
        "milliseconds": round(kernel.seconds * 1000, 6),
    }
