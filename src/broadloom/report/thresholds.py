"""Tables of what a classifier would do at other thresholds."""

import math
from collections.abc import Iterable, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from broadloom.explain.sample import RowSample

TENTHS: Sequence[float] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
"""The thresholds for balanced classes, whose probabilities spread from 0 to 1."""
_FLAGGED_FRACTIONS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
"""For a rare class, thresholds are chosen to flag about these fractions of the rows."""
_ABSTAINING_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
"""For many imbalanced classes, thresholds are chosen to leave about these fractions without a prediction."""
_LEAST_FLAGGED_ROWS = 10
"""The precision of fewer is mostly noise."""
_LEAST_RECALL = 0.1
"""A threshold at which even a perfect model would find less of the class is of no use."""
_NEAREST_TO_CERTAIN = 1e-8
"""Thresholds keep this far from 0 and 1, so that they are valid and can be typed."""


class ThresholdRow(TypedDict):
    """The last four are given for two classes only."""

    threshold: float
    share: float
    """The fraction of the rows that are flagged, or that get a prediction."""
    precision: float
    recall: NotRequired[float]
    false_positive_rate: NotRequired[float]
    accuracy: NotRequired[float]
    lift: NotRequired[float]
    """The precision over the base rate."""


def flagging_table(rows: RowSample, focus: int, candidates: Iterable[float], own: float) -> list[ThresholdRow]:
    """For two classes: how well each threshold finds one of them.

    Args:
        rows: Labelled rows.
        focus: The index of the class to find.
        candidates: Thresholds. Like a model's, they apply to the probability of the positive class, whatever `focus`
            is. Those that flag no row are left out.
        own: The model's threshold, which is always in the table.
    """
    weights = rows.weights
    is_actual = rows.labels == focus
    base_rate = weighted_mean(is_actual, weights)
    table = []
    for threshold in sorted({*candidates, own}):
        is_positive = rows.outputs[:, 1] >= threshold
        is_flagged = is_positive if focus == 1 else ~is_positive
        if not is_flagged.any() and threshold != own:
            continue
        precision = weighted_mean(is_actual[is_flagged], weights[is_flagged])
        table.append(
            ThresholdRow(
                threshold=threshold,
                share=weighted_mean(is_flagged, weights),
                precision=precision,
                recall=weighted_mean(is_flagged[is_actual], weights[is_actual]),
                false_positive_rate=weighted_mean(is_flagged[~is_actual], weights[~is_actual]),
                accuracy=weighted_mean(is_flagged == is_actual, weights),
                lift=precision / base_rate if base_rate else math.nan,
            )
        )
    return table


def abstaining_table(
    confidences: np.ndarray, is_right: np.ndarray, weights: np.ndarray, candidates: Sequence[float]
) -> list[ThresholdRow]:
    """For many classes: the accuracy if only rows whose predicted class reaches a threshold got a prediction.

    Of the rising `candidates` that all rows reach, only the last is kept.
    """
    first = max(0, int(np.searchsorted(candidates, confidences.min(), side="right")) - 1)
    table = []
    for threshold in candidates[first:]:
        is_kept = confidences >= threshold
        if is_kept.any():
            accuracy = weighted_mean(is_right[is_kept], weights[is_kept])
            table.append(ThresholdRow(threshold=threshold, share=weighted_mean(is_kept, weights), precision=accuracy))
    return table


def for_rare_class(rows: RowSample, rare: int) -> list[float]:
    """Thresholds for `flagging_table` that lie where a rare class's probabilities are."""
    base_rate = weighted_mean(rows.labels == rare, rows.weights)
    least = max(_LEAST_RECALL * base_rate, _LEAST_FLAGGED_ROWS / len(rows.labels))
    fractions = np.array([fraction for fraction in _FLAGGED_FRACTIONS if fraction >= least])
    # The positive class is flagged above a threshold, and the negative one below it.
    return _round_quantiles(rows.outputs[:, 1], rows.weights, 1 - fractions if rare == 1 else fractions)


def for_abstaining(confidences: np.ndarray, weights: np.ndarray) -> list[float]:
    """Thresholds for `abstaining_table`, where a dominant class puts most confidences near 1."""
    return _round_quantiles(confidences, weights, np.array(_ABSTAINING_FRACTIONS))


def _round_quantiles(probabilities: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> list[float]:
    quantiles = np.quantile(probabilities, levels, weights=weights, method="inverted_cdf")
    return sorted({_round_probability(quantile) for quantile in quantiles.tolist()})


def _round_probability(probability: float) -> float:
    """To two significant digits of its distance from 0 or from 1, such as 0.0042 or 0.9958."""
    distance = max(min(probability, 1 - probability), _NEAREST_TO_CERTAIN)
    decimals = 1 - math.floor(math.log10(distance))
    return round(distance if probability < 0.5 else 1 - distance, decimals)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    """NaN for no values."""
    return float(np.average(values, weights=weights)) if len(values) else math.nan
