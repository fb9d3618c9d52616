"""The model for a time limit that leaves the networks too little: linear, on the inputs that stand out from chance.

NumPy fits it in closed form, so nothing is compiled. It is a ridge regression for a number, and linear discriminant
analysis for classes.
"""

import math

import numpy as np

from broadloom.columns.target_encoding import TargetTransform
from broadloom.models.wide_deep import WideDeepNetwork
from broadloom.nn import Dense, Sequential
from broadloom.objective import Objective
from broadloom.prediction.predictor import Member
from broadloom.training.encoded_rows import FOLD, labels_and_weights
from broadloom.training.fixed_tables import Tables
from broadloom.training.session import Session

_MOST_VALUES, _FEWEST_ROWS = 2_000_000, 2000
"""The size of the sample: its rows times its inputs, unless that leaves too few rows."""
_ROWS_PER_INPUT, _MOST_INPUTS = 20, 200
"""With this many rows for each input, and no more inputs than this, screening would only lose some."""
_SCREENING_ROUNDS, _SCREENED_SIGNALS = 4, 12
"""Each round finds inputs that the stronger ones had hidden. Many classes are screened by a few mixtures of them."""
_PENALTY = 1.0
"""In rows, for standardised inputs. It only has to keep equal inputs from making the equations singular."""
_POISSON_STEPS = 8
"""Newton's method has settled by then."""


class QuickModel:
    def __init__(self, session: Session, tables: Tables) -> None:
        self._session, self._tables, self._objective = session, tables, session.row_encoder.objective
        self._network = WideDeepNetwork(Sequential(Dense(self._objective.outputs)))
        self._width = max(session.row_encoder.layout.width, len(session.row_encoder.encoder.inputs_of("deep")))
        groups = session.row_encoder.encoder.lookup_tables
        self._untrained = {n: np.zeros((g.rows, g.dim), np.float32) for n, g in groups.items() if g.role != "fixed"}

    def member(self) -> Member:
        """Fitted on all folds."""
        kernel, bias = self._fit(None)
        params = {"deep": {"0": {"kernel": kernel, "bias": bias}}}
        return Member(self._network, params, self._untrained | self._tables.for_prediction)

    def answers(self, fold: int, rows: np.ndarray) -> np.ndarray:
        """For the encoded rows of a fold, when fitted on the others."""
        kernel, bias = self._fit(fold)
        return self._objective.answer(self._inputs(rows, fold) @ kernel + bias)

    def _inputs(self, rows: np.ndarray, fold: int | None) -> np.ndarray:
        encoded, tables = self._session.row_encoder.layout.unpack(rows), self._untrained | self._tables.without(fold)
        blocks = self._session.row_encoder.encoder.blocks(
            encoded, tables, lambda table, ids: table[(ids, encoded[FOLD]) if table.ndim == 3 else ids]
        )
        return blocks.deep()

    def _fit(self, fold: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The kernel (inputs, outputs) and the bias (outputs,)."""
        most = max(_FEWEST_ROWS, _MOST_VALUES // self._width)
        rows = self._session.supply.rows_of(-1 if fold is None else fold, most, others=True)
        x, (labels, weights) = self._inputs(rows, fold), labels_and_weights(rows)
        weights = (weights / weights.mean()).astype(np.float32)
        means, deviations = weights @ x / len(x), x.std(axis=0)
        factors = np.where(deviations > 1e-6, 1 / np.maximum(deviations, 1e-6), 0)
        x = (x - means) * factors

        is_number = self._objective.task == "regression"
        signals = TargetTransform(() if is_number else self._objective.baseline, _SCREENED_SIGNALS).of(labels)
        kept = _screened(x, signals - weights @ signals / len(x), weights)
        solve = _regression if is_number else _discriminant
        slopes, bias = solve(x[:, kept].astype(np.float64), labels, weights, self._objective)
        kernel = np.zeros((x.shape[1], self._objective.outputs), np.float32)
        kernel[kept] = slopes * factors[kept, None]
        return kernel, (bias - means @ kernel).astype(np.float32)


def _screened(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The places of the standardised inputs to use for centred targets y (rows, targets)."""
    rows, inputs = x.shape
    if inputs <= min(rows / _ROWS_PER_INPUT, _MOST_INPUTS):
        return np.arange(inputs)
    kept, left = np.zeros(0, np.intp), y
    for _ in range(_SCREENING_ROUNDS):
        scaled = (weights[:, None] * left / (left.std(axis=0) + 1e-12)).astype(np.float32)
        squares = ((x.T @ scaled) ** 2).max(axis=1) / (weights**2).sum()
        squares[kept] = 0
        # The largest of n chi-squared values by chance is about 2 log n.
        strongest = np.argsort(-squares)[: _MOST_INPUTS // _SCREENING_ROUNDS]
        kept = np.append(kept, strongest[squares[strongest] > 2 * math.log(inputs * y.shape[1])])
        left = y - x[:, kept] @ _ridge(x[:, kept], y, weights)
    return kept


def _ridge(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = x.T * weights.astype(np.float64)
    return np.linalg.solve(weighted @ x + _PENALTY * np.eye(x.shape[1]), weighted @ y)


def _regression(
    x: np.ndarray, labels: np.ndarray, weights: np.ndarray, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    x = np.column_stack([x, np.ones(len(x))])
    if objective.loss == "poisson":
        solution = np.zeros(x.shape[1])
        for _ in range(_POISSON_STEPS):  # Newton's method, in steps that cannot overshoot far
            rates = np.exp(x @ solution)
            step = _ridge(x, labels / rates - 1, weights * rates)
            solution += step / max(1.0, np.abs(x @ step).max() / 2)
    else:
        solution = _ridge(x, labels.clip(-50, 50), weights)
    if objective.loss in ("mae", "quantile"):
        solution[-1] += np.quantile(labels - x @ solution, objective.parameter, weights=weights, method="inverted_cdf")
    return solution[:-1, None], solution[-1:]


def _discriminant(
    x: np.ndarray, labels: np.ndarray, weights: np.ndarray, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    classes, shares = labels.astype(np.intp), np.array(objective.baseline)
    centres = np.zeros((len(shares), x.shape[1]))
    np.add.at(centres, classes, x * weights[:, None])
    centres /= np.bincount(classes, weights, len(shares))[:, None] + _PENALTY
    within = x - centres[classes]
    covariance = ((within.T * weights) @ within + _PENALTY * np.eye(x.shape[1])) / len(x)
    slopes = np.linalg.solve(covariance, centres.T)
    bias = np.log(shares) - (centres.T * slopes).sum(axis=0) / 2
    if objective.task == "binary":
        return slopes[:, 1:] - slopes[:, :1], bias[1:] - bias[:1]
    return slopes, bias
