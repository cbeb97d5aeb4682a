"""The operators and functions that scalar expressions and whole tensors share."""

from abc import ABC, abstractmethod
from typing import Self

from gpu.dtypes import DType


class Arithmetic(ABC):
    """A Python number takes the dtype of the operand beside it. `==` stays identity: use `equals`."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators

    dtype: DType

    @abstractmethod
    def apply(self, function: str, *operands: "Self | float") -> Self:
        """Calls one of `gpu.compiler.scalars.BUILT_IN`, or a function of the prelude, on `operands`."""

    @abstractmethod
    def cast(self, dtype: DType) -> Self:
        """Converts values: floats round to nearest, and go toward zero into integers; integers wrap."""

    @abstractmethod
    def bitcast(self, dtype: DType) -> Self:
        """Reads the same bits as another dtype of the same width."""

    def call(self, function: str, *others: "Self | float") -> Self:
        return self.apply(function, self, *others)

    def widened(self) -> Self:
        return self.cast(self.dtype.wide)

    def __add__(self, other: "Self | float") -> Self:
        return self.call("add", other)

    def __radd__(self, other: float) -> Self:
        return self.apply("add", other, self)

    def __sub__(self, other: "Self | float") -> Self:
        return self.call("sub", other)

    def __rsub__(self, other: float) -> Self:
        return self.apply("sub", other, self)

    def __mul__(self, other: "Self | float") -> Self:
        return self.call("mul", other)

    def __rmul__(self, other: float) -> Self:
        return self.apply("mul", other, self)

    def __truediv__(self, other: "Self | float") -> Self:
        """Integers round toward zero."""
        return self.call("div", other)

    def __rtruediv__(self, other: float) -> Self:
        return self.apply("div", other, self)

    def __neg__(self) -> Self:
        return self.call("neg")

    def __abs__(self) -> Self:
        return self.call("abs")

    def __and__(self, other: "Self | int") -> Self:
        return self.call("and", other)

    def __or__(self, other: "Self | int") -> Self:
        return self.call("or", other)

    def __xor__(self, other: "Self | int") -> Self:
        return self.call("xor", other)

    def __invert__(self) -> Self:
        return self.call("not")

    def __lt__(self, other: "Self | float") -> Self:
        return self.call("less", other)

    def __le__(self, other: "Self | float") -> Self:
        return self.call("less_equal", other)

    def __gt__(self, other: "Self | float") -> Self:
        return self.apply("less", other, self)

    def __ge__(self, other: "Self | float") -> Self:
        return self.apply("less_equal", other, self)

    def __bool__(self) -> bool:
        raise TypeError("a lazy value has no truth value; use `where`")

    def equals(self, other: "Self | float") -> Self:
        return self.call("equal", other)

    def where(self, if_true: "Self | float", if_false: "Self | float") -> Self:
        """Both sides are computed, so an out-of-range read on the side not taken is harmless."""
        return self.call("where", if_true, if_false)

    def maximum(self, other: "Self | float") -> Self:
        return self.call("max", other)

    def minimum(self, other: "Self | float") -> Self:
        return self.call("min", other)

    def clamp(self, low: "Self | float", high: "Self | float") -> Self:
        return self.maximum(low).minimum(high)

    def is_nan(self) -> Self:
        return self.call("is_nan")

    def exp(self) -> Self:
        return self.call("exp")

    def log(self) -> Self:
        return self.call("log")

    def sqrt(self) -> Self:
        return self.call("sqrt")

    def floor(self) -> Self:
        return self.call("floor")
