"""Broadloom as scikit-learn estimators. Their parameters are the options of `train`.

- `Classifier` and `Regressor`, here, turn `y` into a target.
- `estimator`: what the two have in common: reading `X`, training and predicting.
- `parameters`: their constructors.
- `importances`: `feature_importances_`.
"""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from broadloom.errors import BroadloomError
from broadloom.sklearn.estimator import Estimator
from broadloom.sklearn.parameters import ClassifierParameters, RegressorParameters, add_args_to_docstring
from broadloom.sklearn.weights import row_weights

__all__ = ["Classifier", "Regressor"]


class Classifier(ClassifierParameters, ClassifierMixin, Estimator):
    """Predict a class from a frame or an array, which may hold text, dates and missing values.

    Its parameters are the options of `bl.train`, except those that `X` and `y` settle.

    Attributes:
        classes_: The sorted labels. Of two, the last is the positive class.
        model_: The trained `bl.Model`, to save, export or explain. Its classes are the texts of `classes_`.
        n_features_in_: The number of columns that `fit` was given.
        feature_names_in_: Their names, if it was given a frame.

    Example:
        >>> from broadloom.sklearn import Classifier
        >>> X = pl.DataFrame({"city": ["York", "Bath"] * 50, "rooms": np.arange(100) % 5})
        >>> fitted = Classifier(model="linear", random_state=1).fit(X, ["yes", "no"] * 50)
        >>> fitted.predict(X.head(2)).tolist()
        ['yes', 'no']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model.

        Args:
            X: A pandas or Polars frame, or an array (rows, features). A sparse matrix is made dense.
            y: The labels (rows,).
            sample_weight: A weight of at least 0 for each row.

        Returns:
            This estimator.
        """
        columns = self._training_columns(X)
        labels = self._labels(y, dtype=None)
        check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise BroadloomError(f"y has one class, {classes[0]}. Give rows of two or more classes.")

        weights = row_weights(sample_weight, len(labels))
        class_weights = None
        if self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=classes, y=labels, sample_weight=weights)
            class_weights = by_class[indices]

        # Codes keep scikit-learn's order of the classes, and keep labels such as `a` and `A` apart.
        codes = pl.Series([f"class {index:05}" for index in range(len(classes))]).gather(indices)
        task = "binary" if len(classes) == 2 else "multiclass"
        self._train(X, y, columns, codes, weights, class_weights, task=task, class_names=list(map(str, classes)))
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's class: the likeliest, or as `threshold` decides.

        Args:
            X: Rows with the columns that `fit` was given. The `weight` column may be absent.

        Returns:
            An array (rows,) of labels from `classes_`.
        """
        probabilities = self._outputs(X)
        return self.classes_[self.model_.predictor.task.decisions(probabilities, self.model_.threshold)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Args:
            X: Rows with the columns that `fit` was given. The `weight` column may be absent.

        Returns:
            An array (rows, classes), with columns in the order of `classes_`.
        """
        return self._outputs(X)


class Regressor(RegressorParameters, RegressorMixin, Estimator):
    """Predict a number from a frame or an array, which may hold text, dates and missing values.

    Its parameters are the options of `bl.train`, except those that `X` and `y` settle.

    Attributes:
        model_: The trained `bl.Model`, to save, export or explain.
        n_features_in_: The number of columns that `fit` was given.
        feature_names_in_: Their names, if it was given a frame.

    Example:
        >>> from broadloom.sklearn import Regressor
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> fitted = Regressor(model="linear").fit(X, 3 * X[:, 0])
        >>> fitted.feature_importances_.round(1)
        array([1., 0.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model.

        Args:
            X: A pandas or Polars frame, or an array (rows, features). A sparse matrix is made dense.
            y: The numbers to predict (rows,).
            sample_weight: A weight of at least 0 for each row.

        Returns:
            This estimator.
        """
        columns = self._training_columns(X)
        labels = self._labels(y, dtype=np.float64)
        self._train(X, y, columns, pl.Series(labels), row_weights(sample_weight, len(labels)), task="regression")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's number.

        Args:
            X: Rows with the columns that `fit` was given. The `weight` column may be absent.

        Returns:
            An array (rows,).
        """
        return self._outputs(X)


add_args_to_docstring(Classifier)
add_args_to_docstring(Regressor)
