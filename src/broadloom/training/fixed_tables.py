"""The lookup tables that are computed from the labels and not trained: target encodings and linear scores.

Each is out of fold. It has the shape (ids, folds + 1, dim), and a row reads the slice of its own fold, which holds
nothing of that fold's labels. The last slice is for rows that training never met.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from broadloom.columns import Encoder, linear_scores, target_encoding
from broadloom.columns.linear_scores import LinearScore
from broadloom.columns.lookups import FusedLookup
from broadloom.columns.privacy import DistinctRows
from broadloom.columns.target_encoding import NO_PARENT, ExactCross, FoldSums, TargetEncoding
from broadloom.training import memory
from broadloom.training.data import TrainingData
from broadloom.training.rows.cache import Page, RowCache
from broadloom.training.rows.encoding import COPY_ID_AT, FOLD_AT, RowLayout

_MOST_SCORE_VALUES = 16_000_000
"""Linear scores are fitted on a sample with at most this many values times outputs, which takes a few seconds."""
_FEWEST_SCORE_ROWS = 10_000
"""However long the texts, fewer rows would leave most words unseen."""


class FixedTables:
    """Computes them for one run, each at most once."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        self._lookups = data.encoder.fixed_tables
        self._by_valid_fold: dict[int | None, dict[str, np.ndarray]] = {}
        self._sums: dict[str, FoldSums] = {}

    def without(self, valid_fold: int | None) -> dict[str, np.ndarray]:
        """The tables by name, for a member that validates on this fold: nothing in them comes from its labels."""
        split = self._data.split
        if valid_fold == split.given_fold:  # rows from outside the table are in no encoding
            valid_fold = None
        if valid_fold not in self._by_valid_fold:
            visible = target_encoding.visible_folds(split.folds, valid_fold, self._data.by_time)
            self._by_valid_fold[valid_fold] = {name: self._table(name, visible) for name in self._lookups}
        return self._by_valid_fold[valid_fold]

    @cached_property
    def for_prediction(self) -> dict[str, np.ndarray]:
        """(ids, dim), from all rows. All members get the same arrays, so a file holds them once."""
        return {name: np.ascontiguousarray(table[:, -1]) for name, table in self.without(None).items()}

    def merged_with(self, earlier: Mapping[str, np.ndarray], earlier_rows: int) -> dict[str, np.ndarray]:
        """For prediction after a warm start: each id's row of an earlier model, moved towards that of these rows."""
        data = self._data
        merged = {}
        for name, new in self.for_prediction.items():
            lookup = self._lookups[name]
            old = earlier[name]
            first = lookup.columns[0]
            if isinstance(first, TargetEncoding):
                signals = first.transform.signals(data.layout.labels(data.sample).squeezed)
                variance = float(first.transform.log_if_skewed(signals).var(axis=0).mean())
                new_weights = _weights_of_new_rows(lookup, old, new, variance)
            else:
                new_weights = np.where(new.any(axis=1), data.rows / (data.rows + earlier_rows), 0.0)
            merged[name] = (old + (new - old) * new_weights[:, None]).astype(np.float32)
        return merged

    def _table(self, name: str, visible: np.ndarray) -> np.ndarray:
        """`visible` (folds + 1, folds) marks the folds whose labels each slice may draw on."""
        lookup = self._lookups[name]
        first = lookup.columns[0]
        if not isinstance(first, TargetEncoding):
            return self._linear_scores(lookup, visible)
        if name not in self._sums:
            self._sums[name] = self._fold_sums(name)
        return target_encoding.out_of_fold_encodings(
            self._sums[name], visible, first.transform, _smoothing(lookup), _parents(lookup)
        )

    def _fold_sums(self, name: str) -> FoldSums:
        data = self._data
        lookup = self._lookups[name]
        folds = data.split.folds
        min_count = data.stats.min_count
        totals = data.strategy.sum_over_pages(_signal_sums, data.encoder, data.layout, name, folds)
        totals = totals * np.float32(data.distinct_rows / data.rows)  # a copy adds no evidence
        for column, start in _encodings(lookup):
            totals[start:][column.pooled_ids] = 0
        counters = data.strategy.map_caches(_distinct_rows, data.encoder, data.layout, name, folds, min_count)
        distinct = DistinctRows.merged(counters).counts.reshape(lookup.rows, folds)
        rows_by_fold = data.strategy.counts.sum(axis=(0, 1))[:folds]
        return FoldSums(totals, distinct, rows_by_fold / rows_by_fold.sum(), min_count)

    def _linear_scores(self, lookup: FusedLookup, visible: np.ndarray) -> np.ndarray:
        data = self._data
        rows = self._rows_for_scores
        arrays = data.layout.unpack(rows)
        labels = data.layout.labels(rows)
        # A copy adds no evidence, and the penalty was chosen on distinct rows.
        weights = labels.weights * data.distinct_rows / data.rows
        weights_by_slice = visible.T[rows[:, FOLD_AT]] * weights[:, None]

        table = np.zeros((lookup.rows, len(visible), lookup.dim), np.float32)
        for bag, column in lookup.bags.items():
            assert isinstance(column, LinearScore)
            start = int(lookup.starts[lookup.columns.index(column)])
            size = column.source.size
            amounts = arrays[f"{bag}/weights"]
            ids = np.where(amounts != 0, arrays[bag] - start, 0)
            # The vocabulary was counted on all rows, but these may be a sample.
            distinct = DistinctRows(size, data.stats.min_count)
            distinct.add(ids, rows[:, COPY_ID_AT])
            is_frequent = distinct.counts[ids] >= data.stats.min_count
            x = linear_scores.bag_matrix([(ids, np.where(is_frequent, amounts, 0))], size)
            table[start : start + size] += column.coefficients(x, labels.squeezed, weights_by_slice)
        return table

    @cached_property
    def _rows_for_scores(self) -> np.ndarray:
        data = self._data
        widths = {segment.name: segment.width for segment in data.layout.segments}
        values_per_row = sum(widths[bag] * lookup.dim for lookup in self._lookups.values() for bag in lookup.bags)
        by_memory = memory.most_scored_rows(data.memory, data.task.n_outputs, data.layout.width)
        most = min(_MOST_SCORE_VALUES // values_per_row, by_memory)
        return data.strategy.sample_outside(None, max(most, _FEWEST_SCORE_ROWS))


def _encodings(lookup: FusedLookup) -> list[tuple[TargetEncoding, int]]:
    """Each target encoding of a lookup, with its first row in the table."""
    return [(column, start) for column, start in lookup.spans.values() if isinstance(column, TargetEncoding)]


def _smoothing(lookup: FusedLookup) -> np.ndarray:
    """For each id, its column's smoothing."""
    columns = [column for column, _ in _encodings(lookup)]
    return np.repeat([np.float32(column.smoothing) for column in columns], [column.source.size for column in columns])


def _parents(lookup: FusedLookup) -> np.ndarray:
    """For each id of a relative cross, the id of its first column's value. For all others, `NO_PARENT`."""
    starts = {column.source: start for column, start in _encodings(lookup)}
    parents = np.full(lookup.rows, NO_PARENT)
    for column, start in _encodings(lookup):
        cross = column.source
        if column.relative and isinstance(cross, ExactCross):
            first_ids, _ = cross.source_ids()
            parents[start + 1 : start + cross.size] = starts[cross.sources[0]] + first_ids
    return parents


def _weights_of_new_rows(lookup: FusedLookup, old: np.ndarray, new: np.ndarray, variance: float) -> np.ndarray:
    """For each id, how far its encoding moves: by the new rows' fraction, and further the more its column has changed.

    Where old and new means differ by more than chance, the column has drifted, and the old means count for fewer rows.
    `variance` is that of one row's signals.
    """
    weights = np.zeros(lookup.rows)
    smoothing = _smoothing(lookup)
    for column, start in _encodings(lookup):
        ids = slice(start, start + column.source.size)
        means = slice(column.transform.n_signals)
        old_rows = target_encoding.row_counts(old[ids], column.transform, smoothing[ids])
        new_rows = target_encoding.row_counts(new[ids], column.transform, smoothing[ids])
        in_both = (old_rows > 0) & (new_rows > 0)
        if in_both.any():
            squared_moves = ((old[ids, means] - new[ids, means])[in_both] ** 2).mean(axis=1) / (variance or 1.0)
            by_chance = 1 / (old_rows[in_both] + column.smoothing) + 1 / (new_rows[in_both] + column.smoothing)
            drift_variance = max(0.0, np.average(squared_moves - by_chance, weights=1 / by_chance))
            old_rows = old_rows / (1 + old_rows * drift_variance)
        weights[ids] = new_rows / np.maximum(new_rows + old_rows, 1e-12)
    return weights


def _signal_sums(page: Page, encoder: Encoder, layout: RowLayout, name: str, folds: int) -> np.ndarray:
    """A page's part of `FoldSums.totals`."""
    lookup = encoder.lookups[name]
    column = lookup.columns[0]
    assert isinstance(column, TargetEncoding)
    labels = layout.labels(page.rows)
    signals = column.transform.signals(labels.squeezed)
    ids = lookup.spec.ids(layout.unpack(page.rows))
    return target_encoding.sum_by_fold(ids, page.folds, signals, labels.weights, n_ids=lookup.rows, n_folds=folds)


def _distinct_rows(
    cache: RowCache, encoder: Encoder, layout: RowLayout, name: str, folds: int, min_count: int
) -> DistinctRows:
    """For each id and fold. The copies of a row are in one fold, so the counts of several folds add up."""
    lookup = encoder.lookups[name]
    distinct = DistinctRows(lookup.rows * folds, min_count)
    for page in cache.pages():
        ids = lookup.spec.ids(layout.unpack(page.rows)).astype(np.int64)
        distinct.add(ids * folds + page.folds[:, None], page.rows[:, COPY_ID_AT])
    return distinct
