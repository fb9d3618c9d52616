"""Activations, in operations that NumPy, JAX and ONNX all have. Each keeps the shape of its argument."""

import math
from collections.abc import Callable

from broadloom.arrays import Array, is_jax, namespace, sigmoid, softmax, softplus
from broadloom.errors import BroadloomError, check_choice

ActivationLike = str | Callable[[Array], Array] | None
"""A name in `ACTIVATIONS`, that function or JAX's equal one, or None for no activation."""

_LEAKY_SLOPE = 0.2
"""As in TensorFlow. JAX's default is 0.01."""
_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772
"""These two keep the mean at 0 and the variance at 1 (Klambauer et al., arXiv 1706.02515)."""
_GELU_CUBIC = 0.044715
"""From the tanh approximation of Hendrycks and Gimpel, arXiv 1606.08415."""


def relu(x: Array) -> Array:
    xp = namespace(x)
    if is_jax(x):
        # `where` has the cheaper gradient. Its slope at 0 is 1, or a network whose inputs start at 0 would never learn.
        return xp.where(x < 0, 0.0, x)
    return xp.maximum(x, 0.0)


def leaky_relu(x: Array) -> Array:
    return namespace(x).maximum(x, _LEAKY_SLOPE * x)


def elu(x: Array, alpha: float = 1.0) -> Array:
    xp = namespace(x)
    negative_part = xp.where(x > 0, 0.0, x)  # the exponential of a large x would overflow, and spoil the gradient
    return xp.where(x > 0, x, alpha * (xp.exp(negative_part) - 1))


def selu(x: Array) -> Array:
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def tanh(x: Array) -> Array:
    return namespace(x).tanh(x)


def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + _GELU_CUBIC * x * x * x)))


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def linear(x: Array) -> Array:
    return x


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    function.__name__: function
    for function in (relu, leaky_relu, elu, selu, gelu, silu, tanh, sigmoid, softplus, softmax, linear)
}
_EQUAL_IN_JAX = ACTIVATIONS.keys() - {"leaky_relu"}


def name_of(activation: ActivationLike) -> str:
    """An activation's key in `ACTIVATIONS`. Layers keep this name, because a file cannot hold a function."""
    if activation is None:
        return "linear"
    if not callable(activation):
        check_choice("activation", activation, ACTIVATIONS)
        return str(activation)
    name = getattr(activation, "__name__", "")
    module = getattr(activation, "__module__", None) or ""
    is_ours = ACTIVATIONS.get(name) is activation
    is_from_jax = module.startswith("jax") and name in _EQUAL_IN_JAX
    if not (is_ours or is_from_jax):
        raise BroadloomError(
            f"The function {name} is none of the activations. Give a name, or put the function after this layer, "
            "as a layer of its own."
        )
    return name
