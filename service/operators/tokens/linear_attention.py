"""Sequence models that carry a state of fixed size between calls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gpu.dtypes import FLOAT32
from gpu.errors import Invalid
from gpu.lazy.expr import Expr
from gpu.lazy.reductions import contract
from gpu.lazy.tensor import Tensor, full, tabulate
from gpu.lazy.views import concatenate, move_axis, strided
from service.graphs.running import Run
from service.operators.axes import expect_rank, expect_shape
from service.operators.math.activations import swish
from service.operators.registry import operator
from service.operators.tokens.heads import split_heads
from service.operators.tokens.recurrences import Recurrence, recurrent_operator
from service.operators.vision.convolution import convolve, with_bias
from service.operators.vision.windows import sliding_window


@operator("CausalConvWithState")
def causal_conv_with_state(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: Literal["none", "silu", "swish"],
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    expect_rank("input", x, 3, 3)
    expect_rank("weight", weights, 3, 3)
    (batch, channels, length), taps = x.shape, weights.shape[2]
    expect_shape("weight", weights, (channels, 1, taps))
    if min(taps, dilation) < 1:
        raise Invalid("the kernel size and the dilation must be 1 or more")
    reach = (taps - 1) * dilation
    past = full((batch, channels, reach), 0, x.dtype) if past is None else past
    expect_shape("past_state", past, (batch, channels, reach))
    samples = concatenate([past, x], 2)
    if x.size:
        window = sliding_window(samples.shape[2:], [taps], None, [dilation], None, "VALID")
        y = with_bias(convolve(samples, weights, window, channels), bias)
        x = (y if activation == "none" else swish(y)).cast(x.dtype)
    return x, strided(samples, 2, length, reach)


@recurrent_operator("LinearAttention")
def linear_attention(
    query: Any,
    key: Any,
    value: Any,
    past: Any = None,
    decay: Any = None,
    beta: Any = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"],
    scale: float,
    chunk_size: int,  # only a hint
    v_num_heads: int = 0,
    output_count: int,
    run: Run | None = None,
) -> tuple[Any, ...]:
    if min(q_num_heads, kv_num_heads) < 1 or q_num_heads % kv_num_heads:
        raise Invalid("q_num_heads must be a positive multiple of kv_num_heads")
    if v_num_heads and (v_num_heads < 0 or v_num_heads % kv_num_heads or q_num_heads != kv_num_heads):
        raise Invalid("v_num_heads must be a multiple of kv_num_heads, which must then equal q_num_heads")
    for name, given, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        if (given is None) == (word in update_rule):
            raise Invalid(f"update_rule {update_rule!r} {'needs' if given is None else 'does not take'} {name}")
    heads = q_num_heads, kv_num_heads, v_num_heads or kv_num_heads
    memory = Memory(*heads, scale, decay is not None, beta is not None, recorded=2 if output_count > 2 else 1)
    return memory.over(query.shape[1] if len(query.shape) == 3 else 0, [query, key, value, past, decay, beta], run)


@dataclass
class Memory(Recurrence):
    """Carries a token's output, and for each value head a matrix from keys to values."""

    query_heads: int
    key_heads: int
    heads: int
    scale: float
    decays: bool
    corrects: bool
    recorded: int
    carried = 2

    def begin(self, *inputs: Any) -> Sequence[Tensor]:
        query, key, value = (x.widened() for x in inputs[:3])
        past, decay, beta = (None if x is None else x.widened() for x in inputs[3:])
        query, value = split_heads("query", query, self.query_heads), split_heads("value", value, self.heads)
        (batch, _, length, depth), width = query.shape, value.shape[3]
        if 0 in (depth, width):
            raise Invalid("the heads of query and value must not be empty", code="shape_mismatch")

        def checked(name: str, x: Tensor, *widths: int) -> Tensor:
            expect_shape(name, x, (batch, length, x.shape[-1] if x.rank and x.shape[-1] in widths else widths[0]))
            return x

        checked("value", inputs[2], self.heads * width)
        key = split_heads("key", checked("key", key, self.key_heads * depth), self.key_heads)
        state = full((batch, self.heads, depth, width), 0, FLOAT32) if past is None else past
        expect_shape("past_state", state, (batch, self.heads, depth, width))
        rates = []
        if decay is not None:
            rates.append(
                split_heads("decay", checked("decay", decay, self.heads * depth, self.heads), self.heads).exp()
            )
        if beta is not None:
            rates.append(split_heads("beta", checked("beta", beta, self.heads, 1), beta.shape[2]))
        output = full((batch, max(self.query_heads, self.heads) * width), 0, FLOAT32)
        return output, state, query, key, value, *rates

    def advance(self, step: Expr, *tensors: Any) -> Sequence[Tensor]:
        output, state, query, key, value, *rates = tensors
        batch, _, depth, _ = state.shape

        def token(x: Tensor) -> Tensor:
            """As [batch, state head, sharer, feature]: heads repeat or group until there is one for each state."""
            repeats, sharers = max(1, self.heads // x.shape[1]), max(1, x.shape[1] // self.heads)
            return tabulate(
                (batch, self.heads, sharers, x.shape[3]),
                lambda sample, head, sharer, at: x[sample, head // repeats * sharers + sharer, step, at],
            )

        update = token(value)
        if self.decays:
            state = state * move_axis(token(rates[0]), 3, 2)
        if self.corrects:
            update = token(rates[-1]) * (update - contract(token(key), state, batch_rank=2))
        state = state + move_axis(token(key), 3, 2) * update
        read = contract(token(query), state, batch_rank=2) * (self.scale or 1 / math.sqrt(depth))
        return read.reshape(output.shape), state

    def finish(self, inputs: Sequence[Any], state: Sequence[Tensor], histories: Sequence[Tensor]) -> Sequence[Tensor]:
        query, past = inputs[0], inputs[3]
        outputs, *states = (move_axis(history, 0, 1) for history in histories)
        return outputs.cast(query.dtype), *(
            x.cast((query if past is None else past).dtype) for x in (state[1], *states)
        )
