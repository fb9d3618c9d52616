"""A round on a cluster: a worker trains a member on some slabs, and the changes are merged (local SGD)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from broadloom.training.engine import Engine
from broadloom.training.row_cache import RowCache
from broadloom.training.step import Program, State
from broadloom.training.trainee import Clock, Trainee


class Changes(NamedTuple):
    """New values for the leaves of a state. Of a large table and its moments, only the rows that were touched."""

    values: dict[tuple[str, str], Any]
    """By field of the state and by part or group."""
    rows: dict[str, np.ndarray]

    @classmethod
    def of(cls, state: State, touched: dict[str, np.ndarray]) -> "Changes":
        def pick(name: str, leaf: Any) -> np.ndarray:
            return np.asarray(leaf).take(touched[name], axis=0) if name in touched and leaf.ndim else np.array(leaf)

        fields = ((field, name, tree) for field in State._fields[:3] for name, tree in getattr(state, field).items())
        return cls(
            {(f, name): jax.tree.map(lambda leaf, n=name: pick(n, leaf), tree) for f, name, tree in fields}, touched
        )

    def apply(self, state: State) -> None:
        """Write into a state of NumPy arrays."""
        for (field, name), tree in self.values.items():
            for leaf, new in zip(jax.tree.leaves(getattr(state, field)[name]), jax.tree.leaves(tree), strict=True):
                leaf[self.rows[name] if name in self.rows and leaf.ndim else ...] = new


def merge(changes: Sequence[Changes], weights: Sequence[float]) -> Changes:
    """The weighted mean. A table's row is the mean of only those workers that touched it."""
    if len(changes) == 1:
        return changes[0]
    rows, places, shares = {}, {}, {}
    for name in changes[0].rows:
        total = np.zeros(max(each.rows[name].max(initial=0) for each in changes) + 1, np.float32)
        for each, weight in zip(changes, weights, strict=True):
            total[each.rows[name]] += weight
        rows[name], position = np.flatnonzero(total), np.cumsum(total > 0) - 1
        places[name] = [position[each.rows[name]] for each in changes]
        shares[name] = [weight / total[each.rows[name], None] for each, weight in zip(changes, weights, strict=True)]

    def mean(name: str, *leaves: np.ndarray) -> np.ndarray:
        if name not in rows or not leaves[0].ndim:
            return np.average(leaves, axis=0, weights=weights).astype(leaves[0].dtype)
        merged = np.zeros((len(rows[name]), leaves[0].shape[1]), np.float32)
        for leaf, place, share in zip(leaves, places[name], shares[name], strict=True):
            merged[place] = merged.take(place, axis=0) + leaf * share
        return merged

    values = {
        key: jax.tree.map(lambda *leaves, name=key[1]: mean(name, *leaves), *(each.values[key] for each in changes))
        for key in changes[0].values
    }
    return Changes(values, rows)


@dataclass(frozen=True)
class Turn:
    """One member's work in a round. What the worker has kept of that member is left out."""

    member: int
    trainee: Trainee
    changes: Changes | None
    """To apply to the worker's copy, if the trainee comes without its state."""
    pages: Sequence[int]


@dataclass(frozen=True)
class Run:
    number: int
    program: Program
    batch: int
    device: str
    clock: Clock


def take_turn(
    kept: dict[Any, Any], store: RowCache, share: int, run: Run, turn: Turn, epoch: int
) -> tuple[Changes, Trainee]:
    """On a worker: train, and return the changes with the member's new counters."""
    if kept.get("run") != run.number:
        kept.update(run=run.number, copies={}, engine=None)
    state, settings = kept["copies"].get(turn.member, (None, None))
    state = state if turn.trainee.state is None else jax.tree.map(np.array, turn.trainee.state)
    settings = turn.trainee.settings or settings
    if turn.changes:
        turn.changes.apply(state)
    kept["copies"][turn.member] = state, settings
    trainee = replace(turn.trainee, state=state, settings=settings, result=replace(turn.trainee.result))
    engine = kept["engine"] = kept["engine"] or Engine(run.program, [trainee], run.batch, run.device)
    engine.place(trainee)
    touched = {name: np.zeros(len(array), bool) for name, array in state.scratch.items()}
    for number, page in zip(turn.pages, store.pages(turn.pages), strict=True):
        engine.train([trainee], page, (epoch, share, number), run.clock)
        encoded = run.program.layout.unpack(page.rows)
        for group in (group for group in run.program.groups if group.name in touched):
            touched[group.name][group.ids(encoded)] = True
    for key, unknown in settings.unknown.items():
        for first, count in zip(unknown.first, unknown.count, strict=True):
            touched.get("/".join(key.split("/")[:2]), np.zeros(0))[first : first + count] = True
    changes = Changes.of(
        trainee.state, {name: np.flatnonzero(marks).astype(np.int32) for name, marks in touched.items()}
    )
    return changes, replace(trainee, state=None, settings=None)  # type: ignore[arg-type]
