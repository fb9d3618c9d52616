"""Prediction intervals by normalised conformal prediction (Lei et al., arXiv 1604.04173, section 5.2).

A small additive model predicts the size of a row's error. The validation errors, each divided by its predicted size,
then tell how many such sizes an interval needs. Each half of those rows is scored by a model of the other half,
which shares no copy or group with it, and holds no later time.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from broadloom.columns import FrameInputs
from broadloom.columns.copies import COPY_ID
from broadloom.columns.lookups import Encoded
from broadloom.columns.row_groups import GROUP, RowGroups
from broadloom.errors import BroadloomError, check_number
from broadloom.profile.bins import some
from broadloom.tables import Table
from broadloom.trained import Trained

HeldOut = Sequence[tuple[Encoded, np.ndarray, np.ndarray, np.ndarray]]

_ROWS, _KEPT_SCORES = 16_384, 500
_ROWS_PER_KNOT, _KNOTS = 60, 12
_SCREENED_ROWS, _INPUTS, _BUCKETS = 2048, 4, 256
_FEWEST_INDEPENDENT = 20
"""The rows of a few large groups count as at least this many, which is enough for a level of 0.95."""
_PRIOR_ROWS = 20.0
"""A group of rows moves the size halfway to its own once it has this many."""


def calibrate(model: Trained, held_out: HeldOut, lowest: float) -> dict[str, Any] | None:
    """What `bounds` needs, from validation rows. `lowest` is the least training label."""
    if model.task != "regression" or not held_out:
        return None
    predictions, labels, weights = (np.concatenate([part[i] for part in held_out]) for i in (1, 2, 3))
    names = [*_plain(model, held_out[0][0]), COPY_ID, GROUP]
    encoded = {name: np.concatenate([part[0][name] for part in held_out]) for name in names}
    copy_ids, blocks = encoded.pop(COPY_ID)[:, 0], encoded.pop(GROUP)[:, 0]

    # The copies of a row become one row with all their weight.
    _, rows, copies = np.unique(copy_ids + 1j * labels, return_index=True, return_inverse=True)
    weights = np.bincount(copies, weights)
    kept = np.flatnonzero(np.isfinite(predictions - labels)[rows])
    kept = np.random.default_rng(0).permutation(kept[some(len(kept), _ROWS)])
    if not len(kept):
        return None
    rows = rows[kept]
    errors = _Errors(
        predictions[rows],
        np.abs(labels - predictions)[rows],
        _take(encoded, rows),
        RowGroups(blocks[rows], model.record.split_kind == "time"),
    )
    sizes, scored, scores = _cross_fitted(errors, model.record.min_count)

    # Related rows show less than as many independent ones, and a conformal interval allows for how little it has seen.
    independent = len(scores) / errors.blocks[scored].design_effect(scores)
    count = round(np.clip(independent, min(len(scores), _FEWEST_INDEPENDENT), len(scores)))
    places = np.unique(np.ceil(np.linspace(1, count, _KEPT_SCORES)).astype(np.int32))
    shares = (places / count - 1e-9).clip(0)
    quantiles = np.quantile(scores, shares, weights=weights[kept][scored], method="inverted_cdf").astype(np.float32)
    return {"sizes": sizes, "places": places, "scores": quantiles, "never_negative": bool(lowest >= 0)}


@dataclass(frozen=True)
class _Errors:
    """Validation rows, with the size of each one's error."""

    predictions: np.ndarray
    sizes: np.ndarray
    encoded: Encoded
    blocks: RowGroups

    def __getitem__(self, rows: np.ndarray) -> "_Errors":
        return _Errors(self.predictions[rows], self.sizes[rows], _take(self.encoded, rows), self.blocks[rows])

    def scores(self, size: Mapping[str, Any]) -> np.ndarray:
        """Each error as a multiple of what a model of the size expects."""
        return self.sizes / np.exp(_log_size(size, self.predictions, self.encoded))


def _cross_fitted(errors: _Errors, min_count: int) -> tuple[list[dict[str, Any]], np.ndarray, np.ndarray]:
    """Models of the error's size, the places of the rows that they scored without having seen them, and the scores."""
    halves = [pair for pair in errors.blocks.halves() if min(map(np.count_nonzero, pair)) >= _ROWS_PER_KNOT]
    if len(errors.sizes) < 4 * _ROWS_PER_KNOT or not halves:  # the size is then one number, which cancels out
        size = _fit_size(errors, None)
        return [size], np.arange(len(errors.sizes)), errors.scores(size)
    sizes = [_fit_size(errors[fitted], min_count) for _, fitted in halves]
    scores = [errors[scored].scores(size) for (scored, _), size in zip(halves, sizes, strict=True)]
    return sizes, np.concatenate([np.flatnonzero(scored) for scored, _ in halves]), np.concatenate(scores)


def multiple(model: Trained, level: float) -> float:
    """How many predicted error sizes an interval reaches to each side."""
    check_number("interval", level, below=1)
    if model.task != "regression":
        raise BroadloomError(
            f"Intervals need a number to predict, and {model.target.name!r} holds classes. Use the probabilities."
        )
    if (saved := model.extras.get("intervals")) is None:
        raise BroadloomError("Intervals come from validation rows, and this model had none. Train it with some.")
    rows = int(saved["places"][-1])
    if (place := math.ceil((rows + 1) * level - 1e-9)) > rows:
        raise BroadloomError(
            f"An interval of {level:g} needs {math.ceil(level / (1 - level) - 1e-9):,} validation rows, and this model "
            f"had {rows:,}. Ask for at most {math.floor(1e4 * rows / (rows + 1)) / 1e4:g}, or train on more rows."
        )
    return float(saved["scores"][np.searchsorted(saved["places"], place)])


def bounds(model: Trained, frame: pl.DataFrame, predictions: np.ndarray, level: float) -> np.ndarray:
    """The lower and upper ends (rows, 2) for typed rows with these predictions."""
    factor, saved = multiple(model, level), model.extras["intervals"]
    if not frame.height:
        return np.empty((0, 2))
    encoded = model.predictor.encoder.encode(FrameInputs(frame))
    reach = factor * np.exp(np.mean([_log_size(size, predictions, encoded) for size in saved["sizes"]], axis=0))
    floor = np.minimum(predictions, 0.0) if saved["never_negative"] else -np.inf
    return np.column_stack([np.maximum(predictions - reach, floor), predictions + reach])


def predict_interval(model: Trained, table: Table, level: float) -> np.ndarray:
    multiple(model, level)
    return np.concatenate([np.empty((0, 2)), *(bounds(model, *batch, level) for batch in model.batches(table))])


def _plain(model: Trained, encoded: Encoded) -> list[str]:
    """The encoded arrays with one value a row for each input."""
    groups = model.predictor.encoder.lookups
    return [name for name in encoded if name in groups or name in ("numbers", "flags", "wide_numbers")]


def _take(encoded: Encoded, rows: np.ndarray) -> Encoded:
    return {name: array[rows] for name, array in encoded.items()}


def _fit_size(errors: _Errors, min_count: int | None) -> dict[str, Any]:
    """log(size) = a curve of the prediction + a step for the group of each of a few inputs.

    A group needs `min_count` rows for a step of its own. With None, the size is one number.
    """
    predictions, encoded = errors.predictions, errors.encoded
    # Means of square roots heed neither outliers, as plain means do, nor errors near 0, as logarithms do.
    roots = np.sqrt(errors.sizes + (1e-4 * errors.sizes.mean() or 1e-30))
    related = errors.blocks.design_effect(roots)
    count = int(np.clip(len(roots) / related // _ROWS_PER_KNOT, 1, _KNOTS)) if min_count else 1
    parts = np.array_split(np.argsort(predictions, kind="stable"), count)
    knots = np.array([predictions[part].mean() for part in parts])
    heights = 2 * np.log([roots[part].mean() for part in parts])
    size: dict[str, Any] = {"knots": knots, "heights": heights, "steps": []}
    rest = roots / np.exp(_log_size(size, predictions, encoded) / 2)
    for name, slot, centre, spread in _promising(encoded, rest) if min_count else ():
        groups = _groups(encoded[name][:, slot], centre, spread)
        if _evidence(groups, rest, errors.blocks.design_effect(rest)) > 3:
            totals, counts = (np.bincount(groups, each, _BUCKETS) for each in (rest, None))
            factors = np.where(counts >= (min_count or 1), (totals + _PRIOR_ROWS) / (counts + _PRIOR_ROWS), 1.0)
            size["steps"].append((name, slot, centre, spread, 2 * np.log(factors).astype(np.float32)))
            rest = rest / factors[groups]
    return size


def _promising(encoded: Encoded, rest: np.ndarray) -> Iterator[tuple[str, int, float, float]]:
    found = []
    for name, array in encoded.items():
        for slot, values in enumerate(np.array(array[:_SCREENED_ROWS].T, np.float64, order="C")):
            place = (float(values.mean()), float(values.std()) or 1.0) if array.dtype.kind == "f" else (0.0, 0.0)
            found.append((-_evidence(_groups(values, *place), rest[:_SCREENED_ROWS]), name, slot, *place))
    return (candidate[1:] for candidate in sorted(found)[:_INPUTS])


def _groups(values: np.ndarray, centre: float, spread: float) -> np.ndarray:
    """Numbers by half deviations from their mean; ids, which have no spread, as they are."""
    if spread:
        return np.clip(2 / spread * (values.astype(np.float64) - centre) + 5, 0, 9).astype(np.intp)
    return values.astype(np.intp) % _BUCKETS


def _evidence(groups: np.ndarray, rest: np.ndarray, design_effect: float = 1.0) -> float:
    """By how many deviations the groups' means differ more than chance would make them."""
    counts = np.bincount(groups)
    between = (np.bincount(groups, rest - rest.mean()) ** 2 / np.maximum(counts, 1)).sum() / (rest.var() or 1.0)
    freedom = max(1, int(np.count_nonzero(counts)) - 1)
    return float((between / design_effect - freedom) / math.sqrt(2 * freedom))


def _log_size(size: Mapping[str, Any], predictions: np.ndarray, encoded: Encoded) -> np.ndarray:
    knots, heights = size["knots"], size["heights"]
    total = np.interp(predictions, knots, heights)
    if len(knots) > 1 and knots[-1] > knots[-2] > 0:
        # Past the last knot, errors go on growing by the same power of the prediction, at most in proportion.
        power = np.clip((heights[-1] - heights[-2]) / math.log(knots[-1] / knots[-2]), 0, 1)
        total += power * np.log(np.maximum(predictions / knots[-1], 1))
    for name, slot, centre, spread, steps in size["steps"]:
        total += steps[_groups(encoded[name][:, slot], centre, spread)]
    return total
