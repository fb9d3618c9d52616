"""Telling copies of a row from rows that repeat naturally.

An overlapping export, a join, oversampling or a bootstrap repeats one observation. Its copies share a row id, so that
they stay in one fold and count as one distinct row. A table of three flags repeats its rows too, but each is a new
observation and gets an id of its own.

Rows with equal features have one *pattern*, and are each other's *twins*. Patterns are judged in strata and never by
their own labels. Otherwise only twins that disagree would be parted, and target statistics would learn the opposite
of the truth.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from broadloom.columns.inputs import holds_lists, murmur_hashes
from broadloom.host.threads import prediction_threads, prefetch_map
from broadloom.storage import stored
from broadloom.tables import LABEL, WEIGHT

COPY_ID = "copy id"
"""A column of 64-bit hashes that are equal for the copies of a row, and for no other rows."""

_ODD = np.uint64(0x9E3779B97F4A7C15)
"""2^64 divided by the golden ratio, whose multiples spread evenly."""
_PIECE_ROWS = 65_536
"""The hashes of so many rows stay in a core's cache."""
_CONTINUOUS = 0.02
"""Labels are continuous if two rows share a label less often than this."""
_JUDGED_ROWS = 30_000
"""A sample of this size holds enough twins wherever twins are common enough to matter."""
_COMMON_PATTERN = 16
"""Patterns with fewer rows are one stratum. The others have a stratum for each fourfold step in size."""
_TYPICAL_ROWS, _FEW_PATTERNS = 20, 16
"""If the median pattern has this many rows, and there are no more patterns than this, new rows will repeat them."""
_FEW_TWINS = 0.02
"""With fewer twins a row, keeping all twins together loses next to no evidence."""
_MANY_TWINS = 5.0
"""With this many natural twins a row, keeping them together would lose more than a copy could leak."""
_DENSE = 0.25
"""Where chance would give a row this many twins, a table without any has been aggregated."""
_EXPLAINED = 0.8
"""Chance explains a stratum if independent columns would give this share of its twins."""
_SOME_EVIDENCE = 0.25
"""Twins whose labels differ this often, as a share of what unrelated rows' would, are not just copies."""
_MORE_THAN_COPIED = 3
"""Overlapping exports seldom give a row more twins than this."""
_HARDLY = 0.1
"""Below this share of what chance gives, a count is taken for none at all."""
_MIXED_WEIGHT = 0.3
"""In a table of counts, patterns with several labels hold at least this share of the weight."""
_MISSED_TWINS = 4
"""Where chance would give this many twins in all, finding none is no accident."""


@stored("CopyFinder")
@dataclass(frozen=True)
class CopyFinder:
    """Gives rows their ids. It needs no other batch than the one at hand, so it serves streams and clusters too."""

    keys: tuple[str, ...] = ()
    """The fields that the model sees. Rows that differ only in others, such as an ignored id, are copies."""
    by_label: bool = False
    """Labels are continuous, so twins with different labels are different observations."""

    @classmethod
    def fit(cls, keys: Iterable[str], frame: pl.DataFrame) -> "CopyFinder":
        """For the fields with these keys, from some typed rows."""
        if LABEL not in frame.columns or frame.height < 2:
            return cls(tuple(keys))
        labels = frame[LABEL].head(_JUDGED_ROWS).to_numpy()
        ties = (_counts(labels) - 1).mean() / (len(labels) - 1)
        return cls(tuple(keys), bool(ties < _CONTINUOUS))

    def copy_ids(self, frame: pl.DataFrame, first: int = 0) -> np.ndarray:
        """The uint64 id of each typed row.

        Args:
            frame: The rows.
            first: The position of the first one in its table. Rows that are no copies are told apart by position.
        """
        own_ids = mix(np.arange(first, first + frame.height, dtype=np.uint64))
        if not self.keys or not frame.height:
            return own_ids
        patterns = self.patterns(frame)
        shared_ids = _with_labels(patterns, frame[LABEL]) if self.by_label else patterns
        return np.where(self._repeat_naturally(frame, patterns), own_ids, shared_ids)

    def patterns(self, frame: pl.DataFrame) -> np.ndarray:
        """A uint64 hash of each row's features. Unlike Polars' own, it is the same in every version."""

        def of_piece(piece: pl.DataFrame) -> np.ndarray:
            hashes = np.zeros(piece.height, np.uint64)
            for key in self.keys:
                hashes += cell_hashes(piece[key])
                hashes ^= hashes >> np.uint64(32)  # whole numbers differ only in the upper bits of a float
                hashes *= _ODD
            return mix(hashes)

        if frame.height <= _PIECE_ROWS:
            return of_piece(frame)
        return np.concatenate(list(prefetch_map(of_piece, frame.iter_slices(_PIECE_ROWS), prediction_threads())))

    def holds_counts(self, frame: pl.DataFrame) -> bool:
        """Whether the rows are aggregated: a pattern has one row for each of its labels, weighted by its count."""
        if WEIGHT not in frame.columns or not self.keys or self.by_label or frame.height < 2:
            return False
        patterns, weights = self.patterns(frame), frame[WEIGHT].to_numpy()
        twins = _counts(patterns) - 1
        agreeing = _counts(_with_labels(patterns, frame[LABEL])) - 1
        agreeing_by_chance = twins * _counts(frame[LABEL].to_numpy()) / frame.height
        if not twins.any():
            # Each pattern has one label. Single observations in so few columns would have met by chance.
            sample = frame.head(_JUDGED_ROWS)
            expected = _Twins(sample, self.keys, patterns[: sample.height], 1.0).by_chance(slice(None), _DENSE)[0]
            return expected >= _DENSE and expected * sample.height >= _MISSED_TWINS
        # Weighted single observations, as in a survey, agree with their twins at least as often as chance has it.
        never_agree = agreeing.sum() < _HARDLY * agreeing_by_chance.sum()
        return bool(never_agree and weights[twins > 0].sum() > _MIXED_WEIGHT * weights.sum())

    def _repeat_naturally(self, frame: pl.DataFrame, patterns: np.ndarray) -> np.ndarray:
        """Marks the rows whose twins are observations of their own."""
        sizes = _counts(patterns)
        natural = np.zeros(frame.height, bool)
        if (sizes == 1).all():
            return natural
        strata = np.log2(np.maximum(4 * sizes // _COMMON_PATTERN, 1)).astype(np.intp) // 2
        judged = np.flatnonzero(mix(np.arange(frame.height, dtype=np.uint64)) % frame.height < _JUDGED_ROWS)
        twins = _Twins(frame[judged], self.keys, patterns[judged], len(judged) / frame.height)
        # Each row is the share 1 / size of its pattern.
        count = round((1 / sizes).sum())
        mostly_common = (1 / sizes[sizes >= _TYPICAL_ROWS]).sum() >= count / 2
        for stratum in np.unique(strata[judged]):
            rows = strata[judged] == stratum
            if self.by_label and twins.disagreement(rows) > _HARDLY:
                continue  # the labels tell natural twins apart, so those with equal labels are copies
            natural[strata == stratum] = (mostly_common and count <= _FEW_PATTERNS) or twins.are_natural(
                rows, mostly_common
            )
        return natural


class _Twins:
    """For each row of a sample: how many twins it has there, and how many chance would give it."""

    def __init__(self, sample: pl.DataFrame, keys: Sequence[str], patterns: np.ndarray, fraction: float) -> None:
        self._sample, self._keys, self._fraction = sample, keys, fraction
        self._found = _counts(patterns) - 1
        labels = sample[LABEL] if LABEL in sample.columns else pl.zeros(sample.height, eager=True)
        self._disagreeing = self._found + 1 - _counts(_with_labels(patterns, labels))
        self._disagreeing_by_chance = self._found * (1 - _counts(labels.to_numpy()) / sample.height)

    def disagreement(self, rows: np.ndarray) -> float:
        """How often the twins of these rows differ in their labels: 0 for copies, and 1 for unrelated rows."""
        return float(self._disagreeing[rows].sum() / max(self._disagreeing_by_chance[rows].sum(), 1e-9))

    def are_natural(self, rows: np.ndarray, mostly_common: bool) -> bool:
        """`mostly_common` says that the table's typical pattern has many rows."""
        found = self._found[rows].mean()
        if found / self._fraction < _FEW_TWINS:
            return False
        expected, expected_from_others = self.by_chance(rows, negligible=_HARDLY**2 * found)
        surely_natural = max(self.disagreement(rows) * found, expected_from_others)
        if surely_natural / self._fraction >= _MANY_TWINS and surely_natural >= _HARDLY * found:
            return True
        # A single column always explains its own twins, so there must be other evidence too. For categories, more
        # rows each than doubling or trebling gives are enough.
        are_categories = (
            all(key.startswith("category:") for key in self._keys) and found / self._fraction > _MORE_THAN_COPIED
        )
        has_evidence = surely_natural >= _SOME_EVIDENCE * found or are_categories or mostly_common
        return bool(expected >= _EXPLAINED * found and has_evidence)

    def by_chance(self, rows: np.ndarray | slice, negligible: float) -> tuple[float, float]:
        """The mean twins of these rows if the columns were independent.

        The first figure takes the frequency of a row's values from all other rows, the second from other patterns.
        Both are 0 if the first is `negligible`.
        """
        others = self._sample.height - 1
        expected, from_others = np.full((2, len(self._found[rows])), float(others))
        for key in self._keys:
            alike = _counts(cell_hashes(self._sample[key]))[rows] - 1
            expected *= alike / others
            from_others *= (alike - self._found[rows]) / others
            if expected.mean() < negligible:
                return 0.0, 0.0
        return float(expected.mean()), float(from_others.mean())


def with_copy_ids(frame: pl.DataFrame, keys: Iterable[str]) -> pl.DataFrame:
    """Typed rows that are all in memory, with the column COPY_ID. `keys` are the fields that the model sees."""
    return frame.with_columns(pl.Series(COPY_ID, CopyFinder.fit(keys, frame).copy_ids(frame)))


def first_copies(frame: pl.DataFrame) -> np.ndarray:
    """Marks one row for each row id. Rows without the column COPY_ID are all distinct."""
    firsts = np.ones(frame.height, bool)
    if COPY_ID in frame.columns:
        rows = _repeated(copy_ids := frame[COPY_ID].to_numpy())
        firsts[rows] = pl.Series(copy_ids[rows]).is_first_distinct().to_numpy()
    return firsts


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble uint64 values one to one, as the generator SplitMix64 does."""
    values = values + _ODD
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def cell_hashes(cells: pl.Series) -> np.ndarray:
    """uint64 values that are equal for equal cells."""
    if cells.dtype.is_float():
        numbers = cells.to_numpy() + 0.0  # -0.0 becomes 0.0
        numbers[np.isnan(numbers)] = np.inf  # NaN has many bit patterns, and typed rows hold no infinity
        return numbers.view(np.uint64)
    texts = cells.list.join("\x1f") if holds_lists(cells.name) else cells
    return murmur_hashes(texts).fill_null(1).to_numpy().astype(np.uint64)


def _with_labels(patterns: np.ndarray, labels: pl.Series) -> np.ndarray:
    """uint64 hashes that are equal for twins with equal labels."""
    return mix(patterns + cell_hashes(labels))


def _counts(values: np.ndarray) -> np.ndarray:
    """For each value, how often it occurs."""
    counts, rows = np.ones(len(values), np.int64), _repeated(values)
    counts[rows] = pl.DataFrame({"value": values[rows]}).select(pl.len().over("value")).to_series().to_numpy()
    return counts


def _repeated(values: np.ndarray) -> np.ndarray:
    """The places of the values that occur more than once. Usually they are few, and sorting finds them soonest."""
    ordered = np.sort(values)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeats):
        return np.zeros(0, np.intp)
    return np.flatnonzero(pl.Series(values).is_in(pl.Series(repeats).unique().implode()).to_numpy())
