"""Ids that training met rarely, or never."""

from collections.abc import Mapping

import jax
import numpy as np

from broadloom.columns import Encoder
from broadloom.columns.privacy import DistinctRows, guarded_ids
from broadloom.training.encoded_rows import COPY_ID_AT, RowLayout
from broadloom.training.jobs import Job, Result
from broadloom.training.row_cache import Page, RowCache
from broadloom.training.trainee import Trainee

_HALF_KEPT = 8.0
"""An id with this many rows keeps half of what it learnt from one epoch to the next."""
_FEWEST_USES = 2000


def count_ids(page: Page, encoder: Encoder, layout: RowLayout) -> dict[str, np.ndarray]:
    """How often each row of the trained tables is used."""
    encoded = layout.unpack(page.rows)
    return {
        name: np.bincount(group.spec.ids(encoded).ravel(), minlength=group.rows).astype(np.float32)
        for name, group in encoder.lookup_tables.items()
        if group.role != "fixed"
    }


def kept_shares(counts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What each row keeps, for the tables in which a noticeable share of the uses are of rare ids."""
    return {
        name: np.where(count > 0, count**2 / (count**2 + _HALF_KEPT**2), 1)
        for name, count in counts.items()
        if count[count < _HALF_KEPT].sum() > max(_FEWEST_USES, 0.002 * count.sum())
    }


def guarded_groups(encoder: Encoder, min_count: int) -> list[str]:
    """The groups of trained tables that may have rows with too few distinct training rows behind them."""
    trained = {name: group for name, group in encoder.lookup_tables.items() if group.role != "fixed"}
    return [name for name, group in trained.items() if min_count > 1 and guarded_ids(group).any()]


def distinct_rows(
    store: RowCache, encoder: Encoder, layout: RowLayout, name: str, without: int | None, most: int
) -> DistinctRows:
    """For each row of a group's table, the distinct rows that use it, outside the fold `without`."""
    group = encoder.lookups[name]
    distinct = DistinctRows(group.rows, most)
    for page in store.pages():
        rows = page.rows if without is None else page.rows[page.folds != without]
        distinct.add(group.spec.ids(layout.unpack(rows)), rows[:, COPY_ID_AT])
    return distinct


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


def tidy(
    result: Result, encoder: Encoder, start: Mapping[str, np.ndarray], frozen: Mapping[str, np.ndarray], fresh: bool
) -> None:
    """Make a member's trained tables fit to be saved.

    Args:
        result: The member. Its tables lose their padding.
        encoder: Its columns.
        start: The tables as they started, at least those that did not start as zeros.
        frozen: For some tables, marks the rows that were not to learn. Weight decay may have moved them all the same.
        fresh: The start was random. Each id that still has its start then comes to stand for the unknown one.
    """
    for name, table in result.tables.items():
        group = encoder.lookups[name]
        result.tables[name] = table = table[: group.rows]
        if name not in start:
            continue
        if name in frozen:
            table[frozen[name]] = start[name][: group.rows][frozen[name]]
        for column, first in group.spans.values() if fresh else ():
            if column.source.unknown:
                span = slice(first, first + column.source.size)
                table[span][(table[span] == start[name][span]).all(axis=1)] = table[first + 1]
