"""What it takes for a column to give the target away. `profile.leaks` puts a table's columns to these tests."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from broadloom import formatting
from broadloom.tasks.association import exact_linear_formula, explained_variance, squared_correlation

MIN_ROWS = 20
"""Among fewer rows, a column can match the labels by chance."""

_LEAKING_R2 = 0.995
"""The fraction of a number's variance that one column must explain."""
_LEAKING_RANK_R2 = 0.9
"""A few huge labels can hold nearly all the variance, so this much of their ranks' must be explained as well."""
_MAX_TERMS = 6
"""A longer formula is likelier to be a good model than the target's definition."""
_NEGLIGIBLE_CONSTANT = 0.01
"""A formula's constant goes unmentioned below this fraction of the labels' standard deviation."""

_MIN_ROWS_PER_CLASS = 4
"""Sampled however many classes there are, since a row is judged by the others of its class."""
_MAX_ERRORS_LEFT = 0.05
"""The fraction of the errors of always predicting the commonest class that a leaking column may leave."""
_CHANCE_ERRORS = 3
"""Added to a column's errors, if it makes any, so that few rows do not pass by luck."""


class CodedColumn(NamedTuple):
    """One column of the sampled rows, as arrays (rows,)."""

    ranks: np.ndarray
    """The place of each value among the distinct ones, from 1. 0 is a missing value."""
    bins: np.ndarray
    """Equal for rows with the same category, or with close numbers."""
    numbers: np.ndarray | None
    """None for categories."""


class Formula(NamedTuple):
    """Several columns that give the labels together."""

    columns: list[str]
    description: str


@dataclass(frozen=True, eq=False)
class LeakCheck(ABC):
    """The tests for the labels (rows,) of a sample, with their ranks as a `CodedColumn` has them."""

    labels: np.ndarray
    label_ranks: np.ndarray

    @staticmethod
    def stratified_sample(labels: np.ndarray, size: int) -> np.ndarray | None:
        """The positions of about `size` rows to check, or None if a uniform sample serves."""
        return None

    @abstractmethod
    def is_leak(self, column: CodedColumn) -> bool:
        """Whether this column alone gives the labels almost exactly."""

    def find_formula(self, numbers: Mapping[str, np.ndarray]) -> Formula | None:
        """A formula of some of these columns (rows,) that gives the labels almost exactly."""
        return None


class NumberLeakCheck(LeakCheck):
    """A number leaks through a copy, a monotone function or a recoding of it, or the terms of a sum or product."""

    def is_leak(self, column: CodedColumn) -> bool:
        if self._correlates(column):
            return True
        return (
            explained_variance(column.bins, self.labels) >= _LEAKING_R2
            and explained_variance(column.bins, self.label_ranks) >= _LEAKING_RANK_R2
        )

    def _correlates(self, column: CodedColumn) -> bool:
        """By rank or by value, in the rows that have a value, if those are at least half."""
        has_value = column.ranks > 0
        if column.numbers is None or has_value.sum() < max(MIN_ROWS, len(has_value) / 2):
            return False
        by_rank = squared_correlation(column.ranks[has_value], self.label_ranks[has_value])
        if by_rank >= _LEAKING_R2:
            return True
        if by_rank < _LEAKING_RANK_R2:
            return False
        return squared_correlation(column.numbers[has_value], self.labels[has_value]) >= _LEAKING_R2

    def find_formula(self, numbers: Mapping[str, np.ndarray]) -> Formula | None:
        return self._find_sum(numbers) or self._find_product(numbers)

    def _find_sum(self, numbers: Mapping[str, np.ndarray]) -> Formula | None:
        coefficients = exact_linear_formula(numbers, self.labels, MIN_ROWS)
        if not 0 < len(coefficients) <= _MAX_TERMS:
            return None
        terms = [_term(name, coefficient) for name, coefficient in coefficients.items()]
        description = " ".join(terms).removeprefix("+ ")
        residuals = self.labels - sum(coefficient * numbers[name] for name, coefficient in coefficients.items())
        if abs(np.nanmedian(residuals)) >= _NEGLIGIBLE_CONSTANT * self.labels.std():
            description += " plus a constant"
        return Formula(list(coefficients), description)

    def _find_product(self, numbers: Mapping[str, np.ndarray]) -> Formula | None:
        """A product is a sum of logarithms."""
        logarithms = {name: _logarithm(values) for name, values in numbers.items()}
        names = list(exact_linear_formula(logarithms, _logarithm(self.labels), MIN_ROWS))
        if not 0 < len(names) <= _MAX_TERMS:
            return None
        factors = formatting.listed([repr(name) for name in names], _MAX_TERMS)
        return Formula(names, f"A product or ratio of {factors}")


class ClassLeakCheck(LeakCheck):
    """A class leaks through a column whose values, or ranges of values, each belong to one class."""

    @staticmethod
    def stratified_sample(labels: np.ndarray, size: int) -> np.ndarray | None:
        """Rows of each class in about equal numbers, so that a rare class shows its leaks too."""
        classes = labels.astype(np.intp)
        counts = np.bincount(classes)
        rows_per_class = max(_MIN_ROWS_PER_CLASS, size // np.count_nonzero(counts))
        probabilities = rows_per_class / np.maximum(counts, 1)
        return np.flatnonzero(np.random.default_rng(0).random(len(classes)) < probabilities[classes])

    def is_leak(self, column: CodedColumn) -> bool:
        baseline_errors = len(self.labels) - np.bincount(self.label_ranks).max()
        if baseline_errors < MIN_ROWS // 2:
            return False
        if column.numbers is not None and self._has_a_range_per_class(column.ranks):
            return True
        errors = self._errors_of_majority_vote(column.bins)
        return errors == 0 or bool(errors + _CHANCE_ERRORS <= _MAX_ERRORS_LEFT * baseline_errors)

    def _has_a_range_per_class(self, ranks: np.ndarray) -> bool:
        """Whether, in the column's order, each class is one run, and the runs meet between different values."""
        n_classes = self.label_ranks.max()
        sorted_ranks, classes = np.divmod(np.sort(self._paired_with_classes(ranks)), n_classes + 1)
        run_ends = np.flatnonzero(np.diff(classes))
        return len(run_ends) == n_classes - 1 and bool((sorted_ranks[run_ends] < sorted_ranks[run_ends + 1]).all())

    def _errors_of_majority_vote(self, bins: np.ndarray) -> int:
        """How many rows have another class than most of the other rows in their bin."""
        pairs, counts = np.unique(self._paired_with_classes(bins), return_counts=True)
        bin_of_pair = pairs // (self.label_ranks.max() + 1)
        rows_in_bin = np.bincount(bin_of_pair, counts)[bin_of_pair]
        leads_without_own_vote = counts - 1 > rows_in_bin - counts
        return int(len(bins) - counts[leads_without_own_vote].sum())

    def _paired_with_classes(self, codes: np.ndarray) -> np.ndarray:
        """One integer for each row's code and class, which sorts by the code first."""
        return codes * (self.label_ranks.max() + 1) + self.label_ranks


def _term(name: str, coefficient: float) -> str:
    """Such as `+ 'land'` or `- 2.5 * 'tax'`."""
    sign = "-" if coefficient < 0 else "+"
    size = f"{abs(coefficient):.3g}"
    return f"{sign} {name!r}" if size == "1" else f"{sign} {size} * {name!r}"


def _logarithm(values: np.ndarray) -> np.ndarray:
    """NaN where there is none."""
    return np.log(np.where(values > 0, values, np.nan))
