"""Tile shapes for the contract kernel, and the rule that picks one where nothing has been measured."""

from dataclasses import dataclass
from typing import NamedTuple

from gpu.lazy.sizes import ceil_div

# The rule's picture of a large GPU.
COMPUTE_UNITS = 96
MULTIPLIES_PER_CYCLE = 128
FETCH_CYCLES = 600


class Problem(NamedTuple):
    """A product's typical sizes."""

    batch: int
    rows: int
    columns: int
    inner: int
    dtype: str


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int
    slices: int = 1  # teams of threads that share the depth between them, so that a small product fills a device
    staged: bool = True

    @property
    def down(self) -> int:
        return self.rows // self.thread_rows

    @property
    def across(self) -> int:
        return self.columns // self.thread_columns

    @property
    def threads(self) -> int:
        return self.down * self.across * self.slices

    @property
    def quads(self) -> int:
        """Accumulators in a thread."""
        return self.thread_rows * self.thread_columns // 4

    @property
    def shared_quads(self) -> int:
        return max(self.depth * (self.rows + self.columns) // 4, self.threads * self.quads * (self.slices > 1))

    def cycles(self, problem: Problem) -> float:
        """Only a means to rank tiles: large ones reuse what they load, small ones keep more units busy."""
        workgroups = problem.batch * ceil_div(problem.rows, self.rows) * ceil_div(problem.columns, self.columns)
        loads = 1 / self.thread_rows + 1 / self.thread_columns + 8 / self.rows + 8 / self.columns
        step = self.rows * self.columns * self.depth * (1 + loads) / MULTIPLIES_PER_CYCLE
        steps = ceil_div(problem.inner, self.depth) + (self.slices > 1)
        return steps * max(FETCH_CYCLES + step, ceil_div(workgroups, COMPUTE_UNITS) * step)


# Each fits WebGPU's 16 KiB of workgroup memory; the first does with 64-bit elements too.
GPU_TILES = (
    Tile(32, 32, 32, 4, 4),
    Tile(128, 64, 16, 8, 8),
    Tile(128, 32, 16, 8, 4),
    Tile(64, 64, 32, 8, 4),
    Tile(32, 32, 64, 4, 4, slices=4),
    Tile(16, 16, 128, 4, 4, slices=16),
)


def candidates(problem: Problem, cpu_lanes: int) -> list[Tile]:
    """The tiles that can do `problem`, the rule's choice first."""
    if problem.dtype.endswith("64"):
        return [GPU_TILES[0]]
    if not cpu_lanes:
        return sorted(GPU_TILES, key=lambda tile: tile.cycles(problem))
    heights = (16, 32, 8) if problem.rows > 8 else (8,)
    return [Tile(h, 4 * cpu_lanes, 4, h, 4, staged=False) for h in (max(height, cpu_lanes) for height in heights)]
