"""Small codes packed into words, lowest bits first."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpu.dtypes import UINT8, UINT32, UINT64, DType
from gpu.errors import Invalid, TooLarge
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, fold, literal
from gpu.lazy.sizes import ceil_div
from gpu.lazy.tensor import Tensor, tabulate, vector
from gpu.lazy.views import replaced
from service.operators.axes import axis_in, expect_shape
from service.operators.registry import operator

MOST_ROW_BITS = 2**31 - 128  # a bit's position is an index


def _overlap(size: int, other: int) -> int:
    """The most pieces of `other` bits that one of `size` bits touches, when both kinds lie end to end."""
    return ceil_div(size + other - math.gcd(size, other), other)


def bit_field(word: Callable[[Expr], Expr], word_bits: int, start: Expr, width: int) -> Expr:
    """`width` bits from bit `start` of a run of words. `start` is a multiple of `gcd(width, word_bits)`."""
    dtype = UINT32 if max(width, word_bits) <= 32 else UINT64
    first, offset = start // word_bits, start % word_bits
    value = word(first).cast(dtype).call("shift_right", offset.cast(dtype))
    for step in range(1, _overlap(width, word_bits)):
        value |= word(first + step).cast(dtype).call("shift_left", (step * word_bits - offset).cast(dtype))
    return value & int(2**width - 1)


def code_at(x: Tensor, position: Sequence[Expr], axis: int, width: int) -> Expr:
    """An element of the tensor that `x` holds packed along `axis`."""
    return bit_field(lambda word: x[replaced(position, axis, word)], x.dtype.bits, position[axis] * width, width)


@dataclass(frozen=True)
class Grouping:
    """`size` codes are the digits of one number, which takes `width` bits."""

    radix: int
    size: int

    @classmethod
    def checked(cls, bits: int | None, radix: int | None, group_size: int | None) -> "Grouping":
        if bits is not None and radix is None and group_size is None:
            if not 1 <= bits <= 8:
                raise Invalid(f"bits is {bits}, but must be from 1 to 8")
            return cls(2**bits, 1)
        if bits is not None or radix is None or group_size is None:
            raise Invalid("give either bits, or both radix and group_size")
        if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63):
            raise Invalid("radix must be from 2 to 256, group_size positive, and radix ** group_size under 2 ** 63")
        return cls(radix, group_size)

    @property
    def width(self) -> int:
        return int(self.radix**self.size - 1).bit_length()

    @property
    def powers(self) -> Tensor:
        return vector([self.radix**digit for digit in range(self.size)], UINT32 if self.width <= 32 else UINT64)

    def words(self, count: int, dtype: DType) -> int:
        bits = ceil_div(count, self.size) * self.width
        if bits > MOST_ROW_BITS:
            raise TooLarge(f"a packed row of {bits} bits is over the limit of {MOST_ROW_BITS}")
        return ceil_div(bits, dtype.bits)


@operator("Pack")
def pack(
    x: Tensor,
    *,
    axis: int,
    output_type: DType,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    if output_type not in (UINT8, UINT32):
        raise Invalid(f"output_type is {output_type}, but must be uint8 or uint32", code="dtype_mismatch")
    axis, grouping = axis_in(x.rank, axis), Grouping.checked(bits, radix, group_size)
    count, powers, width = x.shape[axis], grouping.powers, grouping.width
    require(x <= grouping.radix - 1, "a code is over {}", grouping.radix - 1)

    def number(*at: Expr) -> Expr:
        def add_digit(total: Expr, digit: Expr) -> Expr:
            place = at[axis] * grouping.size + digit
            return total + (place < count).where(x[replaced(at, axis, place)], 0).cast(powers.dtype) * powers[digit]

        return fold([grouping.size], literal(0, powers.dtype), add_digit)

    numbers = tabulate(replaced(x.shape, axis, ceil_div(count, grouping.size)), number)

    def word(*at: Expr) -> Expr:
        def group(place: Expr) -> Expr:
            return (place < numbers.shape[axis]).where(numbers[replaced(at, axis, place)], 0)

        return bit_field(group, width, at[axis] * output_type.bits, output_type.bits).cast(output_type)

    return tabulate(replaced(x.shape, axis, grouping.words(count, output_type)), word)


@operator("Unpack")
def unpack(
    x: Tensor,
    count: int,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    axis, grouping = axis_in(x.rank, axis), Grouping.checked(bits, radix, group_size)
    if count < 0:
        raise Invalid(f"count is {count}, but must not be negative")
    expect_shape("X", x, replaced(x.shape, axis, grouping.words(count, x.dtype)))
    shape, powers = replaced(x.shape, axis, ceil_div(count, grouping.size)), grouping.powers
    numbers = tabulate(shape, lambda *at: code_at(x, at, axis, grouping.width))
    if (highest := grouping.radix**grouping.size - 1) < 2**grouping.width - 1:
        require(numbers <= highest, "a group's number is over {}", highest)

    def digit(*at: Expr) -> Expr:
        number = numbers[replaced(at, axis, at[axis] // grouping.size)]
        return (number / powers[at[axis] % grouping.size]).call("fmod", grouping.radix).cast(UINT8)

    return tabulate(replaced(x.shape, axis, count), digit)
