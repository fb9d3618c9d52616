"""What the classifier and the regressor have in common: reading `X`, training a model, and predicting with it."""

import numbers
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from broadloom import limits
from broadloom.api import train
from broadloom.arrays import map_params
from broadloom.errors import BroadloomError
from broadloom.host import forks, plain_rows
from broadloom.prediction.batches import predict_outputs
from broadloom.prediction.predictor import Predictor
from broadloom.sklearn.importances import LazyImportances
from broadloom.sklearn.parameters import OPTION_NAMES
from broadloom.sklearn.weights import as_repeated_rows, row_hashes
from broadloom.tables import columns_of

_FLOAT64_COPIES: weakref.WeakKeyDictionary[Predictor, Predictor] = weakref.WeakKeyDictionary()
"""They are kept here, since `predict` may not change an estimator, and a pickle should not hold its weights twice."""


class Estimator(BaseEstimator):
    """A subclass also inherits a constructor from `parameters`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.sparse = True
        return tags

    @property
    def feature_importances_(self) -> np.ndarray:
        """How far the predictions for training rows move when each column is shuffled, as fractions that sum to 1.

        The shape is (n_features_in_,). Of more than 100 columns, only the 100 that go most with the predictions are
        shuffled, and the others get 0.
        """
        check_is_fitted(self, "model_")
        return self._importances.values()

    # Training.

    def _training_columns(self, X: Any) -> dict[str, pl.Series]:
        X = _frame_or_array(X, least_rows=2)
        validate_data(self, X, reset=True, skip_check_array=True)
        forks.require("polars")
        return columns_of(X)

    def _labels(self, y: Any, dtype: type | None) -> np.ndarray:
        if y is None:
            raise BroadloomError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _train(
        self,
        X: Any,
        y: Any,
        columns: dict[str, pl.Series],
        labels: pl.Series,
        sample_weights: np.ndarray | None,
        class_weights: np.ndarray | None = None,
        **target_options: Any,
    ) -> None:
        """Train `model_` on one table of the columns, the labels and the weights.

        Args:
            X: As the user gave it, to tell a frame from an array.
            y: As the user gave it, for its name.
            columns: From `_training_columns`.
            labels: The target column.
            sample_weights: As `row_weights` gives them.
            class_weights: The weight of each row's class, or None.
            **target_options: The options of `train` that follow from the estimator and `y`.
        """
        check_consistent_length(labels, next(iter(columns.values())))
        options = self._options()
        if not _is_frame(X):  # an array has no names to tell a code or an identifier by
            kinds = {name: "number" for name, column in columns.items() if column.dtype.is_numeric()}
            options["columns"] = kinds | dict(options["columns"] or {})

        target = _unused_name(_name_of(y), columns)
        table = {**columns, target: labels}
        if options["weight"] is not None and (sample_weights is not None or class_weights is not None):
            raise BroadloomError(
                "`weight` names a column of weights, and `sample_weight` or `class_weight` gives others. "
                "Drop `weight` and its column, and give that as `sample_weight`."
            )
        rows, weights = as_repeated_rows(sample_weights, len(labels))
        # A table with names or texts may come in order of a date, which decides how it is validated.
        if not hasattr(self, "feature_names_in_") and all(column.dtype.is_numeric() for column in columns.values()):
            rows = rows[np.argsort(row_hashes(table.values())[rows], kind="stable")]
        if not np.array_equal(rows, np.arange(len(labels))):
            table = {name: column.gather(rows) for name, column in table.items()}
        if class_weights is not None:
            weights = class_weights if weights is None else weights * class_weights
        if weights is not None:
            weight_column = _unused_name("sample_weight", table)
            table[weight_column] = pl.Series(weights[rows])
            options["weight"] = weight_column

        self.model_ = train(table, target, **options, **target_options)
        self._names = list(columns)
        self._importances = LazyImportances(self.model_, columns)

    def _options(self) -> dict[str, Any]:
        """The parameters as options of `train`."""
        parameters = self.get_params(deep=False)
        options = {name: parameters[name] for name in OPTION_NAMES}
        random_state = parameters["random_state"]
        if isinstance(random_state, numbers.Integral):
            options["seed"] = random_state
        elif random_state is not None:
            options["seed"] = check_random_state(random_state).randint(np.iinfo(np.int32).max)
        return options

    # Prediction.

    def _outputs(self, X: Any) -> np.ndarray:
        """Predictions (rows,), or probabilities (rows, classes)."""
        check_is_fitted(self, "model_")
        X = _frame_or_array(X, least_rows=1)
        names = self._names_by_position(X)
        columns = columns_of(X).values() if forks.can_use("polars") else plain_rows.by_position(X)
        model = replace(self.model_, predictor=_in_float64(self.model_.predictor))
        return predict_outputs(model, dict(zip(names, columns, strict=True)))

    def _names_by_position(self, X: Any) -> list[str]:
        """What the columns of `X` were called in training. It must have them all, except perhaps the weight column."""
        features = [name for name in self._names if name.strip() != self.model_.schema.weight]
        if len(features) < len(self._names) and _has_columns(X, features):
            return features
        validate_data(self, X, reset=False, skip_check_array=True)
        return self._names


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _has_columns(X: Any, names: list[str]) -> bool:
    """A frame's columns are told by their names, and an array's by their number."""
    return list(map(str, X.columns)) == names if _is_frame(X) else X.shape[1] == len(names)


def _frame_or_array(X: Any, least_rows: int) -> Any:
    """A frame as it is, and anything else as a dense array (rows, features)."""
    if _is_frame(X):
        return X
    if sparse.issparse(X):
        X = _dense(X)
    array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=least_rows)
    if array.dtype.kind == "U" and isinstance(X, list):  # NumPy has turned the numbers among its texts into text
        return np.array(X, object)
    return array


def _dense(matrix: Any) -> np.ndarray:
    """Broadloom holds a table by columns, each in full."""
    n_rows, n_columns = matrix.shape[0], matrix.shape[-1]
    if n_rows * n_columns > limits.MAX_SPARSE_CELLS or n_columns > limits.MAX_COLUMNS:
        raise BroadloomError(
            f"The sparse matrix has {n_rows:,} rows and {n_columns:,} columns. It would be made dense, and the limits "
            f"are {limits.MAX_SPARSE_CELLS:,} cells and {limits.MAX_COLUMNS:,} columns. Give the text or the "
            "categories that it was made from, which need no encoding."
        )
    return matrix.toarray()


def _name_of(y: Any) -> str:
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name.strip() else "target"


def _unused_name(wanted: str, taken: Iterable[str]) -> str:
    """The name, with primes until it differs from the others in more than its case and the spaces around it."""
    folded = {name.strip().lower() for name in taken}
    while wanted.strip().lower() in folded:
        wanted += "'"
    return wanted


def _in_float64(predictor: Predictor) -> Predictor:
    """scikit-learn wants a row's output to be the same in any batch, beyond the rounding of float32 products."""
    copy = _FLOAT64_COPIES.get(predictor)
    if copy is None:
        members = [
            replace(member, params=map_params(lambda array: array.astype(np.float64), member.params))
            for member in predictor.members
        ]
        copy = _FLOAT64_COPIES[predictor] = replace(predictor, members=members)
    return copy
