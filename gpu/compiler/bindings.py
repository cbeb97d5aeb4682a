"""How a kernel sees a buffer: as an array of cells, each holding one or more elements."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu.compiler import scalars
from gpu.compiler.storage import LANES
from gpu.compiler.target import Target
from gpu.dtypes import DType


@dataclass
class Binding:
    name: str
    dtype: DType
    target: Target
    windows: int
    is_output: bool = False
    singles: bool = False  # accessed an element at a time
    quads: bool = False  # accessed four aligned elements at a time

    @property
    def per_cell(self) -> int:
        """Threads must not write parts of one vector. A software adapter pays by the scalar, whatever its width."""
        size = self.dtype.itemsize
        if self.singles if self.is_output else not self.quads:
            return max(1, 4 // size)
        return 2 if size == 4 and self._is_paired else LANES

    @property
    def _is_paired(self) -> bool:
        return bool(self.target.cpu_lanes) and "u64" in self.target.types

    @property
    def cell(self) -> str:
        size, count = self.dtype.itemsize, self.per_cell
        if size >= 4 and count != 2:
            return self.dtype.wgsl if count == 1 else f"vec4<{self.dtype.wgsl}>"
        return "u32" if size * count == 4 else "u64" if self._is_paired else "vec2<u32>"

    @property
    def window_cells(self) -> int:
        return self.target.binding_bytes // (self.per_cell * self.dtype.itemsize)

    def element(self, cell: str, place: str) -> str:
        """`place` is WGSL for a u32."""
        size = self.dtype.itemsize
        if self.per_cell == 1:
            return cell
        if self.cell.startswith("vec4"):
            return f"{cell}[{place}]"
        if self.cell == "vec2<u32>":
            word = f"{cell}[{place} / 2u] >> ({place} % 2u * 16u)"
        else:
            word = f"u32({cell} >> ({place} * {8 * size}u))"
        return f"bitcast<{self.dtype.wgsl}>({word})" if size == 4 else scalars.decode(word, self.dtype)

    def bits(self, value: str) -> str:
        return f"bitcast<u32>({value})" if self.dtype.itemsize == 4 else scalars.encode(value, self.dtype)

    def packed(self, values: Sequence[str]) -> str:
        """A cell of these values."""

        def joined(kind: str, part: Sequence[str]) -> str:
            width = 8 * self.dtype.itemsize
            return " | ".join(f"({kind}({self.bits(value)}) << {width * place}u)" for place, value in enumerate(part))

        if self.cell.startswith("vec4"):
            return f"vec4({', '.join(values)})"
        if self.cell == "vec2<u32>":
            return f"vec2({joined('u32', values[:2])}, {joined('u32', values[2:])})"
        return joined(self.cell, values)
