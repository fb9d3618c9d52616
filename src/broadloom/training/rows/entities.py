"""Rows that come in entities, such as one patient's visits.

A random split puts an entity on both sides, so its score holds for further rows of known entities. A network can
recognise an entity by its id or by its fixed attributes, and then does worse on new ones. This module finds the column
that tells entities apart, and the rows to measure that on.

Throughout, `y` (signals, rows) holds the centred labels, and a column is given as ranks: 0 for a missing value, and
otherwise the rank of each row's value from 1.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import DatasetStats
from broadloom.columns.copies import cell_hashes, mix
from broadloom.columns.dataset_stats import POSITION
from broadloom.errors import BroadloomError
from broadloom.tasks import Task
from broadloom.training.rows.shards import Shard, usable_rows
from broadloom.training.rows.split import Split

# What counts as an entity.
_FEWEST_ENTITIES = 20
"""Fewer values are kinds of things, such as regions, of which no new ones are to be expected."""
_MANY_ENTITIES = 100
"""Fewer values are kinds too, unless they have attributes or an entity's name."""
_MOST_ROWS_EACH = 100
"""So are values that typically have more rows than this."""
_ENTITY_NAME = re.compile(r"(?i:patient|subject|person|participant|user|customer|client|device|(\b|_)id\b)|Id\b|ID\b")
_NEARLY_UNIQUE = 0.9
"""With more distinct values than this fraction of the rows, too few recur to matter."""
_CORRELATED = 0.1
"""From this correlation between the labels of an entity's rows, knowing the entity is noticeably useful."""
_DEVIATIONS_BEYOND_CHANCE = 4
"""This many allow for the many columns that are tried."""
_ABOUT_EQUAL = 0.7
"""Columns that divide the rows alike have correlations within this fraction of each other."""
_FIXED_FRACTION = 0.98
"""An attribute is equal in this fraction of the neighbouring rows of one entity."""
_COMMONEST_FRACTION = 0.8
"""A column with one value in this fraction of all rows is nearly constant, and so no attribute."""
_SMOOTH_EFFECT_FACTOR = 3
"""Whole numbers are amounts, and no ids, if neighbouring values have a third of their effect in common."""

# Bounds that keep the search to a small part of the time of training.
_SEARCHED_CELLS = 2_000_000
_CORRELATED_CANDIDATES = 32
_TESTED_CANDIDATES = 8
_COMPARED_COLUMNS = 40
_SIGNALS = 3
"""Of many classes, a few random mixtures show the correlation as well."""
_BINS = 16
"""Enough to follow a number's own effect, and too few to tell entities apart by it."""
_BACKFITTING_ROUNDS = 2
"""The additive model has nearly settled by then."""
_MOST_IGNORED_COLUMNS = 8
_MOST_REREAD_BYTES = 256 << 20
"""Ignored columns may hold the id, but must be read again. That is only worth it for a few, in a modest table."""

# The measurement.
_MEASURED_ROWS = 40_000
"""The most rows to train and score on, in whole entities."""
_FOLDS = 4
"""A model that learns from three quarters of the entities is nearly as good as the real one."""
_SCORED_ENTITIES = 150
"""Folds are held out in turn until so many entities have been scored, which is enough to notice a loss of a tenth."""


@dataclass(frozen=True)
class Entities:
    """Typed rows of whole entities."""

    column: str
    rows: pl.DataFrame
    hashes: np.ndarray
    """Of each row's entity."""

    def splits(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Pairs of rows to train on and rows of other entities to score."""
        entities, numbers = np.unique(self.hashes, return_inverse=True)
        folds = numbers % _FOLDS
        needed_folds = math.ceil(_FOLDS * _SCORED_ENTITIES / len(entities))
        for fold in range(min(_FOLDS, needed_folds)):
            yield self.rows.filter(folds != fold), self.rows.filter(folds == fold)

    def are_new_in_validation(self, split: Split) -> bool:
        """Whether a split by time already validates mostly on entities that the earlier rows lack."""
        is_latest = split.in_latest_period(self.rows)
        if is_latest is None or not is_latest.any():
            return False
        return bool(np.isin(self.hashes[is_latest], self.hashes[~is_latest]).mean() < 0.5)


class _Values(IntEnum):
    """What a column holds, from the likeliest id to the least likely."""

    TEXT = 0
    WHOLE_NUMBERS = 1
    OTHER_NUMBERS = 2
    """These can only be an entity's attribute."""


@dataclass(frozen=True)
class _Candidate:
    name: str
    key: str | None
    """Of its field. None for an ignored column."""
    ranks: np.ndarray
    values: _Values
    correlation: float
    """Between the labels of two rows with one value."""


def find_entities(shard: Shard, table: tables.Table, stats: DatasetStats, task: Task) -> Entities | None:
    """The table's entities, if their rows have related labels that other columns do not explain."""
    sample = stats.distinct_sample
    sample = sample.gather_every(math.ceil(sample.height * stats.cells_per_row / _SEARCHED_CELLS))
    y = task.target_transform(_SIGNALS).signals(task.encode_labels(sample[tables.LABEL].to_numpy())).T
    y = y - y.mean(axis=1, keepdims=True)

    correlated = [each for each in _candidates(stats.schema, sample, table, y) if each.correlation > _CORRELATED]
    strongest = sorted(correlated, key=lambda each: -each.correlation)[:_CORRELATED_CANDIDATES]
    likeliest = sorted(strongest, key=lambda each: each.values)[:_TESTED_CANDIDATES]
    if not likeliest:
        return None

    fields = [field for field in stats.schema.fields if field.inferred and field.kind not in ("list", "text")]
    stride = max(1, math.ceil(len(fields) / _COMPARED_COLUMNS))
    columns = {field: _ranks(sample[field.key]) for field in fields[::stride]}
    residuals = _residuals(y, columns)
    found = [each for each in likeliest if _is_entity(each, residuals, columns)]
    if not found:
        return None
    # An attribute divides the rows just as the id does, so of about equal columns the likeliest id is named.
    best = max(each.correlation for each in found)
    chosen = next(each for each in found if each.correlation > _ABOUT_EQUAL * best)
    return _read_entities(chosen, shard, table, stats.rows)


def _candidates(
    schema: tables.Schema, sample: pl.DataFrame, table: tables.Table, y: np.ndarray
) -> Iterator[_Candidate]:
    """The columns whose values are many and recur."""
    main_fields = [fields[0] for fields in schema.fields_by_column.values() if fields[0].kind in ("category", "number")]
    columns: list[tuple[str, str | None, pl.Series]] = [(f.name, f.key, sample[f.key]) for f in main_fields]
    columns += [(cells.name, None, cells) for cells in _ignored_columns(schema, sample, table)]
    for name, key, cells in columns:
        distinct = cells.n_unique() if cells.dtype == pl.String else len(np.unique(cells.to_numpy()))
        if _FEWEST_ENTITIES <= distinct <= _NEARLY_UNIQUE * len(cells):
            ranks = _ranks(cells)
            yield _Candidate(name, key, ranks, _values_of(cells), _intraclass_correlation(ranks, y))


def _values_of(cells: pl.Series) -> _Values:
    if cells.dtype == pl.String:
        return _Values.TEXT
    return _Values.WHOLE_NUMBERS if (cells.drop_nans() % 1 == 0).all() else _Values.OTHER_NUMBERS


def _ignored_columns(schema: tables.Schema, sample: pl.DataFrame, table: tables.Table) -> list[pl.Series]:
    """The sample's cells, as text, in the columns that the user had left out."""
    names = [name for name, reason in schema.left_out.items() if reason == "ignored" and table.has(name)]
    if not 0 < len(names) <= _MOST_IGNORED_COLUMNS or table.estimated_bytes > _MOST_REREAD_BYTES:
        return []
    try:
        frame = pl.concat(_with_text_of(names, tables.Schema((), layout=schema.layout), table))
    except BroadloomError:  # an ignored column need not be readable
        return []
    positions = sample[POSITION].cast(pl.Int64).to_numpy()
    are_places_in_table = positions.max() < frame.height  # on a cluster, they count within each shard
    return frame[positions].get_columns() if are_places_in_table else []


def _with_text_of(names: list[str], schema: tables.Schema, table: tables.Table) -> Iterator[pl.DataFrame]:
    """Batches of typed rows with some more columns as text, under their own names."""
    has_labels = schema.target is not None
    for frame in tables.read(table.quiet, schema, labels=has_labels, keep=names, note_new_missing=False):
        kept = {name: frame[f"keep:{name}"] for name in names}
        texts = [cells.cast(pl.String).alias(name) for name, cells in kept.items() if not cells.dtype.is_nested()]
        yield frame.drop(f"keep:{name}" for name in names).hstack(texts) if schema.fields else pl.DataFrame(texts)


def _ranks(cells: pl.Series) -> np.ndarray:
    cells = cells if cells.dtype == pl.String else cells.fill_nan(None)
    return cells.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()


def _intraclass_correlation(ranks: np.ndarray, y: np.ndarray) -> float:
    """Between the labels of two rows with one value. 0 if chance could explain it."""
    sizes = np.bincount(ranks)
    recurs = sizes > 1
    recurs[0] = False  # missing values are no entity
    n_entities = np.count_nonzero(recurs)
    sums_over_pairs = sum(np.bincount(ranks, signal) ** 2 - np.bincount(ranks, signal**2) for signal in y)
    total = (sums_over_pairs / np.maximum(sizes, 1))[recurs].sum() / (y.var(axis=1).sum() or 1.0)
    # By chance, each entity adds a chi-squared value less its mean, whose variance is 2.
    if n_entities < _FEWEST_ENTITIES or total < _DEVIATIONS_BEYOND_CHANCE * np.sqrt(2 * n_entities):
        return 0.0
    return float(total / (sizes[recurs] - 1).sum())


def _residuals(y: np.ndarray, columns: dict[tables.Field, np.ndarray]) -> np.ndarray:
    """What is left of y after an additive model of the numbers' bins and the small categories."""
    binned = []
    for field, ranks in columns.items():
        if field.kind != "category":
            binned.append(np.ceil(ranks * _BINS / max(ranks.max(), 1)).astype(np.intp))
        elif ranks.max() < _FEWEST_ENTITIES:
            binned.append(ranks)
    for bins in binned * _BACKFITTING_ROUNDS:
        shrunk_means = np.array([np.bincount(bins, signal) for signal in y]) / (np.bincount(bins) + 1)
        y = y - shrunk_means.take(bins, axis=1)
    return y


def _is_entity(candidate: _Candidate, residuals: np.ndarray, columns: dict[tables.Field, np.ndarray]) -> bool:
    others = [ranks for field, ranks in columns.items() if field.name != candidate.name]
    if _has_attribute(candidate.ranks, others):
        return True
    sizes = np.bincount(candidate.ranks)[1:]
    look_like_kinds = len(sizes) < _MANY_ENTITIES or np.median(sizes) > _MOST_ROWS_EACH
    if candidate.values == _Values.OTHER_NUMBERS or (look_like_kinds and not _ENTITY_NAME.search(candidate.name)):
        return False
    correlation = _intraclass_correlation(candidate.ranks, residuals)
    if candidate.values == _Values.WHOLE_NUMBERS:
        # Neighbouring amounts have similar effects, and neighbouring ids do not.
        means = np.array([np.bincount(candidate.ranks, signal)[1:] / np.maximum(sizes, 1) for signal in residuals])
        between_neighbours = (means[:, 1:] * means[:, :-1]).mean(axis=1).sum() / (residuals.var(axis=1).sum() or 1.0)
        correlation -= _SMOOTH_EFFECT_FACTOR * max(between_neighbours, 0.0)
    return correlation > _CORRELATED


def _has_attribute(entities: np.ndarray, columns: list[np.ndarray]) -> bool:
    """Whether some column that varies in the table hardly ever varies among the rows of one entity."""
    order = np.argsort(entities, kind="stable")
    first, second = order[:-1], order[1:]
    are_of_one_entity = (entities[first] == entities[second]) & (entities[second] > 0)
    first, second = first[are_of_one_entity], second[are_of_one_entity]
    varied = (ranks for ranks in columns if np.bincount(ranks).max() < _COMMONEST_FRACTION * len(ranks))
    return any(np.mean(ranks[first] == ranks[second]) > _FIXED_FRACTION for ranks in varied)


def _read_entities(entity: _Candidate, shard: Shard, table: tables.Table, table_rows: int) -> Entities | None:
    """The rows of enough entities to measure on, drawn by a hash of the entity."""
    batches = shard.for_rereading().typed_batches() if entity.key else _with_text_of([entity.name], shard.schema, table)
    drawn_rows, drawn_hashes = [], []
    for batch in batches:
        frame = usable_rows(batch).frame
        hashes = mix(cell_hashes(frame[entity.key or entity.name]))
        is_drawn = hashes % table_rows < _MEASURED_ROWS
        drawn_rows.append((frame if entity.key else frame.drop(entity.name)).filter(is_drawn))
        drawn_hashes.append(hashes[is_drawn])
    found = Entities(entity.name, pl.concat(drawn_rows), np.concatenate(drawn_hashes))
    return found if len(np.unique(found.hashes)) >= 2 * _FOLDS else None
