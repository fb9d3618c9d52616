"""The minimum count: nothing in a model may come from fewer than `min_count` distinct training rows.

Vocabularies and quantile buckets see to that when they are fitted. This module serves the rest: the rows of lookup
tables, which are counted during training, and the schema.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from broadloom.columns.base import Categorical, Column
from broadloom.columns.categorical import Bucketized, Vocabulary
from broadloom.columns.crosses import Weighted
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.inputs import holds_lists
from broadloom.columns.lookups import FusedLookup
from broadloom.options import MIN_COUNT
from broadloom.tables import Field, Schema

_PIECE_VALUES = 100_000
"""Most counters fill up within the first pieces, and the rows of later ones then cost a single comparison."""
_ROWS_OF_A_COMMON_VALUE = 20
"""A column without a vocabulary is hashed so as not to store its values, so only clearly common ones are spelt."""
_FRACTION_STEPS = 10
"""A fraction of unparsable values is rounded up to tenths, which says nothing about single rows."""


class DistinctRows:
    """Many counters of distinct rows. Each counts up to `most`, by remembering that many copy ids.

    Args:
        cells: The number of counters, such as one for each row of a lookup table.
        most: Where a counter stops.
    """

    def __init__(self, cells: int, most: int) -> None:
        self.most = most
        self.counts = np.zeros(cells, np.min_scalar_type(most))
        self._copy_ids = np.zeros((most, cells), np.int32)

    def add(self, cells: np.ndarray, copy_ids: np.ndarray) -> None:
        """Count some rows.

        Args:
            cells: The counters in which each row counts: (rows, slots).
            copy_ids: The rows' int32 copy ids: (rows,).
        """
        slots = cells.shape[1]
        piece_rows = max(1, _PIECE_VALUES // slots)
        for start in range(0, len(cells), piece_rows):
            counters = cells[start : start + piece_rows].ravel()
            not_full = np.flatnonzero(self.counts.take(counters, mode="clip") < self.most)
            self._add_pairs(counters[not_full], copy_ids[start + not_full // slots])

    def _add_pairs(self, counters: np.ndarray, copy_ids: np.ndarray) -> None:
        for place, remembered in enumerate(self._copy_ids):
            # Each counter whose next free place is this one takes any of its new rows.
            is_free = self.counts[counters] == place
            remembered[counters[is_free]] = copy_ids[is_free]
            self.counts[counters[is_free]] = place + 1
            is_new = remembered[counters] != copy_ids
            counters, copy_ids = counters[is_new], copy_ids[is_new]

    @staticmethod
    def merged(counters: Iterable["DistinctRows"]) -> "DistinctRows":
        """The counts of all the rows that these have met. The result is the first of them, changed in place."""
        first, *others = counters
        for other in others:
            for place, remembered in enumerate(other._copy_ids):
                filled = np.flatnonzero(other.counts > place)
                first.add(filled[:, None], remembered[filled])
        return first


def guarded_ids(lookup: FusedLookup) -> np.ndarray:
    """A mask of the rows of a trained lookup table that may only be kept if enough distinct rows used them.

    Those are all but the ids that were counted when their column was fitted, and the unknown id, which pools many.
    """
    guarded = np.zeros(lookup.rows, bool)
    for column, start in lookup.spans.values():
        guarded[start:][_uncounted_ids(column.source)] = True
    return guarded


def _uncounted_ids(column: Categorical) -> slice:
    none = slice(0)
    if isinstance(column, Weighted):
        return _uncounted_ids(column.source)
    if isinstance(column, Vocabulary):
        return slice(1, 1 + column.oov_buckets) if column.oov_buckets > 1 else none
    if isinstance(column, Bucketized) and column.quantiles:
        return none
    if column.unknown:
        return slice(2, column.size)  # after the missing id, which was counted, and the unknown id
    if column.multi:
        return slice(1, column.size)  # after the padding
    return slice(0, column.size)


def schema_without_rare_values(schema: Schema, columns: Iterable[Column], stats: DatasetStats) -> Schema:
    """The schema without the canonical forms of rare values, and without the digests of rare unparsable ones.

    Args:
        schema: As inferred from the training rows.
        columns: All fitted columns. A value that a vocabulary holds is not rare.
        stats: Of the training rows.
    """
    vocabularies: dict[str, list[Vocabulary]] = {}
    for column in columns:
        if isinstance(column, Vocabulary):
            vocabularies.setdefault(column.ref.key, []).append(column)

    fields = []
    for field in schema.fields:
        safe = _without_rare_unparsable_values(field, stats)
        fields.append(_without_rare_forms(safe, vocabularies.get(field.key, []), stats))
    return replace(schema, fields=tuple(fields))


def _without_rare_forms(field: Field, vocabularies: list[Vocabulary], stats: DatasetStats) -> Field:
    if not field.canonical_forms:
        return field
    if vocabularies:
        allowed = {value for vocabulary in vocabularies for value in vocabulary.known.items}
    else:
        allowed = _common_values(field.key, stats)
    return replace(field, canonical_forms=tuple(form for form in field.canonical_forms if form in allowed))


def _common_values(key: str, stats: DatasetStats) -> set[str]:
    cells = stats.distinct_sample[key].alias("value")
    if holds_lists(key):
        cells = cells.list.unique().explode()
    counts = cells.value_counts()
    return set(counts["value"].filter(counts["count"] >= max(_ROWS_OF_A_COMMON_VALUE, stats.min_count)))


def _without_rare_unparsable_values(field: Field, stats: DatasetStats) -> Field:
    """Inference keeps the digest of an unparsable value that `MIN_COUNT` rows hold, counting copies.

    With copies, or with a higher minimum, that is too few. Only the rough fraction of such values then stays.
    """
    was_counted_strictly = stats.distinct == stats.rows and stats.min_count <= MIN_COUNT
    if not field.unparsable_digests or was_counted_strictly:
        return field
    missing_fraction = np.isnan(stats.sample[field.key].to_numpy()).mean()
    rounded_up = max(math.ceil(_FRACTION_STEPS * missing_fraction), 1) / _FRACTION_STEPS
    return replace(field, unparsable_digests=(), unparsable_fraction=max(field.unparsable_fraction, rounded_up))
