"""The tables that are fitted to labels but not trained: target statistics and linear scores, fold by fold."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from broadloom.columns import Encoder, linear_scores, target_encoding
from broadloom.columns.lookups import FusedLookup
from broadloom.columns.privacy import DistinctRows
from broadloom.columns.target_encoding import Evidence, ExactCross, TargetEncoding
from broadloom.training import memory
from broadloom.training.encoded_rows import COPY_ID_AT, FOLD, FOLD_AT, RowLayout, labels_and_weights
from broadloom.training.row_cache import Page, RowCache
from broadloom.training.session import Session

_SCORED_VALUES = 16_000_000
"""Linear scores are fitted on a sample with at most this many values times outputs, which takes a few seconds."""


class Tables:
    """The fixed tables of members, by the fold that they validate on."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._groups = {
            name: group for name, group in session.row_encoder.encoder.lookup_tables.items() if group.role == "fixed"
        }
        self._made: dict[int | None, dict[str, np.ndarray]] = {}
        self._evidence: dict[str, Evidence] = {}

    def without(self, fold: int | None) -> dict[str, np.ndarray]:
        """As `Job.tables`: nothing in them comes from the labels of `fold`."""
        split = self._session.split
        fold = None if fold == split.folds else fold  # rows from outside the table are in no statistic
        if fold not in self._made:
            visible = target_encoding.visible_folds(split.folds, fold, split.kind == "time")
            self._made[fold] = {name: self._table(name, group, visible) for name, group in self._groups.items()}
        return self._made[fold]

    @cached_property
    def for_prediction(self) -> dict[str, np.ndarray]:
        """From all rows. Members share these arrays, so a file holds them once."""
        return {name: np.ascontiguousarray(table[:, -1]) for name, table in self.without(None).items()}

    def merged_with(self, earlier: Mapping[str, np.ndarray], earlier_rows: int) -> dict[str, np.ndarray]:
        """For prediction after a warm start: each id's earlier row, moved towards that of these rows."""
        merged = {}
        for name, new in self.for_prediction.items():
            group, old = self._groups[name], earlier[name]
            if isinstance(first := group.columns[0], TargetEncoding):
                signals = first.signals.shown(first.signals.of(labels_and_weights(self._session.sample)[0]))
                shares = _shares_of_new(group, old, new, float(signals.var(axis=0).mean()))
            else:
                shares = np.where(new.any(axis=1), self._session.rows / (self._session.rows + earlier_rows), 0.0)
            merged[name] = (old + (new - old) * shares[:, None]).astype(np.float32)
        return merged

    def _table(self, name: str, group: FusedLookup, visible: np.ndarray) -> np.ndarray:
        if not isinstance(first := group.columns[0], TargetEncoding):
            return sum(self._scores(group, bag, visible) for bag in group.bags)  # type: ignore[return-value]
        if name not in self._evidence:
            self._evidence[name] = self._gathered(name, group)
        return target_encoding.table(self._evidence[name], visible, first.signals, _smoothing(group), _parents(group))

    def _gathered(self, name: str, group: FusedLookup) -> Evidence:
        session, min_count = self._session, self._session.stats.min_count
        about = session.row_encoder.encoder, session.row_encoder.layout, name, session.split.folds
        # A copy adds no evidence, so the sums are in units of distinct rows.
        totals = session.supply.total(_sums, *about) * np.float32(session.distinct_rows / session.rows)
        for column, start in group.spans.values():
            assert isinstance(column, TargetEncoding)
            totals[start:][column.ignored] = 0
        distinct = DistinctRows.merged(session.supply.each_store(_distinct_rows, *about, min_count))
        rows = session.supply.counts.reshape(-1, session.split.folds + 1).sum(axis=0)[:-1]
        return Evidence(totals, distinct.counts.reshape(group.rows, -1), rows / rows.sum(), min_count)

    def _scores(self, group: FusedLookup, bag: str, visible: np.ndarray) -> np.ndarray:
        """The group's table with the coefficients of one of its columns, and zeros for the others."""
        column, rows, min_count = group.bags[bag], self._scored_rows, self._session.stats.min_count
        assert isinstance(column, linear_scores.LinearScore)
        start, size = int(group.starts[group.columns.index(column)]), column.source.size
        encoded, (labels, weights) = self._session.row_encoder.layout.unpack(rows), labels_and_weights(rows)
        amounts = encoded[f"{bag}/weights"]
        ids = np.where(amounts != 0, encoded[bag] - start, 0)

        # The vocabulary was counted on all rows, but these may be a sample.
        distinct = DistinctRows(size, min_count)
        distinct.add(ids, rows[:, COPY_ID_AT])
        x = linear_scores.bag_matrix([(ids, amounts * (distinct.counts[ids] >= min_count))], size)
        # A copy adds no evidence, and the penalty was chosen on distinct rows.
        weights = weights * self._session.distinct_rows / self._session.rows
        row_weights = visible.T[rows[:, FOLD_AT]] * weights[:, None]

        table = np.zeros((group.rows, len(visible), group.dim), np.float32)
        table[start : start + size] = column.coefficients(x, labels, row_weights)
        return table

    @cached_property
    def _scored_rows(self) -> np.ndarray:
        session, widths = self._session, {name: width for name, width, _ in self._session.row_encoder.layout.parts}
        values = sum(widths[bag] * group.dim for group in self._groups.values() for bag in group.bags)
        most = min(_SCORED_VALUES // values, memory.scored_rows(session.options, session.row_encoder))
        return session.supply.rows_of(-1, max(most, 10_000), others=True)


def _shares_of_new(group: FusedLookup, old: np.ndarray, new: np.ndarray, variance: float) -> np.ndarray:
    """For each id, how far its statistics move: by the new rows' share, and further the more its column has changed.

    `variance` is that of one row's signals. An old mean counts for as many rows as would predict the new one as well.
    """
    shares, all_smoothing = np.zeros(group.rows), _smoothing(group)
    for column, start in group.spans.values():
        assert isinstance(column, TargetEncoding)
        span, means = slice(start, start + column.source.size), slice(column.signals.count)
        before, now = (
            target_encoding.rows_behind(table[span], column.signals, all_smoothing[span]) for table in (old, new)
        )
        if (both := (before > 0) & (now > 0)).any():
            squares = ((old[span, means] - new[span, means])[both] ** 2).mean(axis=1) / (variance or 1.0)
            by_chance = 1 / (before[both] + column.smoothing) + 1 / (now[both] + column.smoothing)
            change = max(0.0, np.average(squares - by_chance, weights=1 / by_chance))
            before = before / (1 + before * change)
        shares[span] = now / np.maximum(now + before, 1e-12)
    return shares


def _smoothing(group: FusedLookup) -> np.ndarray:
    """For each id of a group of statistics, its column's smoothing."""
    columns = [column for column, _ in group.spans.values() if isinstance(column, TargetEncoding)]
    return np.repeat([np.float32(column.smoothing) for column in columns], [column.source.size for column in columns])


def _parents(group: FusedLookup) -> np.ndarray:
    starts, parents = {column.source: start for column, start in group.spans.values()}, np.full(group.rows, -1)
    for column, start in group.spans.values():
        if isinstance(column, TargetEncoding) and column.relative and isinstance(source := column.source, ExactCross):
            parents[start + 1 : start + source.size] = starts[source.sources[0]] + source.source_ids()[0]
    return parents


def _sums(page: Page, encoder: Encoder, layout: RowLayout, name: str, folds: int) -> np.ndarray:
    group, encoded = encoder.lookups[name], layout.unpack(page.rows)
    column = group.columns[0]
    assert isinstance(column, TargetEncoding)
    labels, weights = labels_and_weights(page.rows)
    ids, signals = group.spec.ids(encoded), column.signals.of(labels)
    return target_encoding.sums(ids, encoded[FOLD][:, 0], signals, weights, (group.rows, folds))


def _distinct_rows(
    store: RowCache, encoder: Encoder, layout: RowLayout, name: str, folds: int, most: int
) -> DistinctRows:
    """For each id and fold. The copies of a row share a fold, so the counts of several folds add up."""
    group = encoder.lookups[name]
    distinct = DistinctRows(group.rows * folds, most)
    for page in store.pages():
        ids = group.spec.ids(layout.unpack(page.rows)).astype(np.int64)
        distinct.add(ids * folds + page.folds[:, None], page.rows[:, COPY_ID_AT])
    return distinct
