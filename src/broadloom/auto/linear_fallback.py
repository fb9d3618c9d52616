"""The model for a time limit that leaves the networks too little: linear, on the inputs that stand out from chance.

The task fits it in closed form, so nothing is compiled. It is a ridge regression for a number, and linear discriminant
analysis for classes.
"""

import math

import numpy as np

from broadloom.architectures.wide_deep import WideDeepNetwork
from broadloom.auto.config import TIME
from broadloom.nn import Dense, Sequential
from broadloom.prediction.members import Member
from broadloom.tasks.linear_fit import ridge
from broadloom.training.data import TrainingData
from broadloom.training.fixed_tables import FixedTables

_LEAST_DEVIATION = 1e-6
"""An input that varies less is constant, apart from rounding."""


class LinearFallback:
    """It reads the same feature columns as the networks. Their embeddings stay at 0."""

    def __init__(self, data: TrainingData, fixed_tables: FixedTables) -> None:
        self._data = data
        self._fixed_tables = fixed_tables
        self._embeddings = {
            name: np.zeros((lookup.rows, lookup.dim), np.float32)
            for name, lookup in data.encoder.trained_tables.items()
        }
        values_per_row = max(data.layout.width, len(data.encoder.inputs_of("deep")))
        self._max_rows = max(TIME.linear_min_rows, TIME.linear_sample_values // values_per_row)

    def member(self) -> Member:
        """Fitted on all folds."""
        kernel, bias = self._fit(valid_fold=None)
        network = WideDeepNetwork(Sequential(Dense(self._data.task.n_outputs)))
        params = {"deep": {"0": {"kernel": kernel, "bias": bias}}}
        return Member(network, params, self._embeddings | self._fixed_tables.for_prediction)

    def held_out_outputs(self, valid_fold: int, rows: np.ndarray) -> np.ndarray:
        """For the encoded rows of a fold, when fitted on the others."""
        kernel, bias = self._fit(valid_fold)
        return self._data.task.outputs(self._inputs(rows, valid_fold) @ kernel + bias)

    def _inputs(self, rows: np.ndarray, valid_fold: int | None) -> np.ndarray:
        tables = self._embeddings | self._fixed_tables.without(valid_fold)
        return self._data.row_encoder.blocks(rows, tables).deep()

    def _fit(self, valid_fold: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The kernel (inputs, outputs) and the bias (outputs,)."""
        task = self._data.task
        rows = self._data.strategy.sample_outside(valid_fold, self._max_rows)
        labels = self._data.layout.labels(rows)
        weights = (labels.weights / labels.weights.mean()).astype(np.float32)

        x = self._inputs(rows, valid_fold)
        means = weights @ x / len(x)
        deviations = x.std(axis=0)
        factors = np.where(deviations > _LEAST_DEVIATION, 1 / np.maximum(deviations, _LEAST_DEVIATION), 0)
        x = (x - means) * factors

        signals = task.target_transform(TIME.screening_signals).signals(labels.squeezed)
        kept = _screen_inputs(x, signals - weights @ signals / len(x), weights)
        slopes, bias = task.fit_linear(x[:, kept].astype(np.float64), labels.squeezed, weights)

        kernel = np.zeros((x.shape[1], task.n_outputs), np.float32)
        kernel[kept] = slopes * factors[kept, None]
        return kernel, (bias - means @ kernel).astype(np.float32)


def _screen_inputs(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The positions of the standardised inputs x (rows, inputs) that explain centred signals y (rows, signals)."""
    n_rows, n_inputs = x.shape
    if n_inputs <= min(n_rows / TIME.linear_rows_per_input, TIME.linear_max_inputs):
        return np.arange(n_inputs)
    by_chance = 2 * math.log(n_inputs * y.shape[1])  # about the largest of so many chi-squared values
    kept = np.zeros(0, np.intp)
    residuals = y
    for _ in range(TIME.screening_rounds):
        scaled = (weights[:, None] * residuals / (residuals.std(axis=0) + 1e-12)).astype(np.float32)
        chi_squared = ((x.T @ scaled) ** 2).max(axis=1) / (weights**2).sum()
        chi_squared[kept] = 0
        strongest = np.argsort(-chi_squared)[: TIME.linear_max_inputs // TIME.screening_rounds]
        kept = np.append(kept, strongest[chi_squared[strongest] > by_chance])
        residuals = y - x[:, kept] @ ridge(x[:, kept], y, weights)
    return kept
