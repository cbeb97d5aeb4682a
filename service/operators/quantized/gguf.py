"""DequantizePacked: GGUF's block formats, each as the value of element `i` of a block."""

import math
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from pathlib import Path

import numpy as np
import onnx

from gpu.dtypes import FLOAT16, FLOAT32, INDEX, INT8, UINT8, UINT16, UINT32, DType, named
from gpu.errors import Invalid
from gpu.lazy.expr import Expr, literal
from gpu.lazy.tensor import Constant, Tensor, tabulate, vector
from service.operators.axes import expect_shape
from service.operators.math.casting import E8M0
from service.operators.quantized.packing import bit_field
from service.operators.registry import operator

Index = Expr | int

NONLINEAR_LEVELS = vector([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32)
DOUBLED_FLOAT4 = vector([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], FLOAT32)
POWERS_OF_THREE = vector([1, 3, 9, 27, 81], UINT32)


@dataclass(frozen=True)
class Block:
    """Reads fields. `byte` counts from the block's start, and `bit` from that byte."""

    payload: Tensor
    start: Expr

    def raw(self, byte: Index, bit: Index = 0, width: int = 8) -> Expr:
        return bit_field(lambda place: self.payload[self.start + byte + place], 8, literal(bit), width)

    def bits(self, byte: Index, bit: Index = 0, width: int = 8) -> Expr:
        return self.raw(byte, bit, width).cast(INDEX)

    def code(self, byte: Index, i: Expr, width: int, run: int = 1) -> Expr:
        """Code `i` of an array in which each `run` of bytes gives all its lowest fields first, then the next."""
        planes = 8 // width
        return self.bits(i // (run * planes) * run + i % run + byte, i // run % planes * width, width)

    def signed(self, byte: Index) -> Expr:
        return self.raw(byte).cast(INT8).cast(INDEX)

    def half(self, byte: int = 0) -> Expr:
        return _as_half(self.raw(byte, 0, 16))


def _as_half(bits: Expr) -> Expr:
    return bits.cast(UINT16).bitcast(FLOAT16).widened()


def _times(scale: Expr, *factors: Expr) -> Expr:
    return reduce(lambda product, factor: product * factor.cast(FLOAT32), factors, scale)


def _five_bits(block: Block, byte: int, i: Expr) -> Expr:
    return block.code(byte + 4, i, 4, 16) + block.code(byte, i, 1) * 16


def _q2_k(block: Block, i: Expr) -> Expr:
    scale, low = block.bits(i // 16, 0, 4), block.bits(i // 16, 4, 4)
    return _times(block.half(80), scale, block.code(16, i, 2, 32)) - _times(block.half(82), low)


def _q3_k(block: Block, i: Expr) -> Expr:
    scale = block.code(96, i // 16, 4, 8) + block.code(104, i // 16, 2, 4) * 16 - 32
    return _times(block.half(108), scale, block.code(32, i, 2, 32) + block.code(0, i, 1, 32) * 4 - 4)


def _with_6_bit_ranges(block: Block, i: Expr, code: Expr) -> Expr:
    def six_bits(byte: int, nibble: int) -> Expr:
        own = block.bits(i // 32 % 4 + byte)
        return (i < 128).where(own % 64, block.bits(i // 32 % 4 + 12, nibble * 4, 4) + own // 64 * 16)

    return _times(block.half(), six_bits(4, 0), code) - _times(block.half(2), six_bits(8, 1))


def _q6_k(block: Block, i: Expr) -> Expr:
    code = block.code(0, i, 4, 64) + block.code(128, i, 2, 32) * 16 - 32
    return _times(block.half(208), block.signed(i // 16 + 192), code)


@cache
def _codebook(name: str) -> Tensor:
    """The specification's tables, by path: their package fails to import once com.microsoft's schemas exist."""
    tables = runpy.run_path(str(Path(onnx.__file__).parent / "reference/ops/_gguf_codebooks.py"))["CODEBOOKS"]
    length, levels, width, text = tables[f"{name}_grid"]
    packed = np.frombuffer(bytes.fromhex(text), np.uint8)
    choices = packed[:, None] >> np.arange(0, 8, width) & (2**width - 1)
    return Constant(np.array(levels, np.float32)[choices].reshape(-1, length))


def _entry(name: str, row: Expr, i: Expr) -> Expr:
    return _codebook(name)[row, i % _codebook(name).shape[1]]


def _sign_with_parity(signs: Expr, i: Expr) -> Expr:
    """Seven bits hold the signs of eight elements; the last one makes the count of negatives even."""
    parity = sum((signs // 2**bit for bit in range(1, 7)), signs)
    return 1 - (signs + parity * 128).call("shift_right", i % 8) % 2 * 2


def _xxs(block: Block, byte: Expr, i: Expr, step: float, entry: Expr) -> Expr:
    sign = _sign_with_parity(block.bits(byte, i // 8 % 4 * 7, 7), i)
    return _times(block.half() * step, block.bits(byte, 28, 4) * 2 + 1, entry, sign)


def _iq2_xxs(block: Block, i: Expr) -> Expr:
    return _xxs(block, i // 32 * 8 + 6, i, 1 / 8, _entry("iq2xxs", block.bits(i // 32 * 8 + i // 8 % 4 + 2), i))


def _iq2_xs(block: Block, i: Expr) -> Expr:
    word = block.bits(i // 8 * 2 + 2, 0, 16)
    entry, sign = _entry("iq2xs", word % 512, i), _sign_with_parity(word // 512, i)
    return _times(block.half() / 8, block.code(66, i // 16, 4) * 2 + 1, entry, sign)


def _iq2_s(block: Block, i: Expr) -> Expr:
    entry = _entry("iq2s", block.bits(i // 8 + 2) + block.code(66, i // 8, 2) * 256, i)
    return _times(block.half() / 8, block.code(74, i // 16, 4) * 2 + 1, entry, 1 - block.code(34, i, 1) * 2)


def _iq3_s(block: Block, i: Expr) -> Expr:
    entry = _entry("iq3s", block.bits(i // 4 + 2) + block.code(66, i // 4, 1) * 256, i)
    return _times(block.half(), block.code(106, i // 32, 4) * 2 + 1, entry, 1 - block.code(74, i, 1) * 2)


def _iq1(scale: Expr, step: Expr, row: Expr, lowered: Expr, i: Expr) -> Expr:
    return _times(scale, step * 2 + 1, _entry("iq1s", row, i) + (1 - lowered * 2).cast(FLOAT32) / 8)


def _iq1_s(block: Block, i: Expr) -> Expr:
    field = partial(block.bits, i // 32 * 2 + 34)
    return _iq1(block.half(), field(12, 3), block.bits(i // 8 + 2) + field(i // 8 % 4 * 3, 3) * 256, field(15, 1), i)


def _iq1_m(block: Block, i: Expr) -> Expr:
    scale = _as_half(sum((block.bits(49 + 2 * part, 4, 4) * 16**part for part in range(4)), literal(0)))
    step, high = block.bits(i // 64 * 2 + 48, i // 16 % 4 * 3, 3), block.code(32, i // 8, 4)
    return _iq1(scale, step, block.bits(i // 8) + high % 8 * 256, high // 8, i)


def _iq4_xs(block: Block, i: Expr) -> Expr:
    scale = block.code(4, i // 32, 4) + block.code(2, i // 32, 2) * 16 - 32
    return _times(block.half(), scale, NONLINEAR_LEVELS[block.code(8, i, 4, 16)])


def _tq1_0(block: Block, i: Expr) -> Expr:
    """A byte is a fraction whose first five ternary digits are the codes."""
    byte = (i < 160).where(i % 32, (i < 240).where(i % 16 + 32, i % 4 + 48))
    digit = (i < 160).where(i // 32, (i < 240).where(i // 16 - 10, i // 4 - 60))
    return _times(block.half(52), (block.raw(byte) * POWERS_OF_THREE[digit] & 255).cast(INDEX) * 3 // 256 - 1)


def _mxfp4(block: Block, i: Expr) -> Expr:
    """Unlike float8_e8m0fnu, the exponent has no NaN."""
    exponent, doubled = block.raw(0), DOUBLED_FLOAT4[block.code(1, i, 4, 16)]
    return exponent.minimum(254).cast(UINT8).bitcast(E8M0).widened() * exponent.equals(255).where(doubled, doubled / 2)


def _nvfp4(block: Block, i: Expr) -> Expr:
    """The scale is float8_e4m3fn with no sign and no NaN: 127 stands for 0, and 255 for 480."""
    byte = block.raw(i // 16)
    scale = (byte & 127).cast(UINT8).bitcast(named("float8_e4m3fn")).widened()
    scale = byte.equals(127).where(0, byte.equals(255).where(480, scale))
    return scale / 2 * DOUBLED_FLOAT4[block.code(4, i, 4, 8)]


# Elements in a block, bytes in a block, and the decoder.
FORMATS: dict[str, tuple[int, int, Callable[[Block, Expr], Expr]]] = {
    "gguf:q1_0": (128, 18, lambda b, i: _times(b.half(), b.code(2, i, 1) * 2 - 1)),
    "gguf:q2_0": (64, 18, lambda b, i: _times(b.half(), b.code(2, i, 2) - 1)),
    "gguf:q4_0": (32, 18, lambda b, i: _times(b.half(), b.code(2, i, 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b, i: _times(b.half(), b.code(4, i, 4, 16)) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b, i: _times(b.half(), _five_bits(b, 2, i) - 16)),
    "gguf:q5_1": (32, 24, lambda b, i: _times(b.half(), _five_bits(b, 4, i)) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b, i: _times(b.half(), b.signed(i + 2))),
    "gguf:q8_1": (32, 36, lambda b, i: _times(b.half(), b.signed(i + 4))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b, i: _with_6_bit_ranges(b, i, b.code(16, i, 4, 32))),
    "gguf:q5_k": (256, 176, lambda b, i: _with_6_bit_ranges(b, i, b.code(48, i, 4, 32) + b.code(16, i, 1, 32) * 16)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b, i: _times(b.raw(0, 0, 32).bitcast(FLOAT32), b.signed(i + 4))),
    "gguf:iq1_s": (256, 50, _iq1_s),
    "gguf:iq1_m": (256, 56, _iq1_m),
    "gguf:iq2_xxs": (256, 66, _iq2_xxs),
    "gguf:iq2_xs": (256, 74, _iq2_xs),
    "gguf:iq2_s": (256, 82, _iq2_s),
    "gguf:iq3_xxs": (
        256,
        98,
        lambda b, i: _xxs(b, i // 32 * 4 + 66, i, 1 / 4, _entry("iq3xxs", b.bits(i // 4 + 2), i)),
    ),
    "gguf:iq3_s": (256, 110, _iq3_s),
    "gguf:iq4_nl": (32, 18, lambda b, i: b.half() * NONLINEAR_LEVELS[b.code(2, i, 4, 16)]),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b, i: _times(b.half(64), b.code(0, i, 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@operator("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: DType) -> Tensor:
    if format not in FORMATS:
        raise Invalid(f"format is {format!r:.60}, not one of {', '.join(FORMATS)}")
    if not output_dtype.is_float or output_dtype.bits < 16:
        raise Invalid(f"output_dtype is {output_dtype}, but must be a float of 16 bits or more", code="dtype_mismatch")
    elements, size, decode = FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise Invalid(f"shape {shape} must end in a multiple of {elements}, and have no negative dimension")
    blocks = math.prod(shape) // elements
    expect_shape("x", x, [blocks * size])
    values = tabulate((blocks, elements), lambda block, i: decode(Block(x, block * size), i))
    return values.cast(output_dtype).reshape(shape)
