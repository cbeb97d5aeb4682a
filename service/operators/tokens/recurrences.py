"""Runs computations in which each step needs the last one's result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from gpu.dtypes import INDEX
from gpu.lazy.expr import ZERO, Expr
from gpu.lazy.host import NotOnHost
from gpu.lazy.sizes import is_static, parameter
from gpu.lazy.tensor import Tensor, full
from gpu.lazy.views import concatenate
from gpu.runtime.packing import resident
from gpu.runtime.values import Value
from service.graphs.running import Run
from service.operators.containers.sequences import joined
from service.operators.registry import operator

F = TypeVar("F", bound=Callable[..., Any])

MOST_UNROLLED = 4  # steps


def recurrent_operator(name: str) -> Callable[[F], F]:
    """The function is called without `run` while tracing, and again with it if there were too many steps for that."""
    return lambda function: operator(name)(operator(name, mode="eager")(function))


class Recurrence(ABC):
    """A few steps join the surrounding trace. More repeat a cached stretch, whose start reaches it as data."""

    carried: int  # tensors that pass from step to step
    recorded: int  # of those, the first few whose every value is kept

    @abstractmethod
    def begin(self, *inputs: Any) -> Sequence[Tensor]:
        """Checks the inputs. Gives the carried tensors, then those that all steps read."""

    @abstractmethod
    def advance(self, step: Expr, *tensors: Any) -> Sequence[Tensor]:
        """The next carried tensors, from all of `begin`'s as they now are."""

    @abstractmethod
    def finish(self, inputs: Sequence[Any], state: Sequence[Tensor], histories: Sequence[Tensor]) -> Sequence[Tensor]:
        """The outputs. A history has the steps along a new first axis."""

    def over(self, steps: int, inputs: Sequence[Any], run: Run | None) -> tuple[Any, ...]:
        return tuple(self._unrolled(steps, inputs) if run is None else self._repeated(steps, inputs, run))

    def _unrolled(self, steps: int, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        if not is_static(steps) or steps > MOST_UNROLLED:
            raise NotOnHost
        results = self._stretch(ZERO, steps, self.begin(*inputs))
        return self.finish(inputs, results[: self.carried], results[self.carried :])

    def _stretch(self, first: Expr, steps: int, given: Sequence[Tensor]) -> list[Tensor]:
        """The carried tensors after some steps, then the histories of those steps."""
        tensors = list(given)
        histories = [[full((0, *x.shape), 0, x.dtype)] for x in tensors[: self.recorded]]
        for step in range(steps):
            tensors[: self.carried] = self.advance(first + parameter(step), *tensors)
            for history, x in zip(histories, tensors, strict=False):
                history.append(x.reshape((1, *x.shape)))
        return [*tensors[: self.carried], *(concatenate(history, 0) for history in histories)]

    def _repeated(self, steps: int, inputs: Sequence[Value | None], run: Run) -> Sequence[Value]:
        def with_gaps(given: Sequence[Tensor]) -> list[Tensor | None]:
            remaining = iter(given)
            return [None if x is None else next(remaining) for x in inputs]

        def finish(*tensors: Tensor) -> Sequence[Tensor]:
            end = self.carried + self.recorded
            return self.finish(with_gaps(tensors[end:]), tensors[: self.carried], tensors[self.carried : end])

        def stretch(first: Tensor, *tensors: Tensor, count: int) -> Sequence[Tensor]:
            return self._stretch(first[()].cast(INDEX), count, tensors)

        present = [x for x in inputs if x is not None]
        values = run.lazily(lambda *tensors: self.begin(*with_gaps(tensors)), *present)
        values = [resident(run.device, value) for value in values]
        stretches, done = [], 0
        while done < steps:
            count = MOST_UNROLLED if steps - done >= MOST_UNROLLED else 1
            results = run.lazily(stretch, np.array(done, np.int32), *values, count=count)
            values[: self.carried], done = results[: self.carried], done + count
            stretches.append(results[self.carried :])
        histories = (joined(run, history, 0) for history in zip(*stretches, strict=True))
        return run.lazily(finish, *values[: self.carried], *histories, *present)
