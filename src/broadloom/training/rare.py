"""Ids that training met rarely, or never."""

import jax
import numpy as np

from broadloom.columns import Encoder
from broadloom.training.jobs import Job, Result
from broadloom.training.layout import RowLayout
from broadloom.training.store import Slab
from broadloom.training.trainee import Trainee

_HALF_KEPT = 8.0
"""An id with this many rows keeps half of what it learnt from one epoch to the next."""
_FEWEST_USES = 2000


def count_ids(slab: Slab, encoder: Encoder, layout: RowLayout) -> dict[str, np.ndarray]:
    """How often each row of the trained tables is used."""
    encoded = layout.unpack(slab.rows)
    return {
        name: np.bincount(group.shape.ids(encoded).ravel(), minlength=group.rows).astype(np.float32)
        for name, group in encoder.tables.items()
        if group.role != "fixed"
    }


def kept_shares(counts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What each row keeps, for the tables in which a noticeable share of the uses are of rare ids."""
    return {
        name: np.where(count > 0, count**2 / (count**2 + _HALF_KEPT**2), 1)
        for name, count in counts.items()
        if count[count < _HALF_KEPT].sum() > max(_FEWEST_USES, 0.002 * count.sum())
    }


def forget(trainee: Trainee, job: Job, kept: dict[str, np.ndarray]) -> None:
    """Move rare ids back towards where they started, so that they cannot recognise their own rows next epoch.

    This is MEDA's remedy for overfitting after one epoch (see arXiv 2209.06053), weighted by each id's rows.
    The changed tables are left on the host, for `Engine.place`.
    """
    for name, share in kept.items():
        table, moments = jax.tree.map(np.array, (trainee.state.tables[name], trainee.state.moments[name]))
        rows, start = table[: len(share)], job.tables.get(name, 0.0)
        rows[:] = start + (rows - start) * share[:, None]
        for leaf in jax.tree.leaves(moments):
            if leaf.shape == table.shape:
                leaf[: len(share)] *= share[:, None]
        trainee.state.tables[name], trainee.state.moments[name] = table, moments


def tidy(result: Result, encoder: Encoder, start: dict[str, np.ndarray]) -> None:
    """Drop the tables' padding, and let each id that still has its random start stand for the unknown one."""
    for name, table in result.tables.items():
        group = encoder.groups[name]
        result.tables[name] = table[: group.rows]
        for column, first in group.spans.values() if name in start else ():
            if column.source.unknown:
                span = slice(first, first + column.source.size)
                table[span][(table[span] == start[name][span]).all(axis=1)] = table[first + 1]
