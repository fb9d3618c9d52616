"""The structure and settings of a user's module as plain values, and the module again from those.

A blueprint's names are never imported. They choose among the classes and functions that the user hands over,
Equinox's layers, and JAX's activations.
"""

import dataclasses
import inspect
import sys
from typing import Any

import numpy as np

from broadloom import initializers, storage
from broadloom.errors import BroadloomError
from broadloom.nn.layers import Layer

_JAX_FUNCTIONS = (
    "celu", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu", "hard_tanh", "identity", "leaky_relu", "log_sigmoid",
    "log_softmax", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "soft_sign", "softmax", "softplus", "tanh",
)  # fmt: skip


class Missing(BroadloomError):
    """The user has not handed over code that a blueprint needs."""


def describe(value: Any) -> Any:
    """JSON values. Arrays of floats are given by their shapes alone, for the weights are stored elsewhere."""
    return _Describer()(value, "")


def rebuild(blueprint: Any, handed: list[Any]) -> Any:
    """The described value, with zeros for its weights."""
    known = _builtins()
    for item in handed:
        describer = _Describer()
        describer(item, "")
        known |= describer.code | ({f"class {item.__name__}": item} if isinstance(item, type) else {})
    return _build(blueprint, known)


class _Describer:
    def __init__(self) -> None:
        self.code: dict[str, Any] = {}
        """The classes and functions met, by the names given to them."""
        self._builtins = {id(item): name for name, item in _builtins().items()}

    def __call__(self, value: Any, place: str) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, type) and hasattr(value, "shape") and isinstance(getattr(value, "dtype", 0), np.dtype):
            if value.dtype.kind in "biu":
                return {"array": np.asarray(value).tolist(), "dtype": value.dtype.name}
            return {"shape": list(value.shape)}
        if type(value) in (list, tuple):
            return {type(value).__name__: [self(item, f"{place}[{i}]") for i, item in enumerate(value)]}
        if type(value) is dict:
            return {"dict": [[self(key, place), self(item, f"{place}[{key}]")] for key, item in value.items()]}
        if (fields := _fields(value)) is not None:
            name = self._builtins.get(id(type(value))) or f"class {type(value).__name__}"
            self.code[name] = type(value)
            return {"object": name, "fields": {key: self(item, f"{place}.{key}") for key, item in fields.items()}}
        name = self._builtins.get(id(value)) or f"own {_name(value)}"
        if name.startswith("own") and not (inspect.isroutine(value) and _name(value).isidentifier()):
            name += place and f" at {place}"  # lambdas and other objects are told apart by their place
        self.code[name] = value
        return {"code": name}


def _fields(value: Any) -> dict[str, Any] | None:
    """The attributes of an object that consists of nothing else."""
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    is_state = type(value).__name__ == "State" and type(value).__module__.startswith("equinox")
    return dict(vars(value)) if isinstance(value, Layer) or is_state else None


def _name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _builtins() -> dict[str, Any]:
    """What needs no handing over. Equinox counts if the user has imported it."""
    import jax

    known = {f"jax {name}": getattr(jax.nn, name) for name in _JAX_FUNCTIONS}
    layers = [layer for layer in Layer.__subclasses__() if layer.__module__.startswith("broadloom.")]
    classes = [*layers, *vars(initializers).values()]
    stored = (storage.stored_class(item) for item in classes if isinstance(item, type))
    known |= {f"class bl.{names.name}": names.cls for names in stored if names}
    if equinox := sys.modules.get("equinox"):
        classes = [*vars(equinox.nn).values(), *equinox.Module.__subclasses__()]
        known |= {
            f"class eqx.{c.__name__}": c for c in classes if isinstance(c, type) and c.__module__.startswith("equinox")
        }
        known["eqx identity"] = inspect.signature(equinox.nn.MLP.__init__).parameters["final_activation"].default
    return known


def _build(plan: Any, known: dict[str, Any]) -> Any:
    if not isinstance(plan, dict):
        return plan
    if "array" in plan:
        return np.array(plan["array"], plan["dtype"])
    if "shape" in plan:
        return np.broadcast_to(np.float32(0), plan["shape"])
    if "list" in plan:
        return [_build(item, known) for item in plan["list"]]
    if "tuple" in plan:
        return tuple(_build(item, known) for item in plan["tuple"])
    if "dict" in plan:
        return {_build(key, known): _build(item, known) for key, item in plan["dict"]}
    name = plan.get("code") or plan["object"]
    if name not in known:
        kind, _, what = name.partition(" ")
        raise Missing(f"the class {what}" if kind == "class" else f"the function {what}")
    if "code" in plan:
        return known[name]
    made = object.__new__(known[name])
    vars(made).update({key: _build(item, known) for key, item in plan["fields"].items()})
    return made
