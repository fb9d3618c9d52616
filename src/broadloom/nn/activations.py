"""Activations, in operations that NumPy, JAX and ONNX all have."""

import math
from collections.abc import Callable
from typing import Any

from broadloom.arrays import Array, is_jax, namespace, sigmoid, softmax, softplus
from broadloom.errors import BroadloomError, check_choice


def relu(x: Array) -> Array:
    # `where` has the cheaper gradient. Its slope at 0 is 1, or a network whose inputs start at 0 would never learn.
    return namespace(x).where(x < 0, 0.0, x) if is_jax(x) else namespace(x).maximum(x, 0.0)


def leaky_relu(x: Array) -> Array:
    return namespace(x).maximum(x, 0.2 * x)


def elu(x: Array, alpha: float = 1.0) -> Array:
    xp = namespace(x)
    return xp.where(x > 0, x, alpha * (xp.exp(xp.where(x > 0, 0.0, x)) - 1))


def selu(x: Array) -> Array:
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def tanh(x: Array) -> Array:
    return namespace(x).tanh(x)


def gelu(x: Array) -> Array:
    """The tanh approximation of Hendrycks and Gimpel."""
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def linear(x: Array) -> Array:
    return x


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    function.__name__: function
    for function in (relu, leaky_relu, elu, selu, gelu, silu, tanh, sigmoid, softplus, softmax, linear)
}


def name_of(activation: Any) -> str:
    """The name of an activation that is given by name, as None, or as our function or JAX's."""
    if activation is None:
        return "linear"
    if callable(activation):
        name, home = getattr(activation, "__name__", ""), getattr(activation, "__module__", None) or ""
        # JAX's leaky_relu has another slope.
        if ACTIVATIONS.get(name) is activation or (
            home.startswith("jax") and name in ACTIVATIONS.keys() - {"leaky_relu"}
        ):
            return name
        raise BroadloomError(
            f"The function {name} is none of the activations. Give a name, or put the function after this layer, "
            "as a layer of its own."
        )
    check_choice("activation", activation, ACTIVATIONS)
    return str(activation)
