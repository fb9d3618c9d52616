"""Drift: the columns whose distribution in a report's rows is clearly not that of training."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.explain.sample import RowSample
from broadloom.profile.bins import Bins, amounts, pooled
from broadloom.report.findings import Finding
from broadloom.tables import LABEL, Field

if TYPE_CHECKING:
    from broadloom.model import Model

_LEAST_DISTANCE = 0.15
"""In total variation. On a large table, a smaller change is significant but harmless."""
_SIGNIFICANCE = 3e-5
"""Four standard deviations, since every column is tested."""
_DESCRIBED_COLUMNS = 3
"""The others are only named."""
_MISSING_BIN = 0
"""As `Bins` numbers them."""


def drift(model: "Model", rows: RowSample) -> list[Finding]:
    """One finding for all the columns that have drifted, the target included; or none."""
    drifted = [column for column in _comparisons(model, rows) if column.has_drifted()]
    if not drifted:
        return []
    drifted.sort(key=lambda column: (-column.distance, column.field.name))
    sentences = [f"These rows differ from the training rows in {formatting.count(len(drifted), 'column')}."]
    sentences += [column.describe(model.record.min_count) for column in drifted[:_DESCRIBED_COLUMNS]]
    names = tuple(column.field.name for column in drifted)
    if others := [repr(name) for name in names[_DESCRIBED_COLUMNS:]]:
        subject = "The other is" if len(others) == 1 else "The others are"
        sentences.append(f"{subject} {formatting.listed(others, 8)}.")
    return [Finding("drift", "Drift", " ".join(sentences), names)]


def _comparisons(model: "Model", rows: RowSample) -> list["_ColumnComparison"]:
    profiles = model.profile["bins"]
    found = [
        _ColumnComparison(field, rows.frame[field.key], profiles[field.key])
        for field, *_ in model.schema.fields_by_column.values()
        if field.key in profiles
    ]
    has_label = ~np.isnan(rows.labels)
    if has_label.any() and LABEL in profiles:
        target = Field(model.target.name, "number")
        names = model.predictor.task.presentation.label_names
        found.append(_ColumnComparison(target, rows.frame[LABEL].filter(has_label), profiles[LABEL], names))
    return found


class _ColumnComparison:
    """A column's values beside its profile from training. `names` are what its numbers stand for, if anything."""

    def __init__(self, field: Field, values: pl.Series, profile: Mapping[str, Any], names: Sequence[Any] = ()) -> None:
        self.field = field
        self._values = values
        self._training_median = profile.get("median")
        self._bins = Bins(tuple(profile["edges"]), tuple(profile["values"]))
        self._names = names or self._bins.values
        self._is_categorical = field.kind == "category" or bool(names)
        self._training_counts = np.array(profile["counts"])
        self._counts = np.bincount(self._bins(values), minlength=self._bins.size)
        self._training_fractions = self._training_counts / self._training_counts.sum()
        self._fractions = self._counts / self._counts.sum()

    @property
    def distance(self) -> float:
        """The total variation: the fraction of the rows that would have to change bins to match training."""
        return float(np.abs(self._fractions - self._training_fractions).sum() / 2)

    def has_drifted(self) -> bool:
        if self.distance < _LEAST_DISTANCE:
            return False
        return chi_squared_p_value(self._training_counts, self._counts) <= _SIGNIFICANCE

    def describe(self, min_count: int) -> str:
        """A sentence on the largest change."""
        changes = self._fractions - self._training_fractions
        # Of categories, the one that has grown says most.
        index = int(np.argmax(changes if self.field.kind == "category" else np.abs(changes)))
        if index != _MISSING_BIN and not self._is_categorical and (sentence := self._describe_median(min_count)):
            return sentence
        here = formatting.percent(self._fractions[index])
        before = formatting.percent(self._training_fractions[index])
        return f"{self.field.name!r} is {self._bin_name(index)} in {here} of these rows, against {before} in training."

    def _describe_median(self, min_count: int) -> str | None:
        """None unless there are two medians, and they differ."""
        n_present = len(self._values) - self._counts[_MISSING_BIN]
        if self._training_median is None or not n_present:
            return None
        median = np.sort(pooled(amounts(self._values), min_count))[n_present // 2]
        here = formatting.cell(float(median), self.field.kind)
        before = formatting.cell(float(self._training_median), self.field.kind)
        if here == before:
            return None
        what = "median length" if self.field.kind in ("list", "text") else "median"
        return f"The {what} of {self.field.name!r} is {here} here, against {before} in training."

    def _bin_name(self, index: int) -> str:
        if index == _MISSING_BIN:
            return "missing"
        position = index - 1
        if self._is_categorical:
            is_named = position < len(self._names)
            return repr(formatting.short(self._names[position])) if is_named else "a rare or new value"
        edges = self._bins.edges
        limits = []
        if position > 0:
            limits.append(f"at least {formatting.cell(edges[position - 1], self.field.kind)}")
        if position < len(edges):
            limits.append(f"below {formatting.cell(edges[position], self.field.kind)}")
        return " and ".join(limits) or "present"


def chi_squared_p_value(counts: np.ndarray, other_counts: np.ndarray) -> float:
    """Pearson's test that two samples, as counts (bins,), come from one distribution.

    Yates's correction and a floor under the expected counts keep one row in a rare bin from looking like a change.
    `scipy.stats.chi2_contingency` has no such floor, and corrects only a table of two bins.
    """
    from scipy.special import chdtrc  # 0.1 s, which only a report with a suspect column pays

    observed = np.array([counts, other_counts], float)[:, counts + other_counts > 0]
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    deviations = np.maximum(np.abs(observed - expected) - 0.5, 0)
    statistic = (deviations**2 / np.maximum(expected, 1)).sum()
    return float(chdtrc(observed.shape[1] - 1, statistic))
