"""How the threads of a workgroup divide rows among them, and how a row's team adds up its partial results."""

from dataclasses import dataclass

from gpu.compiler.target import Target
from gpu.dtypes import DType

THREADS = 256
BUSY_THREADS = 65536  # enough to fill a large GPU
UNROLLED_STEPS = 4
SUBGROUP_SIZES = 4, 128  # the least and the most that WebGPU allows


@dataclass(frozen=True)
class Team:
    size: int
    rows: int  # in a workgroup
    spacing: int  # between a team's threads
    subgroups: tuple[int, int] | None  # the sizes that they may have

    @property
    def threads(self) -> int:
        return self.size * self.rows

    def rounds(self, dtype: DType) -> list[tuple[int, list[str]]]:
        """Each thread combines with the one at each distance in turn: by shuffle if they share a subgroup."""
        least, most = self.subgroups if self.subgroups and dtype.bits == 32 else (0, 0)
        distances = (self.spacing << power for power in range(self.size.bit_length() - 1))
        return [(d, ["shuffle"] * (d < most) + ["memory"] * (d >= least)) for d in distances]

    def exchanges(self, dtype: DType, way: str) -> bool:
        return any(way in ways for _, ways in self.rounds(dtype))


def choose_team(rows: int, steps: int, target: Target, *, rows_adjacent: bool) -> Team:
    if lanes := target.cpu_lanes:
        size = 1 if rows_adjacent or (steps < 4 * lanes and rows >= lanes) else lanes
        return Team(size, lanes // size, 1, (lanes, lanes))
    # Enough threads to read whole cache lines and to hold a row in registers; more while the device has room.
    least, most = (1, THREADS // 16) if rows_adjacent else (max(32, steps // UNROLLED_STEPS), THREADS)
    size = 1
    while size < min(most, steps) and (size < least or size * rows < BUSY_THREADS):
        size *= 2
    spacing = THREADS // size if rows_adjacent else 1
    return Team(size, THREADS // size, spacing, SUBGROUP_SIZES if target.subgroups else None)
