"""The rows of trained lookup tables whose ids training meets rarely, or never."""

from collections.abc import Mapping
from functools import cached_property

import jax
import numpy as np

from broadloom.columns import Encoder
from broadloom.columns.privacy import DistinctRows, guarded_ids
from broadloom.training.data import TrainingData
from broadloom.training.member import MemberSpec
from broadloom.training.rows.cache import Page, RowCache
from broadloom.training.rows.encoding import COPY_ID_AT, RowLayout
from broadloom.training.running_member import RunningMember

_HALF_KEPT_ROWS = 8.0
"""An id with this many rows keeps half of what it learnt from one epoch to the next."""
_FEWEST_RARE_USES = 2000
_LEAST_RARE_FRACTION = 0.002
"""A table whose rare ids have fewer uses, or a smaller fraction of all, cannot overfit through them."""


class MinCountGuard:
    """Keeps the rows that fewer than `min_count` distinct training rows use from learning anything about those."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        self.tables = [
            name
            for name, lookup in data.encoder.trained_tables.items()
            if data.stats.min_count > 1 and guarded_ids(lookup).any()
        ]
        """The names of the tables that may have such rows."""
        self._too_rare_by_fold: dict[int | None, dict[str, np.ndarray]] = {}

    def freeze(self, member: RunningMember) -> None:
        """Clear those rows' bits in the arguments of a member that has not yet been placed on a device."""
        for name, is_too_rare in self._too_rare(member.valid_fold).items():
            bits = np.packbits(~is_too_rare)
            member.arguments.trainable_rows[name][: len(bits)] = bits

    def finish_tables(self, member: RunningMember, start: Mapping[str, np.ndarray], is_start_random: bool) -> None:
        """Make the tables of a member's result fit to be saved.

        Args:
            member: Its tables lose their padding.
            start: As `nonzero_start` gave it.
            is_start_random: Each id that still has its start then comes to stand for the unknown one.
        """
        too_rare = self._too_rare(member.valid_fold)
        for name, padded in member.result.lookup_tables.items():
            lookup = self._data.encoder.lookups[name]
            table = member.result.lookup_tables[name] = padded[: lookup.rows]
            if name not in start:
                continue
            first_table = start[name][: lookup.rows]
            if name in too_rare:  # weight decay may have moved them all the same
                table[too_rare[name]] = first_table[too_rare[name]]
            if not is_start_random:
                continue
            for column, first_row in lookup.spans.values():
                if column.source.unknown:
                    rows = slice(first_row, first_row + column.source.size)
                    is_untrained = (table[rows] == first_table[rows]).all(axis=1)
                    table[rows][is_untrained] = table[first_row + 1]

    def _too_rare(self, valid_fold: int | None) -> dict[str, np.ndarray]:
        """For each table, marks the rows that too few distinct rows outside the fold use."""
        if valid_fold not in self._too_rare_by_fold:
            self._too_rare_by_fold[valid_fold] = {name: self._too_rare_in(name, valid_fold) for name in self.tables}
        return self._too_rare_by_fold[valid_fold]

    def _too_rare_in(self, name: str, valid_fold: int | None) -> np.ndarray:
        data, min_count = self._data, self._data.stats.min_count
        counters = data.strategy.map_caches(_distinct_rows, data.encoder, data.layout, name, valid_fold, min_count)
        return guarded_ids(data.encoder.lookups[name]) & (DistinctRows.merged(counters).counts < min_count)


def nonzero_start(spec: MemberSpec, member: RunningMember) -> dict[str, np.ndarray]:
    """A new member's trained tables, without the wide ones that start as zeros."""
    tables = member.state.lookup_tables
    return {
        name: table for name, table in tables.items() if name.startswith("deep") or name in spec.start.lookup_tables
    }


class RareIdDecay:
    """Between epochs, moves rare ids back towards their start, so that they cannot recognise their own rows.

    This is MEDA's remedy for overfitting after one epoch (see arXiv 2209.06053), weighted by each id's rows.
    """

    def __init__(self, data: TrainingData) -> None:
        self._data = data

    def apply(self, spec: MemberSpec, member: RunningMember) -> bool:
        """Whether the member has changed. Its changed tables are left on the host."""
        if not spec.schedule.forgets_rare_ids or not member.state.lookup_tables or member.is_finished:
            return False
        validation_decides = not spec.schedule.keeps_last and (spec.valid_fold is not None or spec.follows is not None)
        if validation_decides and not member.result.worsened:
            return False
        for name, kept in self._kept_fractions.items():
            table = np.array(member.state.lookup_tables[name])
            optimizer_state = jax.tree.map(np.array, member.state.optimizer_states[name])
            start = spec.start.lookup_tables.get(name, 0.0)
            table[: len(kept)] = start + (table[: len(kept)] - start) * kept[:, None]
            for moments in jax.tree.leaves(optimizer_state):
                if moments.shape == table.shape:
                    moments[: len(kept)] *= kept[:, None]
            member.state.lookup_tables[name] = table
            member.state.optimizer_states[name] = optimizer_state
        return bool(self._kept_fractions)

    @cached_property
    def _kept_fractions(self) -> dict[str, np.ndarray]:
        """What each row keeps, for the tables in which rare ids have noticeably many of the uses."""
        data = self._data
        kept = {}
        for name, uses in data.strategy.sum_over_pages(_count_uses, data.encoder, data.layout).items():
            if uses[uses < _HALF_KEPT_ROWS].sum() > max(_FEWEST_RARE_USES, _LEAST_RARE_FRACTION * uses.sum()):
                kept[name] = np.where(uses > 0, uses**2 / (uses**2 + _HALF_KEPT_ROWS**2), 1)
        return kept


def _count_uses(page: Page, encoder: Encoder, layout: RowLayout) -> dict[str, np.ndarray]:
    """How often a page uses each row of the trained tables."""
    arrays = layout.unpack(page.rows)
    return {
        name: np.bincount(lookup.spec.ids(arrays).ravel(), minlength=lookup.rows).astype(np.float32)
        for name, lookup in encoder.trained_tables.items()
    }


def _distinct_rows(
    cache: RowCache, encoder: Encoder, layout: RowLayout, name: str, valid_fold: int | None, min_count: int
) -> DistinctRows:
    """For each row of a table, the distinct rows outside a fold that use it, counted up to `min_count`."""
    lookup = encoder.lookups[name]
    distinct = DistinctRows(lookup.rows, min_count)
    for page in cache.pages():
        rows = page.rows if valid_fold is None else page.rows[page.folds != valid_fold]
        distinct.add(lookup.spec.ids(layout.unpack(rows)), rows[:, COPY_ID_AT])
    return distinct
