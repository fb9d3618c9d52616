"""A model's trained networks, and stacks of those that can run as one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from broadloom.architectures import Network
from broadloom.arrays import Params, leaves, map_params


@dataclass(frozen=True, eq=False)
class Member:
    """One trained network of a model."""

    network: Network
    params: Params
    lookup_tables: Mapping[str, np.ndarray]
    """(ids, dim), by the names of `Encoder.lookup_tables`."""
    weight: float = 1.0
    """In the mean of the members' outputs. All add up to 1."""


@dataclass(frozen=True, eq=False)
class MemberStack:
    """Members with one network and the same lookup tables."""

    network: Network
    lookup_tables: dict[str, np.ndarray]
    members: list[Member]

    @property
    def has_member_axis(self) -> bool:
        return len(self.members) > 1

    @cached_property
    def params(self) -> Params:
        """Those of several members have a leading axis. Vectors become (members, 1, width), to broadcast over rows."""
        if not self.has_member_axis:
            return self.members[0].params

        def stacked(*arrays: np.ndarray) -> np.ndarray:
            return np.stack([np.atleast_2d(array) for array in arrays])

        return map_params(stacked, *(member.params for member in self.members))


def stack_members(members: Sequence[Member]) -> list[MemberStack]:
    stacks: dict[Any, MemberStack] = {}
    for member in members:
        shapes = tuple((name, array.shape) for name, array in leaves(member.params).items())
        key = member.network, shapes, tuple(map(id, member.lookup_tables.values()))
        stacks.setdefault(key, MemberStack(member.network, dict(member.lookup_tables), [])).members.append(member)
    return list(stacks.values())
