"""Activation functions that an attribute names, as in recurrent layers and fused convolutions."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from gpu.errors import Invalid
from gpu.lazy.tensor import Tensor
from service.operators.math import activations

Activation = Callable[[Tensor], Tensor]

# Each with the defaults of the parameters that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "Affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "Clip": (lambda x, alpha, beta: x.clamp(alpha, beta), {"alpha": -math.inf, "beta": math.inf}),
    "Elu": (activations.elu, {"alpha": 1}),
    "HardSigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (activations.hard_swish, {}),
    "LeakyRelu": (activations.leaky_relu, {"alpha": 0.01}),
    "Relu": (activations.relu, {}),
    "ScaledTanh": (lambda x, alpha, beta: activations.tanh(x * beta) * alpha, {"alpha": 1, "beta": 1}),
    "Sigmoid": (activations.sigmoid, {}),
    "Softplus": (activations.softplus, {}),
    "Softsign": (activations.softsign, {}),
    "Tanh": (activations.tanh, {}),
    "ThresholdedRelu": (lambda x, alpha: (x >= alpha).where(x, 0), {"alpha": 1}),
}


def named_activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """Takes an alpha or a beta only if the function has one."""
    for known, (function, defaults) in _FUNCTIONS.items():
        if known.lower() == name.lower():
            given = {"alpha": alphas, "beta": betas}
            return partial(function, **{key: next(given[key], default) for key, default in defaults.items()})
    raise Invalid(f"activation {name!r} is not one of {', '.join(_FUNCTIONS)}")
