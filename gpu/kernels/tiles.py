"""Tile shapes for the contract kernel."""

from dataclasses import dataclass

from gpu.compiler.target import Target
from gpu.dtypes import DType
from gpu.lazy.sizes import ceil_div

BUSY_WORKGROUPS = 128  # about one for each compute unit of a large GPU


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int
    staged: bool = True

    @property
    def down(self) -> int:
        return self.rows // self.thread_rows

    @property
    def across(self) -> int:
        return self.columns // self.thread_columns

    @property
    def threads(self) -> int:
        return self.down * self.across


# Largest first. Each fits WebGPU's 16 KiB of workgroup memory, and the last does with 64-bit elements too.
GPU_TILES = Tile(128, 64, 16, 8, 8), Tile(64, 64, 32, 8, 4), Tile(32, 32, 32, 4, 4)


def choose_tile(batch: int, rows: int, columns: int, dtype: DType, target: Target) -> Tile:
    if dtype.bits == 64:
        return GPU_TILES[-1]
    if target.cpu_lanes:
        height = max(target.cpu_lanes, 16 if rows > 8 else 8)
        return Tile(height, 4 * target.cpu_lanes, 4, height, 4, staged=False)
    for tile in GPU_TILES:
        tiles = ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        if batch * tiles >= BUSY_WORKGROUPS and 4 * rows * columns >= 3 * tiles * tile.rows * tile.columns:
            return tile
    return GPU_TILES[-1]
