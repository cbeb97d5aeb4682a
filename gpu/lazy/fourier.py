"""The discrete Fourier transform, for any length, in time n log n. A complex number is a last axis of two."""

from collections.abc import Callable, Sequence

from gpu.dtypes import UINT64, DType
from gpu.lazy.expr import Expr
from gpu.lazy.reductions import contract
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import padded, strided

LONGEST_DIRECT = 64  # up to here a transform is one matrix product
LARGEST_RADIX = 32


def fourier(x: Tensor, sign: int) -> Tensor:
    """`y[row, k]`, the sum of `x[row, j] exp(sign 2 pi i j k / n)`. A real `x` has a last axis of one."""
    length = int(x.shape[1])
    if length <= LONGEST_DIRECT:
        return _direct(x, length, sign)
    radix = max(factor for factor in range(1, LARGEST_RADIX + 1) if length % factor == 0)
    return _by_convolution(x, length, sign) if radix == 1 else _by_factors(x, radix, length // radix, sign)


def _direct(x: Tensor, length: int, sign: int) -> Tensor:
    roots = _phasors((length, length), x.dtype, length, lambda j, k: j * k % length * sign)

    def element(j: Expr, given: Expr, k: Expr, part: Expr) -> Expr:
        return given.equals(0).where(roots[j, k, part], _times_i(roots, (j, k), part))

    return contract(x, tabulate((length, x.shape[-1], length, 2), element), inner_rank=2)


def _by_factors(x: Tensor, radix: int, rest: int, sign: int) -> Tensor:
    """Cooley and Tukey's step: transforms down the columns of a [radix, rest] table, then along its rows."""
    rows, length, parts = x.shape
    columns = _direct(x.reshape((rows, radix, rest, parts)).permute((0, 2, 1, 3)), radix, sign)
    twiddles = _phasors((radix, rest), x.dtype, radix * rest, lambda k, j: k * j * sign)
    turned = _product(columns.permute((0, 2, 1, 3)), twiddles).reshape((rows * radix, rest, 2))
    return fourier(turned, sign).reshape((rows, radix, rest, 2)).permute((0, 2, 1, 3)).reshape((rows, length, 2))


def _by_convolution(x: Tensor, length: int, sign: int) -> Tensor:
    """Bluestein's method: 2jk is j^2 + k^2 - (k - j)^2, so the transform is a convolution, done at a power of two."""
    size = 1 << (2 * length - 2).bit_length()

    def square(j: Expr) -> Expr:
        return (j.cast(UINT64) * j.cast(UINT64)).call("fmod", 2 * length).cast(j.dtype)

    chirp = _phasors((length,), x.dtype, 2 * length, lambda j: square(j) * sign)
    kernel = _phasors((1, size), x.dtype, 2 * length, lambda _, j: square(j.minimum(size - j)) * -sign)
    signal = padded(_product(x, chirp), (0, 0, 0), (0, size - length, 0), 0)
    convolved = fourier(_product(fourier(signal, -1), fourier(kernel, -1) * (1 / size)), 1)
    return _product(strided(convolved, 1, 0, length), chirp)


def _phasors(shape: Sequence[int], dtype: DType, period: int, steps: Callable[..., Expr]) -> Tensor:
    """`exp(2 pi i steps(*position) / period)`"""

    def element(*at: Expr) -> Expr:
        turns = steps(*at[:-1]).cast(dtype) / period
        return at[-1].equals(0).where(turns.call("cos_of_turns"), turns.call("sin_of_turns"))

    return tabulate((*shape, 2), element)


def _times_i(x: Tensor, position: Sequence[Expr], part: Expr) -> Expr:
    other = x.broadcast_read((*position, 1 - part))
    return part.equals(0).where(-other, other)


def _product(x: Tensor, factors: Tensor) -> Tensor:
    """`factors` is complex and broadcasts to `x`, which may be real."""

    def element(*at: Expr) -> Expr:
        value = x[(*at[:-1], 0)] * factors.broadcast_read(at)
        return value if x.shape[-1] == 1 else value + x[(*at[:-1], 1)] * _times_i(factors, at[:-1], at[-1])

    return tabulate((*x.shape[:-1], 2), element)
