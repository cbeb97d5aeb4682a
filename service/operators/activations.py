"""Activation functions."""

from gpu.lazy.tensor import Tensor
from service.operators.registry import operator


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return x.maximum(0)


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    raised = x if min is None else x.maximum(min)
    return raised if max is None else raised.minimum(max)
