"""Rows that come in entities, such as one patient's visits.

A random split puts an entity on both sides, so its score holds for further rows of known entities. A network can
recognise an entity by its id or by its fixed attributes, and then does worse on new ones. This module finds the column
that tells entities apart, and the rows to measure that on.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import DatasetStats
from broadloom.columns.copies import cell_hashes, mix
from broadloom.columns.dataset_stats import POSITION
from broadloom.columns.target_encoding import TargetTransform
from broadloom.errors import BroadloomError
from broadloom.objective import Objective
from broadloom.training.shards import Share, usable_rows
from broadloom.training.split import Split

_FEWEST_ENTITIES = 20
"""Fewer values are kinds of things, such as regions, of which no new ones are to be expected."""
_MANY_ENTITIES, _MOST_ROWS_EACH = 100, 100
"""Fewer values, or values with more rows each, are kinds too, unless they have attributes or an entity's name."""
_ENTITY_NAME = re.compile(r"(?i:patient|subject|person|participant|user|customer|client|device|(\b|_)id\b)|Id\b|ID\b")
_CORRELATED = 0.1
"""From this correlation between the labels of an entity's rows, knowing the entity is worth a noticeable share."""
_SEARCHED_CELLS, _CANDIDATES, _COMPARED_COLUMNS = 2_000_000, 8, 40
"""Bounds that keep the search to a small share of the time of training."""
_BINS = 16
"""Enough to follow a number's own effect, and too few to tell entities apart by it."""
_SIGNALS = 3
"""Of many classes, a few random mixtures show the correlation as well."""
_ABOUT_EQUAL = 0.7
"""Columns that part the rows alike have correlations within this share of each other."""
_NEARLY_UNIQUE = 0.9
"""With more distinct values than this share of the rows, too few recur to matter."""
_FIXED, _VARIED = 0.98, 0.8
"""An attribute is equal in the first share of an entity's neighbouring rows. No value has the second of all rows."""
_MOST_IGNORED, _REREAD_BYTES = 8, 256 << 20
"""Ignored columns may hold the id, but must be read again. That is only worth it for a few, in a modest table."""
_MEASURED_ROWS = 40_000
"""The most rows to train and score on, in whole entities."""
_PARTS, _SCORED_ENTITIES = 4, 150
"""Entities are dealt to so many parts, which are held out in turn until so many entities have been scored."""


@dataclass(frozen=True)
class Entities:
    """Typed rows of whole entities."""

    column: str
    rows: pl.DataFrame
    hashes: np.ndarray
    """Of each row's entity."""

    def splits(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Pairs of rows to train on and rows of other entities to score."""
        parts = np.unique(self.hashes, return_inverse=True)[1] % _PARTS
        entities = len(np.unique(self.hashes))
        for part in range(min(_PARTS, -(-_PARTS * _SCORED_ENTITIES // entities))):
            yield self.rows.filter(parts != part), self.rows.filter(parts == part)

    def validate_as_new(self, split: Split) -> bool:
        """Whether a split by time already validates mostly on entities that the earlier rows lack."""
        if split.kind != "time" or split.field is None or split.field.key not in self.rows.columns:
            return False
        is_latest = self.rows[split.field.key].to_numpy() >= split.edges[-1]
        is_known = np.isin(self.hashes[is_latest], self.hashes[~is_latest])
        return 2 * int(is_known.sum()) < len(is_known)


@dataclass(frozen=True)
class _Candidate:
    name: str
    key: str | None
    """Of its field; None for an ignored column."""
    codes: np.ndarray
    """0 for a blank, and otherwise the rank of each row's value."""
    rank_as_id: int
    """0 for a category, 1 for whole numbers and 2 for other numbers, which can only be an entity's attribute."""


def find(share: Share, table: tables.Table, stats: DatasetStats, objective: Objective) -> Entities | None:
    """The table's entities, if their rows have related labels that other columns do not explain."""
    sample = stats.distinct_sample
    sample = sample.gather_every(-(-sample.height * sample.width // _SEARCHED_CELLS))
    signals = TargetTransform(() if objective.task == "regression" else objective.baseline, _SIGNALS)
    y = signals.of(objective.scale(sample[tables.LABEL].to_numpy())).T
    y = y - y.mean(axis=1, keepdims=True)

    correlated = [(_correlation(each.codes, y), each) for each in _candidates(stats.schema, sample, table)]
    strongest = sorted((pair for pair in correlated if pair[0] > _CORRELATED), key=lambda pair: -pair[0])
    likeliest = sorted(strongest[: 4 * _CANDIDATES], key=lambda pair: pair[1].rank_as_id)[:_CANDIDATES]
    if not likeliest:
        return None
    fields = [field for field in stats.schema.fields if field.inferred and field.kind not in ("list", "text")]
    others = {field: _ranks(sample[field.key]) for field in fields[:: -(-len(fields) // _COMPARED_COLUMNS) or 1]}
    residual = _unexplained(y, others)
    found = [(correlation, each) for correlation, each in likeliest if _is_entity(each, residual, others)]
    if not found:
        return None
    # An attribute parts the rows just as the id does, so of about equal columns the likeliest id is named.
    best = max(correlation for correlation, _ in found)
    chosen = next(each for correlation, each in found if correlation > _ABOUT_EQUAL * best)
    return _read(chosen, share, table, stats.rows)


def _candidates(schema: tables.Schema, sample: pl.DataFrame, table: tables.Table) -> Iterator[_Candidate]:
    """The columns whose values are many and recur."""
    fields = [own[0] for own in schema.readings.values() if own[0].kind in ("category", "number")]
    columns: list[tuple[str, str | None, pl.Series]] = [(f.name, f.key, sample[f.key]) for f in fields]
    columns += [(cells.name, None, cells) for cells in _ignored_columns(schema, sample, table)]
    for name, key, cells in columns:
        values = cells.n_unique() if cells.dtype == pl.String else len(np.unique(cells.to_numpy()))
        if _FEWEST_ENTITIES <= values <= _NEARLY_UNIQUE * len(cells):
            rank_as_id = 0 if cells.dtype == pl.String else 1 if (cells.drop_nans() % 1 == 0).all() else 2
            yield _Candidate(name, key, _ranks(cells), rank_as_id)


def _ignored_columns(schema: tables.Schema, sample: pl.DataFrame, table: tables.Table) -> list[pl.Series]:
    """The sample's cells, as text, in the columns that the user had left out."""
    names = [name for name, reason in schema.left_out.items() if reason == "ignored" and table.has(name)]
    positions = sample[POSITION].cast(pl.Int64).to_numpy()
    if not 0 < len(names) <= _MOST_IGNORED or table.estimated_bytes > _REREAD_BYTES:
        return []
    try:
        frame = pl.concat(_with_text_of(names, tables.Schema((), layout=schema.layout), table))
    except BroadloomError:  # an ignored column need not be readable
        return []
    # On a cluster, positions count within each worker's share.
    return frame[positions].get_columns() if positions.max() < frame.height else []


def _with_text_of(names: list[str], schema: tables.Schema, table: tables.Table) -> Iterator[pl.DataFrame]:
    """Batches of typed rows with some more columns as text, under their own names."""
    for frame in tables.read(table.quiet, schema, labels=schema.target is not None, keep=names, note_new_missing=False):
        kept = {name: frame[f"keep:{name}"] for name in names}
        texts = [cells.cast(pl.String).alias(name) for name, cells in kept.items() if not cells.dtype.is_nested()]
        yield frame.drop(f"keep:{name}" for name in names).hstack(texts) if schema.fields else pl.DataFrame(texts)


def _ranks(cells: pl.Series) -> np.ndarray:
    cells = cells if cells.dtype == pl.String else cells.fill_nan(None)
    return cells.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()


def _correlation(codes: np.ndarray, y: np.ndarray) -> float:
    """Between the centred values y (count, rows) of two rows of one entity; 0 if chance could explain it."""
    sizes = np.bincount(codes)
    products = sum(np.bincount(codes, values) ** 2 - np.bincount(codes, values**2) for values in y)
    recurs = (sizes > 1) & (np.arange(len(sizes)) > 0)
    total = (products / np.maximum(sizes, 1))[recurs].sum() / (y.var(axis=1).sum() or 1.0)
    # By chance, each entity adds a chi-squared value less its mean, whose variance is 2. Four deviations allow for
    # the many columns that are tried.
    if np.count_nonzero(recurs) < _FEWEST_ENTITIES or total < 4 * np.sqrt(2 * np.count_nonzero(recurs)):
        return 0.0
    return float(total / (sizes[recurs] - 1).sum())


def _unexplained(y: np.ndarray, columns: dict[tables.Field, np.ndarray]) -> np.ndarray:
    """What is left of y after an additive model of the numbers' bins and the small categories."""
    groups = [
        ranks if field.kind == "category" else -(-ranks * _BINS // max(ranks.max(), 1))
        for field, ranks in columns.items()
        if field.kind != "category" or ranks.max() < _FEWEST_ENTITIES
    ]
    for codes in groups * 2:
        y = np.array([values - (np.bincount(codes, values) / (np.bincount(codes) + 1))[codes] for values in y])
    return y


def _is_entity(candidate: _Candidate, residual: np.ndarray, columns: dict[tables.Field, np.ndarray]) -> bool:
    codes = candidate.codes
    if _has_attribute(codes, [ranks for field, ranks in columns.items() if field.name != candidate.name]):
        return True
    sizes = np.bincount(codes)[1:]
    are_kinds = len(sizes) < _MANY_ENTITIES or np.median(sizes) > _MOST_ROWS_EACH
    if candidate.rank_as_id == 2 or (are_kinds and not _ENTITY_NAME.search(candidate.name)):
        return False
    correlation = _correlation(codes, residual)
    if candidate.rank_as_id == 1:
        # Neighbouring amounts have similar effects, and neighbouring ids do not. A third in common is enough.
        means = np.array([np.bincount(codes, values)[1:] / np.maximum(sizes, 1) for values in residual])
        shared = (means[:, 1:] * means[:, :-1]).mean(axis=1).sum() / (residual.var(axis=1).sum() or 1.0)
        correlation -= 3 * max(shared, 0.0)
    return correlation > _CORRELATED


def _has_attribute(codes: np.ndarray, columns: list[np.ndarray]) -> bool:
    """Whether some column that varies in the table hardly ever varies among the rows of one entity."""
    order = np.argsort(codes, kind="stable")
    together = (codes[order[1:]] == codes[order[:-1]]) & (codes[order[1:]] > 0)
    first, second = order[:-1][together], order[1:][together]
    varied = (ranks for ranks in columns if np.bincount(ranks).max() < _VARIED * len(ranks))
    return any(np.mean(ranks[first] == ranks[second]) > _FIXED for ranks in varied)


def _read(entity: _Candidate, share: Share, table: tables.Table, rows: int) -> Entities | None:
    """The rows of enough entities to measure on, drawn by a hash of the entity. `rows` is the table's number."""
    share = share.narrowed(share.schema)
    frames = share.typed() if entity.key else _with_text_of([entity.name], share.schema, table)
    drawn, drawn_hashes = [], []
    for frame in (usable_rows(frame)[0] for frame in frames):
        hashes = mix(cell_hashes(frame[entity.key or entity.name]))
        is_drawn = hashes % rows < _MEASURED_ROWS
        drawn.append((frame if entity.key else frame.drop(entity.name)).filter(is_drawn))
        drawn_hashes.append(hashes[is_drawn])
    found = Entities(entity.name, pl.concat(drawn), np.concatenate(drawn_hashes))
    return found if len(np.unique(found.hashes)) >= 2 * _PARTS else None
