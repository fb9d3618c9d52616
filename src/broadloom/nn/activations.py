"""Activations, in operations that NumPy, JAX and ONNX all have."""

import math
from collections.abc import Callable

from broadloom.arrays import Array, namespace, sigmoid, softmax, softplus


def relu(x: Array) -> Array:
    return namespace(x).maximum(x, 0.0)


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
