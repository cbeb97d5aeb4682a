"""What the compiler needs to know about a device."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpu.compiler.tiles import Problem, Tile, candidates


@dataclass(frozen=True)
class Target:
    types: frozenset[str]  # the WGSL scalar types that it computes with
    bindings: int  # storage buffers in one kernel
    binding_bytes: int  # a longer buffer is bound as several windows
    tensor_bytes: int
    subgroups: bool
    cpu_lanes: int = 0  # SIMD width of a software adapter; 0 selects the kernels shaped for GPUs
    tiles: Mapping[Problem, Tile] = field(default_factory=dict)  # measured on this device

    def tile_for(self, problem: Problem) -> Tile:
        options = candidates(problem, self.cpu_lanes)
        return self.tiles[problem] if self.tiles.get(problem) in options else options[0]

    def windows(self, nbytes: int) -> int:
        return 1 if nbytes <= self.binding_bytes else int((nbytes - 1) // self.binding_bytes + 1)
