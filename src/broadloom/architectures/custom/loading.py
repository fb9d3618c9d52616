"""A model's file holds no code, so the caller of `load` hands over that of their own layers."""

import os
from collections.abc import Iterator
from typing import Any

from broadloom import storage
from broadloom.architectures.custom.network import CustomNetwork
from broadloom.host import forks
from broadloom.nn import Layer, Sequential
from broadloom.nn.module_spec import MissingCodeError
from broadloom.nn.user_modules import UserModule


def attach(content: Any, network: Any, path: str | os.PathLike[str]) -> None:
    """Give the user's own layers in a model's file their code again.

    Args:
        content: What `storage.read` returned. Its layers are changed in place.
        network: The argument of `load`: a class, a function or a newly made network, a list of those, or None.
        path: The file, for messages.
    """
    user_code = _user_code_in(network)
    for layer in _user_modules_in(content):
        try:
            if not user_code:
                raise MissingCodeError(f"{layer.name:.60}")
            layer.attach(user_code)
        except MissingCodeError as missing:
            raise MissingCodeError(
                f"{path} was trained with {missing!s:.100}, and a file holds no code. Hand that over in Python: "
                "bl.load(path, network=...) takes the class, a list of classes, or a newly made network."
            ) from None
        except storage.DAMAGE as error:
            raise storage.damaged(path, "model", error) from error
        if not isinstance(layer.code, Layer):
            # `load` tries the model next, and there a refusal to use JAX after a fork would pass for damage.
            forks.require("jax")


def _user_code_in(network: Any) -> list[Any]:
    """The classes, functions and modules that were handed over, with each `Sequential` taken apart."""
    if network is None:
        return []
    user_code = []
    for item in network if isinstance(network, list) else [network]:
        layers = item.layers if isinstance(item, Sequential) else [item]
        user_code += [layer.code if isinstance(layer, UserModule) else layer for layer in layers]
    return user_code


def _user_modules_in(content: Any) -> Iterator[UserModule]:
    """The content may be damaged. That is passed over here, and `load` reports it."""
    members = content.get("members") if isinstance(content, dict) else None
    if not isinstance(members, tuple):
        return
    for member in members:
        network = member.get("network") if isinstance(member, dict) else None
        if isinstance(network, CustomNetwork):
            yield from (layer for layer in network.layers.layers if isinstance(layer, UserModule))
