"""Conditions on values that are only known once the GPU has run, such as indices being in range."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from gpu.dtypes import UINT32, Array
from gpu.errors import Invalid
from gpu.lazy.host import NotOnHost, values_of
from gpu.lazy.reductions import reduce
from gpu.lazy.sizes import Bindings, evaluate, is_static
from gpu.lazy.tensor import Input, Reshaped, Tensor, descriptions

CHECKED_ON_HOST = 64


@dataclass(frozen=True)
class Check:
    """Every element of `tensor` must lie from `least` to `most`."""

    tensor: Tensor
    least: int
    most: int
    context: tuple[str, ...]
    message: str
    sizes: tuple[int, ...]

    def verify(self, values: Array, bindings: Bindings) -> None:
        if int(values.min()) < evaluate(self.least, bindings) or int(values.max()) > evaluate(self.most, bindings):
            message = self.message.format(*(evaluate(size, bindings) for size in self.sizes))
            raise Invalid(": ".join((*self.context, message)), code="out_of_range")


_checks: list[list[Check]] = []


@contextmanager
def recording_checks() -> Iterator[list[Check]]:
    _checks.append([])
    try:
        yield _checks[-1]
    finally:
        _checks.pop()


@contextmanager
def described_as(description: str) -> Iterator[None]:
    """Names the work inside in profiles, and in the errors of its checks. If it is abandoned, so are they."""
    recorded = len(_checks[-1])
    descriptions.append(description)
    try:
        yield
    except Exception:
        del _checks[-1][recorded:]
        raise
    finally:
        descriptions.pop()


def require(condition: Tensor, message: str, *sizes: int) -> None:
    """Fails the run unless `condition` holds everywhere. Each `{}` in `message` takes one of `sizes`."""
    if is_static(*condition.shape) and condition.size <= CHECKED_ON_HOST:
        with suppress(NotOnHost):
            if not all(values_of(condition, read_inputs=False)):
                raise Invalid(message.format(*sizes), code="out_of_range")
            return
    passed = reduce(condition.cast(UINT32), "min", range(condition.rank))
    _checks[-1].append(Check(passed, 1, 1, tuple(descriptions), message, sizes))


def require_between(x: Tensor, least: int, most: int, message: str, *sizes: int) -> None:
    """For integers. An argument is validated as it is, which saves a dispatch."""
    given = x.source if isinstance(x, Reshaped) else x
    if isinstance(given, Input) and given.size != 0:
        _checks[-1].append(Check(given, least, most, tuple(descriptions), message, sizes))
    else:
        require((x >= least) & (x <= most), message, *sizes)
