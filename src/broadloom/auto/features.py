"""Choosing the default model's feature columns.

    number    Its scaled value. The network adds a piecewise-linear encoding.
    category  One-hot inputs for its frequent values. With many values, also a target encoding.
    date      Its trend and its cycles, as numbers.
    list      One-hot inputs for its frequent values. With many values, also a linear score.
    text      A linear score, and the mean embedding of its words.

Crosses of these get target encodings too: those that the cross search finds, and seasonal ones after a split by time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from broadloom import columns
from broadloom.architectures import default_columns
from broadloom.auto.config import FEATURES
from broadloom.columns import Categorical, Column, ColumnRef, DatasetStats, FrameInputs
from broadloom.columns.categorical import Identity
from broadloom.columns.cross_search import Candidate, SearchSample
from broadloom.columns.inputs import bounded_slices
from broadloom.columns.linear_scores import LinearScore, bag_matrix
from broadloom.columns.lookups import FusedLookup
from broadloom.columns.numbers import Numeric
from broadloom.columns.target_encoding import ExactCross, TargetEncoding, TargetTransform, TopKOneHot, target_encoding
from broadloom.tables import Field
from broadloom.tasks import Task


@dataclass(frozen=True)
class Features:
    columns: tuple[Column, ...]
    """Not yet fitted."""
    n_bins: tuple[int, ...]
    """For each number among them, the bins of its piecewise-linear encoding. 0 is for none."""
    effects_multiply: bool


class _Number(NamedTuple):
    column: Numeric
    n_values: int
    """Distinct ones in the search's sample. 0 for a number that drifts: its bins would only tell periods apart."""


def choose_features(stats: DatasetStats, task: Task, max_crosses: int) -> Features:
    """The features for these training rows. `max_crosses` is the most that the cross search may add."""
    if task.n_outputs > FEATURES.max_crossed_outputs:
        max_crosses = 0
    return _FeatureChooser(stats, task, max_crosses).choose()


class _FeatureChooser:
    def __init__(self, stats: DatasetStats, task: Task, max_crosses: int) -> None:
        self._stats = stats
        self._task = task
        self._max_crosses = max_crosses
        self._fields = [field for field in stats.schema.fields if field.inferred]
        self._large_fields = [field for field in self._fields_of("category", "list") if _has_many_values(stats, field)]
        self._transform = self._choose_transform()
        self._sample = SearchSample(stats, self._transform, task.encode_labels)
        self._search = self._sample.search
        self._categories = {
            field.key: self._sample.candidate(self._vocabulary(field)) for field in self._fields_of("category")
        }

    def choose(self) -> Features:
        numbers = [self._number(column) for field in self._fields for column in _numeric_columns(self._stats, field)]
        texts = self._fields_of("text")
        large_lists = [field for field in self._large_fields if field.kind == "list"]
        chosen = (
            *(number.column for number in numbers),
            *self._one_hots(),
            *(columns.embedding(self._vocabulary(field)) for field in texts),
            *self._target_encodings(numbers),
            *(score for field in large_lists + texts for score in self._linear_scores(field)),
        )
        return Features(chosen, self._count_bins(numbers), self._task.effects_multiply(self._stats))

    def _fields_of(self, *kinds: str) -> list[Field]:
        return [field for field in self._fields if field.kind in kinds]

    def _choose_transform(self) -> TargetTransform:
        """With as many signals as the encodings have room for."""
        inputs_per_encoding = FEATURES.total_encoded_inputs // (len(self._large_fields) + self._max_crosses + 1)
        max_signals = int(np.clip(inputs_per_encoding - 1, 1, FEATURES.max_signals))  # one input is the count
        transform = self._task.transform_for_target_encoding(self._stats, max_signals)
        return replace(transform, by_time=self._stats.by_time)

    def _vocabulary(self, field: Field) -> Categorical:
        values_per_id = self._transform.encoding_dim * max(len(self._large_fields), 1)
        max_size = FEATURES.total_table_values // values_per_id
        return columns.Vocabulary(ColumnRef(field.name, field.kind), max_size=max_size)

    # Numbers.

    def _number(self, column: Numeric) -> _Number:
        if self._stats.by_time and not column.part and self._search.drifts(self._binned(column, FEATURES.coarse_bins)):
            return _Number(column, 0)
        values = column.values(self._sample.inputs)
        return _Number(column, len(np.unique(values[~np.isnan(values)])))

    def _binned(self, column: Numeric, n_bins: int) -> Candidate:
        return self._sample.candidate(columns.bucketized(column, quantiles=n_bins))

    def _count_bins(self, numbers: Sequence[_Number]) -> tuple[int, ...]:
        """The bins of each number's piecewise-linear encoding. One with two values is linear already."""
        encoded = [index for index, number in enumerate(numbers) if number.n_values > 2]
        if len(encoded) > FEATURES.max_binned_numbers:
            encoded.sort(key=lambda index: -self._search.gain(self._binned(numbers[index].column, FEATURES.max_bins)))
            encoded = encoded[: FEATURES.max_binned_numbers]
        by_total = FEATURES.total_bins // max(len(encoded), 1)
        by_rows = FEATURES.min_bins + self._stats.distinct // FEATURES.rows_per_bin
        n_bins = [0] * len(numbers)
        for index in encoded:
            n_bins[index] = min(FEATURES.max_bins, by_total, by_rows, _rounded_up(numbers[index].n_values - 1))
        return tuple(n_bins)

    # One-hot inputs.

    def _one_hots(self) -> list[TopKOneHot]:
        """Each has one input more than its frequent values, for unknown ones."""
        fields = self._fields_of("category", "list")
        return [TopKOneHot(self._vocabulary(field), 1 + self._count_one_hots(field, len(fields))) for field in fields]

    def _count_one_hots(self, field: Field, n_fields: int) -> int:
        """How many of a field's values get an input of their own."""
        rows = self._stats.distinct
        usual = FEATURES.usual_list_one_hots if field.kind == "list" else FEATURES.usual_one_hots
        by_rows = max(usual, rows // FEATURES.rows_per_one_hot)
        by_total = max(FEATURES.min_one_hots, FEATURES.total_one_hots // n_fields)

        counts = self._stats.counts(field.key)["count"]
        if _has_many_values(self._stats, field):  # otherwise a one-hot input is all that a value has
            counts = counts.filter(counts >= np.clip(rows // FEATURES.rare_value_divisor, *FEATURES.rare_value_rows))
        return min(FEATURES.max_one_hots, by_rows, by_total, _rounded_up(len(counts)))

    # Target encodings.

    def _target_encodings(self, numbers: Sequence[_Number]) -> list[TargetEncoding]:
        seasons = [
            self._sample.candidate(part)
            for field in self._fields_of("date")
            for part in default_columns.seasons(self._stats, field)
        ]
        found = self._search_crosses(numbers, seasons) if self._max_crosses else []
        encoded = [self._categories[field.key] for field in self._large_fields if field.kind == "category"] + found

        seasonal: list[ExactCross] = []
        entity = self._strongest_entity(found) if self._stats.by_time and seasons else None
        if entity is not None:
            for season in seasons[: FEATURES.max_seasons]:
                seasonal += self._seasonal_crosses(entity, season)
            # A seasonal cross is given relative to its first column, which therefore needs an encoding too.
            firsts = [cross.sources[0] for cross in seasonal]
            parents = [each for each in (entity, *self._categories.values()) if each.column in firsts]
            encoded += [parent for parent in dict.fromkeys(parents) if parent not in encoded]

        transform = self._transform
        return [
            *(target_encoding(each.column, transform, self._search.smoothing(each)) for each in encoded),
            *self._padding(found),
            *(target_encoding(cross, transform, FEATURES.seasonal_smoothing, relative=True) for cross in seasonal),
        ]

    def _search_crosses(self, numbers: Sequence[_Number], seasons: Sequence[Candidate]) -> list[Candidate]:
        """Among the pairs of categories, seasons and binned numbers, and the numbers' exact values."""
        category_names = {field.name for field in self._fields_of("category")}
        crossable = [[candidate] for candidate in (*self._categories.values(), *seasons)]
        exact_values = []
        for column, n_values in numbers:
            if n_values < 2 or column.part or column.ref.name in category_names:
                continue
            fine = self._binned(column, FEATURES.fine_bins)
            if n_values > FEATURES.fine_bins:
                crossable.append([self._binned(column, FEATURES.coarse_bins), fine])
            else:
                crossable.append([fine])
            if n_values > FEATURES.max_bins + 1:  # otherwise each value is the edge of a bin already
                exact_values.append(self._binned(column, FEATURES.exact_bins))
        return self._search.find(crossable, exact_values, self._max_crosses)

    def _padding(self, found: Sequence[Candidate]) -> list[TargetEncoding]:
        """Fills the crosses up to half the most or to the most, so that one more seldom needs a new compilation."""
        if not found:
            return []
        n_missing = _next_multiple(len(found), self._max_crosses // 2) - len(found)
        smallest = min(found, key=lambda candidate: candidate.size)
        padding = target_encoding(smallest.column, self._transform, smoothing=1.0)
        return [replace(padding, is_padding=True) for _ in range(n_missing)]

    def _strongest_entity(self, found: Sequence[Candidate]) -> Candidate | None:
        """The category, or cross of categories, that explains most: what the table is a time series of."""
        entities = [*self._categories.values()]
        entities += [cross for cross in found if all(ref.kind == "category" for ref in cross.column.refs())]
        return max(entities, key=self._search.gain, default=None)

    def _seasonal_crosses(self, entity: Candidate, season: Candidate) -> list[ExactCross]:
        """The entity in each season, such as a department in this week of the year.

        The search cannot find these, since its sample holds too few rows of one cell. If even the whole table has too
        few for them to be kept, there are coarser crosses too.
        """
        stats = self._stats
        crosses = [ExactCross((entity.column, season.column))]
        n_cells = len(np.unique(entity.ids)) * len(np.unique(season.ids))
        if stats.min_count > 1 and stats.distinct / n_cells < FEATURES.seasonal_margin * stats.min_count:
            categories = [self._categories[ref.key] for ref in entity.column.refs()]
            if len(categories) > 1:
                crosses.append(ExactCross((max(categories, key=self._search.gain).column, season.column)))
            if isinstance(season.column, Identity) and season.column.part == "week":
                crosses.append(ExactCross((entity.column, columns.date_part(season.column.ref.name, "month"))))
        return crosses

    # Linear scores.

    def _linear_scores(self, field: Field) -> list[LinearScore]:
        """The score of a text or a list, with its penalty tuned on the search's sample. A small table gets two."""
        sample = self._sample
        vocabulary = self._vocabulary(field)
        transform = replace(self._transform, max_signals=FEATURES.max_score_outputs, by_time=False)
        combiner = default_columns.linear_combiner(self._stats, vocabulary)
        score = LinearScore(vocabulary, transform.n_signals, combiner, transform=transform)

        rows = slice(None, None, math.ceil(len(sample.folds) / FEATURES.penalty_rows))
        frame = sample.frame[rows]
        lookup = FusedLookup("bag", [sample.fit(score)])
        batches = bounded_slices(frame, FEATURES.penalty_batch_values, frame.width)
        encoded = (lookup.encode(FrameInputs(batch)) for batch in batches)
        x = bag_matrix(((arrays["bag/0"], arrays["bag/0/weights"]) for arrays in encoded), lookup.rows)

        tuned = score.tuned(x, sample.labels[rows], sample.weights[rows], sample.folds[rows])
        if self._stats.distinct >= FEATURES.rows_to_trust_penalty:
            return [tuned]
        return [tuned, replace(tuned, penalty=tuned.penalty / FEATURES.second_penalty_divisor)]


def _numeric_columns(stats: DatasetStats, field: Field) -> list[Numeric]:
    """Those of a number or a date. Other fields have none."""
    if field.kind == "number":
        is_binary = _is_binary(stats.values(field.key))
        return [columns.numeric(field.name, "minmax" if is_binary else "robust", clip=is_binary)]
    if field.kind != "date":
        return []
    seconds = stats.values(field.key)
    parts = default_columns.cycles(stats, field)
    if len(seconds) and np.ptp(seconds) > FEATURES.min_days_for_day_of_month * columns.DAY:
        parts = [*parts, "day"]
    ref = ColumnRef(field.name, "date")
    trend = Numeric(ref, "robust", clip=True)
    return [trend, *(Numeric(ref, "robust", clip=False, part=part) for part in parts)]


def _is_binary(values: np.ndarray) -> bool:
    return bool(len(values) and ((values == values.min()) | (values == values.max())).all())


def _has_many_values(stats: DatasetStats, field: Field) -> bool:
    """Only values with enough rows to be learnt count."""
    return int((stats.counts(field.key)["count"] >= stats.min_count).sum()) > FEATURES.few_values


def _rounded_up(count: int) -> int:
    """A count of inputs, rounded so that a few more rows seldom change it. Small counts stay."""
    return count if count < FEATURES.count_multiple else _next_multiple(count, FEATURES.count_multiple)


def _next_multiple(count: int, factor: int) -> int:
    return math.ceil(count / factor) * factor
