"""`feature_importances_`, which most fits never need, and so is computed when it is first read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.host import forks
from broadloom.model import Model

_SAMPLED_ROWS = 1000
"""Permutation importance shuffles no more than this."""


class LazyImportances:
    """Keeps a sample of the training rows until the importances are computed.

    Pickling computes them first, so that a saved estimator holds no rows.

    Args:
        model: The trained model.
        columns: The training rows, as the columns of `X` in their order.
    """

    def __init__(self, model: Model, columns: Mapping[str, pl.Series]) -> None:
        n_rows = len(next(iter(columns.values())))
        chosen = np.random.default_rng(0).choice(n_rows, min(n_rows, _SAMPLED_ROWS), replace=False)
        sample = {name: column.gather(chosen) for name, column in columns.items()}
        self._pending: tuple[Model, dict[str, pl.Series]] | None = (model, sample)
        self._values = np.zeros(len(columns))

    def values(self) -> np.ndarray:
        """One for each column. They sum to 1, unless no column moves the predictions."""
        pending = self._pending
        if pending is not None:
            self._values = _importances(*pending)
            self._pending = None
        return self._values.copy()

    def __getstate__(self) -> dict[str, Any]:
        return {"_values": self.values(), "_pending": None}


def _importances(model: Model, columns: dict[str, pl.Series]) -> np.ndarray:
    forks.require("polars")
    from broadloom.explain.importance import importance
    from broadloom.explain.sample import sample

    table = tables.open_table(columns, like=model.schema).quiet
    by_name = importance(model, sample(model, table))
    values = np.array([by_name.get(table.find(name), 0.0) for name in columns])
    return values / values.sum() if values.any() else values
