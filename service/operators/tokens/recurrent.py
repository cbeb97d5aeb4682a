"""RNN, GRU and LSTM. Both directions advance together, so tensors are [direction, sample, feature]."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from gpu.dtypes import INDEX, INT32
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import FALSE, TRUE, Expr
from gpu.lazy.reductions import contract
from gpu.lazy.tensor import Tensor, full, tabulate
from gpu.lazy.views import replaced, strided
from service.graphs.running import Run
from service.operators.axes import expect_rank, expect_shape
from service.operators.math.named_activations import named_activation
from service.operators.tokens.recurrences import Recurrence, recurrent_operator

Direction = Literal["forward", "reverse", "bidirectional", "foward"]  # the last is the default of GRU's first schema


@dataclass
class Layer(Recurrence):
    direction: Direction
    batch_first: bool
    hidden_size: int | None
    activations: list[str] | None
    alphas: list[float] | None
    betas: list[float] | None
    clip: float | None
    variant: bool  # GRU's linear_before_reset, LSTM's input_forget

    gates: ClassVar[int]
    default_activations: ClassVar[list[str]]
    carried = recorded = 1

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @abstractmethod
    def cell(self, projected: Tensor, weights: Tensor, *tensors: Any) -> Sequence[Tensor]:
        """The next state, from this step's projected input, R, the state and what `split_bias` set aside."""

    def split_bias(self, input_bias: Tensor, state_bias: Tensor) -> Sequence[Tensor]:
        """What can be added to the projected input, then anything that the cell must add itself."""
        return [input_bias + state_bias]

    def begin(self, *inputs: Any) -> Sequence[Tensor]:
        x, weights, state_weights, bias, lengths, *rest = inputs
        expect_rank("X", x, 3, 3)
        expect_rank("R", state_weights, 3, 3)
        x = self._laid_out(x)
        (steps, batch, features), wide = x.shape, x.dtype.wide
        hidden = state_weights.shape[2] if self.hidden_size is None else self.hidden_size
        rows = self.directions, self.gates * hidden
        expect_shape("W", weights, (*rows, features))
        expect_shape("R", state_weights, (*rows, hidden))

        def given(name: str, tensor: Tensor | None, shape: tuple[int, ...]) -> Tensor:
            if tensor is None:
                return full(shape, 0, wide)
            expect_shape(name, tensor, shape)
            return tensor.widened()

        shape = (batch, self.directions, hidden) if self.batch_first else (self.directions, batch, hidden)
        names = ["initial_h", "initial_c"][: self.carried]
        state = [self._laid_out(given(name, initial, shape)) for name, initial in zip(names, rest, strict=False)]
        peepholes = [given("P", p, (self.directions, 3 * hidden)) for p in rest[self.carried :] if p is not None]
        bias = given("B", bias, (self.directions, 2 * self.gates * hidden))
        bias, *set_aside = self.split_bias(*_parts(bias, 2))
        if lengths is not None:
            expect_shape("sequence_lens", lengths, [batch])
            require((lengths >= 0) & (lengths <= steps), "sequence_lens must be from 0 to {}", steps)
        projected = contract(x, weights.permute([2, 0, 1])) + bias
        extras = (extra.reshape((self.directions, 1, extra.shape[1])) for extra in (*set_aside, *peepholes))
        return *state, _lengths(lengths, steps, batch), projected, state_weights, *extras

    def advance(self, step: Expr, *tensors: Any) -> Sequence[Tensor]:
        state, (lengths, projected, weights, *extras) = tensors[: self.carried], tensors[self.carried :]
        current = tabulate(
            replaced(state[0].shape, 2, projected.shape[3]),
            lambda way, sample, gate: projected[self._time(step, way, lengths[sample]), sample, way, gate],
        )

        def updated(new: Tensor, old: Tensor) -> Tensor:
            return tabulate(old.shape, lambda *at: (step < lengths[at[1]].cast(INDEX)).where(new[at], old[at]))

        return list(map(updated, self.cell(current, weights.permute([0, 2, 1]), *state, *extras), state))

    def finish(self, inputs: Sequence[Any], state: Sequence[Tensor], histories: Sequence[Tensor]) -> Sequence[Tensor]:
        (history,), dtype = histories, inputs[0].dtype
        steps, _, batch, _ = history.shape
        lengths = _lengths(inputs[4], steps, batch)

        def element(time: Expr, way: Expr, sample: Expr, unit: Expr) -> Expr:
            value = history[self._time(time, way, lengths[sample]), way, sample, unit]
            return (time < lengths[sample].cast(INDEX)).where(value, 0).cast(dtype)

        y, has_run = tabulate(history.shape, element), lengths.reshape((batch, 1)) > 0
        last = (self._laid_out(has_run.where(x, 0).cast(dtype)) for x in state)
        return y.permute([2, 0, 1, 3]) if self.batch_first else y, *last

    def _laid_out(self, x: Tensor) -> Tensor:
        return x.permute([1, 0, 2]) if self.batch_first else x

    def _time(self, step: Expr, way: Expr, length: Expr) -> Expr:
        """It is its own inverse."""
        is_reversed = way.equals(1) | (TRUE if self.direction == "reverse" else FALSE)
        return is_reversed.where(length.cast(INDEX) - 1 - step, step)

    def activated(self, role: int, x: Tensor, *, clipped: bool = True) -> Tensor:
        """Applies f, g or h, each direction its own."""
        roles = len(self.default_activations)
        names = self.activations or self.default_activations * self.directions
        if len(names) not in (roles * self.directions, roles * 2):  # RNN's default is for two directions
            raise Invalid(f"activations has {len(names)} names, but must have {roles * self.directions}")
        alphas, betas = iter(self.alphas or []), iter(self.betas or [])
        functions = [named_activation(name, alphas, betas) for name in names]
        x = x.clamp(-self.clip, self.clip) if clipped and self.clip is not None else x
        results = [functions[way * roles + role](x) for way in range(self.directions)]
        if results[0] is results[-1]:
            return results[0]
        return tabulate(x.shape, lambda *at: at[0].equals(0).where(results[0][at], results[1][at]))


def _lengths(given: Tensor | None, steps: int, batch: int) -> Tensor:
    return full([batch], steps, INT32) if given is None else given


def _parts(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [strided(x, x.rank - 1, part * size, size) for part in range(count)]


class Simple(Layer):
    gates, default_activations = 1, ["Tanh"]

    def cell(self, projected: Tensor, weights: Tensor, *tensors: Any) -> Sequence[Tensor]:
        return [self.activated(0, projected + contract(tensors[0], weights, batch_rank=1))]


class Gated(Layer):
    gates, default_activations = 3, ["Sigmoid", "Tanh"]

    def split_bias(self, input_bias: Tensor, state_bias: Tensor) -> Sequence[Tensor]:
        return [input_bias, state_bias]

    def cell(self, projected: Tensor, weights: Tensor, *tensors: Any) -> Sequence[Tensor]:
        hidden, bias = tensors
        size = hidden.shape[2]
        gates = 3 if self.variant else 2  # that need only the previous state
        product = contract(hidden, strided(weights, 2, 0, gates * size), batch_rank=1)
        from_state = _parts(product + strided(bias, 2, 0, gates * size), gates)
        from_input = _parts(projected, 3)
        update, reset = (self.activated(0, from_input[gate] + from_state[gate]) for gate in range(2))
        if self.variant:
            remembered = reset * from_state[2]
        else:
            remembered = contract(reset * hidden, _parts(weights, 3)[2], batch_rank=1) + _parts(bias, 3)[2]
        return [(1 - update) * self.activated(1, from_input[2] + remembered) + update * hidden]


class LongShortTerm(Layer):
    gates, default_activations, carried = 4, ["Sigmoid", "Tanh", "Tanh"], 2

    def cell(self, projected: Tensor, weights: Tensor, *tensors: Any) -> Sequence[Tensor]:
        hidden, memory, *peepholes = tensors
        sums = _parts(projected + contract(hidden, weights, batch_rank=1), 4)

        def gate(place: int, seen: Tensor) -> Tensor:
            return self.activated(0, sums[place] + _parts(peepholes[0], 3)[place] * seen if peepholes else sums[place])

        admit = gate(0, memory)
        keep = 1 - admit if self.variant else gate(2, memory)
        memory = keep * memory + admit * self.activated(1, sums[3])
        return gate(1, memory) * self.activated(2, memory, clipped=False), memory


def _register(name: str, kind: type[Layer]) -> None:
    @recurrent_operator(name)
    def layer(
        *inputs: Any,
        direction: Direction,
        hidden_size: int | None = None,
        layout: Literal[0, 1] = 0,
        activations: list[str] | None = None,
        activation_alpha: list[float] | None = None,
        activation_beta: list[float] | None = None,
        clip: float | None = None,
        linear_before_reset: bool = False,
        input_forget: bool = False,
        output_sequence: bool = False,  # only says whether Y may be left out
        run: Run | None = None,
    ) -> tuple[Any, ...]:
        if clip is not None and not clip > 0:
            raise Invalid(f"clip is {clip}, but must be positive")
        functions = activations, activation_alpha, activation_beta
        recurrence = kind(direction, bool(layout), hidden_size, *functions, clip, linear_before_reset or input_forget)
        steps = inputs[0].shape[layout] if len(inputs[0].shape) == 3 else 0
        return recurrence.over(steps, [*inputs, *[None] * (8 - len(inputs))], run)


_register("RNN", Simple)
_register("GRU", Gated)
_register("LSTM", LongShortTerm)
