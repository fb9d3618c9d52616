"""The model for a time limit that leaves the networks too little: linear, on the inputs that stand out from chance.

NumPy fits it in closed form, so nothing is compiled. It is a ridge regression for a number, and linear discriminant
analysis for classes.
"""

import math

import numpy as np

from broadloom.architectures.wide_deep import WideDeepNetwork
from broadloom.nn import Dense, Sequential
from broadloom.prediction.members import Member
from broadloom.tasks.linear_fit import ridge
from broadloom.training.data import TrainingData
from broadloom.training.fixed_tables import FixedTables

_MOST_VALUES, _FEWEST_ROWS = 2_000_000, 2000
"""The size of the sample: its rows times its inputs, unless that leaves too few rows."""
_ROWS_PER_INPUT, _MOST_INPUTS = 20, 200
"""With this many rows for each input, and no more inputs than this, screening would only lose some."""
_SCREENING_ROUNDS, _SCREENED_SIGNALS = 4, 12
"""Each round finds inputs that the stronger ones had hidden. Many classes are screened by a few mixtures of them."""


class QuickModel:
    def __init__(self, data: TrainingData, tables: FixedTables) -> None:
        self._data, self._tables, self._task = data, tables, data.task
        self._network = WideDeepNetwork(Sequential(Dense(self._task.n_outputs)))
        self._width = max(self._data.layout.width, len(self._data.encoder.inputs_of("deep")))
        groups = self._data.encoder.lookup_tables
        self._untrained = {n: np.zeros((g.rows, g.dim), np.float32) for n, g in groups.items() if g.role != "fixed"}

    def member(self) -> Member:
        """Fitted on all folds."""
        kernel, bias = self._fit(None)
        params = {"deep": {"0": {"kernel": kernel, "bias": bias}}}
        return Member(self._network, params, self._untrained | self._tables.for_prediction)

    def answers(self, fold: int, rows: np.ndarray) -> np.ndarray:
        """For the encoded rows of a fold, when fitted on the others."""
        kernel, bias = self._fit(fold)
        return self._task.outputs(self._inputs(rows, fold) @ kernel + bias)

    def _inputs(self, rows: np.ndarray, fold: int | None) -> np.ndarray:
        return self._data.row_encoder.blocks(rows, self._untrained | self._tables.without(fold)).deep()

    def _fit(self, fold: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The kernel (inputs, outputs) and the bias (outputs,)."""
        most = max(_FEWEST_ROWS, _MOST_VALUES // self._width)
        rows = self._data.strategy.sample_outside(fold, most)
        x, labelled = self._inputs(rows, fold), self._data.layout.labels(rows)
        labels, weights = labelled.squeezed, labelled.weights
        weights = (weights / weights.mean()).astype(np.float32)
        means, deviations = weights @ x / len(x), x.std(axis=0)
        factors = np.where(deviations > 1e-6, 1 / np.maximum(deviations, 1e-6), 0)
        x = (x - means) * factors

        signals = self._task.target_transform(_SCREENED_SIGNALS).signals(labels)
        kept = _screened(x, signals - weights @ signals / len(x), weights)
        slopes, bias = self._task.fit_linear(x[:, kept].astype(np.float64), labels, weights)
        kernel = np.zeros((x.shape[1], self._task.n_outputs), np.float32)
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
        left = y - x[:, kept] @ ridge(x[:, kept], y, weights)
    return kept
