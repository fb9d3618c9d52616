"""Telling copies of a row from rows that repeat naturally.

An overlapping export, a join, oversampling or a bootstrap repeats one observation. Its copies get the same copy id, so
that they stay in one fold and count as one distinct row. A table of three flags repeats its rows too, but each is a
new observation and gets a copy id of its own.

Rows with equal features have one *pattern*, and are each other's *twins*. Twins are *natural* if they are separate
observations. That is judged for a whole stratum of patterns of similar size, and never by a pattern's own labels.
Otherwise only twins that disagree would be parted, and target encodings would learn the opposite of the truth.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from broadloom.columns.inputs import holds_lists, murmur_hashes
from broadloom.host.threads import prediction_threads, prefetch_map
from broadloom.storage import stored
from broadloom.tables import LABEL, WEIGHT

COPY_ID = "copy id"
"""A column of 64-bit hashes that are equal for the copies of a row, and for no other rows."""

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
"""2^64 divided by the golden ratio, whose multiples spread evenly."""
_PIECE_ROWS = 65_536
"""The hashes of so many rows stay in a core's cache."""
_CONTINUOUS_TIE_RATE = 0.02
"""Labels are continuous if two rows have the same label less often than this."""
_JUDGED_ROWS = 30_000
"""A sample of this size holds enough twins wherever twins are common enough to matter."""
_SMALL_PATTERN_ROWS = 16
"""Patterns with fewer rows are one stratum."""
_STRATUM_RATIO = 4
"""Larger patterns have a stratum for each step of this factor in size."""
_COMMON_PATTERN_ROWS = 20
"""If the median pattern has this many rows, the table repeats itself throughout."""
_FEW_PATTERNS = 16
"""If it does, with no more patterns than this, then new rows will repeat them too."""
_FEW_TWINS = 0.02
"""With fewer twins a row, keeping all twins together loses next to no evidence."""
_MANY_TWINS = 5.0
"""With this many natural twins a row, keeping them together would lose more than a copy could leak."""
_DENSE_TWINS = 0.25
"""Where chance would give a row this many twins, a table without any has been aggregated."""
_MISSED_TWINS = 4
"""Where chance would give this many twins in all, finding none is no accident."""
_EXPLAINED_FRACTION = 0.8
"""Chance explains a stratum if independent columns would give this fraction of its twins."""
_EVIDENCE_FRACTION = 0.25
"""If this fraction of the twins are surely natural, the stratum is not just copies."""
_MORE_THAN_COPIED = 3
"""Overlapping exports seldom give a row more twins than this."""
_NEGLIGIBLE_FRACTION = 0.1
"""Below this fraction of what it is compared with, a count is taken for none at all."""
_MIXED_WEIGHT_FRACTION = 0.3
"""In a table of counts, patterns with several labels hold at least this fraction of the weight."""
_TINY = 1e-9
"""Stands in for a divisor of 0."""


@stored("CopyFinder", labels_are_continuous="by_label")
@dataclass(frozen=True)
class CopyFinder:
    """Gives rows their copy ids. It needs no other batch than the one at hand, so it serves streams and clusters too.

    Attributes:
        keys: The fields that the model sees. Rows that differ only in others, such as an ignored id, are twins.
        labels_are_continuous: Twins with different labels are then different observations.
    """

    keys: tuple[str, ...] = ()
    labels_are_continuous: bool = False

    @classmethod
    def fit(cls, keys: Iterable[str], frame: pl.DataFrame) -> "CopyFinder":
        """For the fields with these keys, from some typed rows."""
        if LABEL not in frame.columns or frame.height < 2:
            return cls(tuple(keys))
        labels = frame[LABEL].head(_JUDGED_ROWS).to_numpy()
        tie_rate = (_occurrences(labels) - 1).mean() / (len(labels) - 1)
        return cls(tuple(keys), labels_are_continuous=bool(tie_rate < _CONTINUOUS_TIE_RATE))

    def copy_ids(self, frame: pl.DataFrame, first: int = 0) -> np.ndarray:
        """The uint64 copy id of each typed row.

        Args:
            frame: The rows.
            first: The position of the first one in its table. Natural twins are told apart by their positions.
        """
        by_position = mix(np.arange(first, first + frame.height, dtype=np.uint64))
        if not self.keys or not frame.height:
            return by_position
        patterns = self.patterns(frame)
        by_content = _with_labels(patterns, frame[LABEL]) if self.labels_are_continuous else patterns
        return np.where(self._repeat_naturally(frame, patterns), by_position, by_content)

    def patterns(self, frame: pl.DataFrame) -> np.ndarray:
        """A uint64 hash of each row's features. Unlike Polars' own, it is the same in every version."""
        if frame.height <= _PIECE_ROWS:
            return self._hash_rows(frame)
        pieces = prefetch_map(self._hash_rows, frame.iter_slices(_PIECE_ROWS), prediction_threads())
        return np.concatenate(list(pieces))

    def holds_counts(self, frame: pl.DataFrame) -> bool:
        """Whether the rows are aggregated: a pattern has one row for each of its labels, weighted by its count."""
        if WEIGHT not in frame.columns or not self.keys or self.labels_are_continuous or frame.height < 2:
            return False
        patterns = self.patterns(frame)
        twins = _occurrences(patterns) - 1
        if not twins.any():
            return self._lacks_expected_twins(frame, patterns)

        # Weighted single observations, as in a survey, agree with their twins at least as often as chance has it.
        agreeing = _occurrences(_with_labels(patterns, frame[LABEL])) - 1
        agreeing_by_chance = twins * _occurrences(frame[LABEL].to_numpy()) / frame.height
        never_agree = agreeing.sum() < _NEGLIGIBLE_FRACTION * agreeing_by_chance.sum()
        weights = frame[WEIGHT].to_numpy()
        return bool(never_agree and weights[twins > 0].sum() > _MIXED_WEIGHT_FRACTION * weights.sum())

    def _hash_rows(self, frame: pl.DataFrame) -> np.ndarray:
        hashes = np.zeros(frame.height, np.uint64)
        for key in self.keys:
            hashes += cell_hashes(frame[key])
            hashes ^= hashes >> np.uint64(32)  # whole numbers differ only in the upper bits of a float
            hashes *= _GOLDEN_GAMMA
        return mix(hashes)

    def _lacks_expected_twins(self, frame: pl.DataFrame, patterns: np.ndarray) -> bool:
        """For rows without twins: whether single observations in so few columns would have had some by chance."""
        sample = frame.head(_JUDGED_ROWS)
        twins = _TwinCounts(sample, self.keys, patterns[: sample.height], sampled_fraction=1.0)
        expected = twins.by_chance(slice(None), negligible=_DENSE_TWINS).from_all_rows
        return expected >= _DENSE_TWINS and expected * sample.height >= _MISSED_TWINS

    def _repeat_naturally(self, frame: pl.DataFrame, patterns: np.ndarray) -> np.ndarray:
        """A mask of the rows whose twins are observations of their own."""
        sizes = _occurrences(patterns)
        is_natural = np.zeros(frame.height, bool)
        if (sizes == 1).all():
            return is_natural

        # The rows of a pattern add up to 1, so these sums count patterns.
        n_patterns = round((1 / sizes).sum())
        n_common_patterns = (1 / sizes[sizes >= _COMMON_PATTERN_ROWS]).sum()
        mostly_common = n_common_patterns >= n_patterns / 2
        has_few_patterns = mostly_common and n_patterns <= _FEW_PATTERNS

        strata = _strata(sizes)
        judged = _judged_rows(frame.height)
        twins = _TwinCounts(frame[judged], self.keys, patterns[judged], len(judged) / frame.height)
        for stratum in np.unique(strata[judged]):
            rows = strata[judged] == stratum
            if self.labels_are_continuous and twins.disagreement(rows) > _NEGLIGIBLE_FRACTION:
                continue  # the labels tell natural twins apart, so those with equal labels are copies
            is_natural[strata == stratum] = has_few_patterns or twins.are_natural(rows, mostly_common)
        return is_natural


def _strata(pattern_sizes: np.ndarray) -> np.ndarray:
    """0 for small patterns, 1 from `_SMALL_PATTERN_ROWS` on, and 1 more for each further `_STRATUM_RATIO`."""
    relative_sizes = np.maximum(_STRATUM_RATIO * pattern_sizes // _SMALL_PATTERN_ROWS, 1)
    return (np.log2(relative_sizes) / np.log2(_STRATUM_RATIO)).astype(np.intp)


def _judged_rows(n_rows: int) -> np.ndarray:
    """The positions of about `_JUDGED_ROWS` rows, picked by a hash, so that every pass picks the same."""
    return np.flatnonzero(mix(np.arange(n_rows, dtype=np.uint64)) % n_rows < _JUDGED_ROWS)


class _ExpectedTwins(NamedTuple):
    """The mean number of twins that rows would have if their columns were independent."""

    from_all_rows: float
    """With the frequency of a row's values taken from all other rows."""
    from_other_patterns: float
    """With it taken from the rows of other patterns only, which its own copies cannot raise."""


class _TwinCounts:
    """For each row of a sample: how many twins it has there, and how many chance would give it.

    The methods take `rows`, which selects some rows of the sample.

    Args:
        sample: Typed rows.
        keys: The fields that make a pattern.
        patterns: Of those rows.
        sampled_fraction: How much of the table the sample is. A row has only that fraction of its twins in it.
    """

    def __init__(
        self, sample: pl.DataFrame, keys: Sequence[str], patterns: np.ndarray, sampled_fraction: float
    ) -> None:
        self._sample = sample
        self._keys = keys
        self._sampled_fraction = sampled_fraction
        self._twins = _occurrences(patterns) - 1
        labels = sample[LABEL] if LABEL in sample.columns else pl.zeros(sample.height, eager=True)
        agreeing = _occurrences(_with_labels(patterns, labels)) - 1
        self._disagreeing = self._twins - agreeing
        self._disagreeing_by_chance = self._twins * (1 - _occurrences(labels.to_numpy()) / sample.height)

    def disagreement(self, rows: np.ndarray) -> float:
        """How often the twins of these rows differ in their labels: 0 for copies, and 1 for unrelated rows."""
        return float(self._disagreeing[rows].sum() / max(self._disagreeing_by_chance[rows].sum(), _TINY))

    def are_natural(self, rows: np.ndarray, mostly_common: bool) -> bool:
        """Whether these rows' twins are natural. `mostly_common` says that the table's typical pattern is common."""
        found = self._twins[rows].mean()
        found_in_table = found / self._sampled_fraction
        if found_in_table < _FEW_TWINS:
            return False

        expected = self.by_chance(rows, negligible=_NEGLIGIBLE_FRACTION**2 * found)
        surely_natural = max(self.disagreement(rows) * found, expected.from_other_patterns)
        if surely_natural / self._sampled_fraction >= _MANY_TWINS and surely_natural >= _NEGLIGIBLE_FRACTION * found:
            return True

        # A single column always explains its own twins, so there must be other evidence too. For categories, more
        # rows each than doubling or trebling gives are enough.
        is_explained = expected.from_all_rows >= _EXPLAINED_FRACTION * found
        are_categories = all(key.startswith("category:") for key in self._keys)
        are_common_categories = are_categories and found_in_table > _MORE_THAN_COPIED
        has_evidence = surely_natural >= _EVIDENCE_FRACTION * found or are_common_categories or mostly_common
        return bool(is_explained and has_evidence)

    def by_chance(self, rows: np.ndarray | slice, negligible: float) -> _ExpectedTwins:
        """The twins that chance would give these rows. It stops early, with zeros, once those are `negligible`."""
        twins = self._twins[rows]
        n_others = self._sample.height - 1
        from_all_rows = np.full(len(twins), float(n_others))
        from_other_patterns = from_all_rows.copy()
        for key in self._keys:
            with_same_value = _occurrences(cell_hashes(self._sample[key]))[rows] - 1
            from_all_rows *= with_same_value / n_others
            from_other_patterns *= (with_same_value - twins) / n_others
            if from_all_rows.mean() < negligible:
                return _ExpectedTwins(0.0, 0.0)
        return _ExpectedTwins(float(from_all_rows.mean()), float(from_other_patterns.mean()))


def with_copy_ids(frame: pl.DataFrame, keys: Iterable[str]) -> pl.DataFrame:
    """Typed rows that are all in memory, with the column COPY_ID. `keys` are the fields that the model sees."""
    return frame.with_columns(pl.Series(COPY_ID, CopyFinder.fit(keys, frame).copy_ids(frame)))


def first_copies(frame: pl.DataFrame) -> np.ndarray:
    """A mask of the first row with each copy id. Rows without the column COPY_ID are all distinct."""
    is_first = np.ones(frame.height, bool)
    if COPY_ID in frame.columns:
        copy_ids = frame[COPY_ID].to_numpy()
        repeated = _positions_of_repeats(copy_ids)
        is_first[repeated] = pl.Series(copy_ids[repeated]).is_first_distinct().to_numpy()
    return is_first


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble uint64 values one to one. The constants are those of the generator SplitMix64."""
    values = values + _GOLDEN_GAMMA
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def cell_hashes(cells: pl.Series) -> np.ndarray:
    """uint64 values that are equal for equal cells of a typed column."""
    if cells.dtype.is_float():
        numbers = cells.to_numpy() + 0.0  # -0.0 becomes 0.0
        numbers[np.isnan(numbers)] = np.inf  # NaN has many bit patterns, and typed rows hold no infinity
        return numbers.view(np.uint64)
    texts = cells.list.join("\x1f") if holds_lists(cells.name) else cells
    return murmur_hashes(texts).fill_null(1).to_numpy().astype(np.uint64)  # the empty text hashes to 0


def _with_labels(patterns: np.ndarray, labels: pl.Series) -> np.ndarray:
    """uint64 hashes that are equal for twins with equal labels."""
    return mix(patterns + cell_hashes(labels))


def _occurrences(values: np.ndarray) -> np.ndarray:
    """For each value, how often it occurs."""
    counts = np.ones(len(values), np.int64)
    repeated = _positions_of_repeats(values)
    counts[repeated] = pl.DataFrame({"value": values[repeated]}).select(pl.len().over("value")).to_series().to_numpy()
    return counts


def _positions_of_repeats(values: np.ndarray) -> np.ndarray:
    """Where the values are that occur more than once. Usually they are few, and sorting finds them soonest."""
    ordered = np.sort(values)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeats):
        return np.zeros(0, np.intp)
    return np.flatnonzero(pl.Series(values).is_in(pl.Series(repeats).unique().implode()).to_numpy())
