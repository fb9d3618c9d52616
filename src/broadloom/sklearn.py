"""Broadloom as scikit-learn estimators. Their parameters are the options of `train`."""

from dataclasses import make_dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from broadloom.api import train
from broadloom.arrays import map_params
from broadloom.errors import BroadloomError
from broadloom.host import forks, plain_rows
from broadloom.options import FIELDS
from broadloom.prediction.batches import predict_outputs
from broadloom.tables import columns_of

# What `fit`'s arguments settle, and what cannot be shared by the fits of a search.
_WITHHELD = {"target", "task", "class_names", "positive_class", "valid", "warm_start", "checkpoint_dir"}
_DEFAULTS = {
    name: field.default for name, field in FIELDS.items() if name not in _WITHHELD and field.metadata["group"] != "file"
} | {"progress": False}
_Parameters: Any = make_dataclass(
    "_Parameters", [(name, Any, default) for name, default in _DEFAULTS.items()], kw_only=True, repr=False, eq=False
)


class _Estimator(_Parameters, BaseEstimator):
    _names: list[str]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _checked(self, x: Any, fitting: bool) -> Any:
        if not hasattr(x, "columns"):
            given, x = x, check_array(x, dtype=None, ensure_all_finite=False, ensure_min_samples=1 + fitting)
            if x.dtype.kind == "U" and isinstance(given, list):  # NumPy has turned its numbers into text
                x = np.array(given, object)
        validate_data(self, x, reset=fitting, skip_check_array=True)
        return x

    def _columns(self, x: Any, fitting: bool) -> dict[str, Any]:
        """The columns by position, under the names that they had in `fit`."""
        x = self._checked(x, fitting)
        if not fitting and not forks.can_use("polars"):
            return dict(zip(self._names, plain_rows.by_position(x), strict=True))
        forks.require("polars")
        columns = columns_of(x)
        if fitting:
            self._names = list(columns)
        return dict(zip(self._names, columns.values(), strict=True))

    def _targets(self, y: Any, dtype: Any) -> np.ndarray:
        if y is None:
            raise BroadloomError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _train(self, x: Any, columns: dict[str, pl.Series], name: Any, labels: pl.Series, **settled: Any) -> Self:
        check_consistent_length(labels, next(iter(columns.values())))
        target, options = name if isinstance(name, str) and name.strip() else "target", self.get_params(deep=False)
        while any(target.strip().lower() == column.strip().lower() for column in columns):
            target += "'"
        if not hasattr(x, "columns"):  # an array has no names to tell a code or an identifier by
            numbers = {name: "number" for name, column in columns.items() if column.dtype.is_numeric()}
            options["columns"] = numbers | dict(self.columns or {})
        self.model_ = train(columns | {target: labels}, target, **options, **settled)
        return self

    def _answers(self, x: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        # scikit-learn wants a row's answer to be the same in any batch, beyond the rounding of float32 products.
        predictor = self.model_.predictor
        members = [replace(m, params=map_params(lambda a: a.astype(np.float64), m.params)) for m in predictor.members]
        return predict_outputs(
            replace(self.model_, predictor=replace(predictor, members=members)), self._columns(x, False)
        )


class Classifier(ClassifierMixin, _Estimator):
    """Predicts a class from a frame or an array, which may hold text and blanks. `model_` is the trained model."""

    def fit(self, X: Any, y: Any) -> Self:
        columns, labels = self._columns(X, True), self._targets(y, None)
        check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise BroadloomError(f"y has one class, {classes[0]}. Give rows of two or more classes.")
        self.classes_ = classes
        # Codes keep scikit-learn's order of the classes, and keep labels such as `a` and `A` apart.
        codes = pl.Series([f"class {index:05}" for index in range(len(classes))]).gather(indices)
        task = "binary" if len(classes) == 2 else "multiclass"
        return self._train(X, columns, getattr(y, "name", None), codes, task=task, class_names=list(map(str, classes)))

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._answers(X)
        chosen = self.model_.predictor.task.decisions(outputs, self.model_.threshold)
        return self.classes_[chosen]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (rows, classes), with columns in the order of `classes_`."""
        return self._answers(X)


class Regressor(RegressorMixin, _Estimator):
    """Predicts a number from a frame or an array, which may hold text and blanks. `model_` is the trained model."""

    def fit(self, X: Any, y: Any) -> Self:
        columns, labels = self._columns(X, True), pl.Series(self._targets(y, np.float64))
        return self._train(X, columns, getattr(y, "name", None), labels, task="regression")

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X)
