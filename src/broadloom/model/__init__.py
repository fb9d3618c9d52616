"""`Model`, which users hold, and `load`. `assembly` makes one after training, and `file` reads and writes it.

Methods import what they need when they are called, so that predicting starts quickly.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from broadloom import formatting, tables
from broadloom.evaluation import Evaluation
from broadloom.model import file
from broadloom.options import Options
from broadloom.prediction import batches, frames
from broadloom.prediction.batches import FileOptions, open_rows
from broadloom.prediction.predictor import Predictor
from broadloom.tables import Source
from broadloom.tasks.conformal import ConformalIntervals
from broadloom.training.info import TrainingInfo

if TYPE_CHECKING:
    from broadloom.explain.explanation import Explanation
    from broadloom.profile.leaks import Leak
    from broadloom.profile.training_profile import Profile
    from broadloom.report.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model, from `train` or `load`. It never changes, and several threads may use it at once.

    Each method's `data` is a path, a glob, a pandas, Polars or Arrow frame, a dict of columns, one row as a dict, or a
    list of such rows. Columns are found by name, and others are ignored. A file is read as the training table was,
    unless the `file_options` say otherwise: `names`, `skip_rows`, `encoding` and `sheet`, as for `train`.

    Attributes:
        record: How it was trained: `rows`, `options`, `choices` and more.
        threshold: For a binary target, the probability from which the positive class is predicted. None means 0.5.
        extras: Plain values that are saved with it. `tune` puts its trials under "tuning".

    Example:
        >>> rows = {"area": np.arange(20.0, 220.0), "price": np.arange(20.0, 220.0) * 2.5}
        >>> model = bl.train(rows, "price", model="linear")
        >>> model.predict({"area": 100}).round(-1)
        array([250.])
    """

    schema: tables.Schema
    predictor: Predictor
    record: TrainingInfo
    profile: "Profile"
    """The distribution of each training column, for explanations and for noticing drift."""
    leaks: Sequence["Leak"]
    """The columns that gave the target away in training, each set with a sentence about it."""
    intervals: ConformalIntervals | None = None
    threshold: float | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    memory_limit: int | None = None
    """Bounds the batches in which files are read. It is not saved."""

    @property
    def target(self) -> tables.Target:
        """The column that it predicts, whose `name` it has."""
        assert self.schema.target is not None
        return self.schema.target

    @property
    def task(self) -> str:
        """One of "regression", "binary" and "multiclass"."""
        return self.predictor.task.name

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `predict_proba`'s columns: a binary target's positive class is last.

        A model of a number has none.
        """
        return list(self.target.classes)

    @property
    def history(self) -> list[dict[str, Any]]:
        """For each epoch: `epoch`, `loss` and the metrics, and the same with `valid_` before them."""
        return [dict(entry) for entry in self.record.history]

    @property
    def validation(self) -> Evaluation | None:
        """The scores on the validation rows, from networks that never trained on them. None if no rows validated."""
        return None if self.record.validation is None else Evaluation.from_dict(self.record.validation)

    def __repr__(self) -> str:
        columns = formatting.count(len(self.schema.fields_by_column), "column")
        return f"<Model {self.record.model}: {self.task} of {self.target.name!r} from {columns}>"

    def predict(self, data: Source, **file_options: Unpack[FileOptions]) -> np.ndarray:
        """Predict a number or a class for each row.

        Args:
            data: The rows. They need no target.
            **file_options: How to read a file.

        Returns:
            An array (rows,), in the rows' order.
        """
        outputs = batches.predict_outputs(self, data, **file_options)
        return self.predictor.task.predictions(outputs, self.threshold)

    def predict_proba(self, data: Source, **file_options: Unpack[FileOptions]) -> np.ndarray:
        """Predict the probability of each class.

        Args:
            data: The rows. They need no target.
            **file_options: How to read a file.

        Returns:
            An array (rows, classes), with columns in the order of `classes`.

        Example:
            >>> rows = {"x": np.arange(200.0), "size": ["small"] * 100 + ["large"] * 100}
            >>> model = bl.train(rows, "size", model="linear")
            >>> model.classes, model.predict_proba({"x": 190}).round()
            (['large', 'small'], array([[1., 0.]]))
        """
        self.predictor.task.check_probabilities()
        return batches.predict_outputs(self, data, **file_options)

    def predict_interval(self, data: Source, level: float = 0.9, **file_options: Unpack[FileOptions]) -> np.ndarray:
        """Give each predicted number a conformal interval, which was calibrated on the validation rows.

        Args:
            data: The rows. They need no target.
            level: The fraction of actual values that the intervals are to hold.
            **file_options: How to read a file.

        Returns:
            An array (rows, 2) of lower and upper ends.
        """
        return frames.predict_intervals(self, open_rows(self, data, **file_options), level)

    def evaluate(self, data: Source, **file_options: Unpack[FileOptions]) -> Evaluation:
        """Score the model and a baseline on labelled rows.

        Args:
            data: The rows. If they have the model's weight column, the scores are weighted.
            **file_options: How to read a file.
        """
        return batches.evaluate(self, open_rows(self, data, **file_options))

    def explain(
        self,
        data: Source,
        *,
        label: Any = None,
        background: Source = None,
        repeats: int = 1,
        **file_options: Unpack[FileOptions],
    ) -> "Explanation":
        """Split each row's prediction into a contribution from each column: its Shapley values.

        Args:
            data: The rows. They need no target.
            label: The class whose probability is explained. By default, the positive class of a binary target, and
                otherwise each row's likeliest.
            background: The rows that each row is compared with. By default, made-up typical rows.
            repeats: With many columns the values are sampled, and more repeats give less noise.
            **file_options: How to read a file. Only `encoding` applies to `background` too.

        Returns:
            The contributions (rows, columns), with each row's baseline and prediction. Its `to_frame` gives a pandas
            frame if `data` is from pandas, and otherwise a Polars frame.
        """
        from broadloom.explain.explanation import pandas_index
        from broadloom.explain.shapley import explain

        if background is not None:
            background = open_rows(self, background, encoding=file_options.get("encoding"))
        explanation = explain(self, open_rows(self, data, **file_options), background, label, repeats)
        return replace(explanation, index=pandas_index(data))

    def report(
        self,
        data: Source,
        *,
        train: Source = None,
        new: Source = None,
        examples: int | None = None,
        **file_options: Unpack[FileOptions],
    ) -> "Report":
        """Report on the model: its scores, what may be wrong, and what drives its predictions.

        The report shows in a notebook, and its `save` writes one HTML page.

        Args:
            data: The rows to report on. Without a target, the report has no scores.
            train: The training rows, to check that `data` does not repeat them.
            new: Rows whose predictions to show and explain.
            examples: How many rows of each kind to quote. 0 keeps all rows out of the report.
            **file_options: How to read a file. Only `encoding` applies to `train` and `new` too.
        """
        from broadloom.report.building import report

        encoding = file_options.get("encoding")
        training_table = None if train is None else open_rows(self, train, encoding=encoding)
        new_table = None if new is None else open_rows(self, new, encoding=encoding)
        return report(self, open_rows(self, data, **file_options), training_table, new_table, examples)

    def using(self, *, threshold: float | None = None, memory_limit: int | str | None = None) -> Self:
        """Return this model with other settings. It stays as it is itself.

        Args:
            threshold: For a binary target, the probability from which the positive class is predicted.
            memory_limit: The memory for reading files, in bytes or such as "500MB".
        """
        given = Options.parse({"threshold": threshold, "memory_limit": memory_limit})
        if threshold is not None:
            self.predictor.task.check_threshold(self.target.name)
        return replace(
            self, threshold=given.threshold or self.threshold, memory_limit=given.memory_limit or self.memory_limit
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file, which `load` opens.

        The file holds no code, and nothing that comes from fewer than `min_count` training rows.

        Args:
            path: Where to write it, by convention with the suffix `.blm`. A failure leaves an existing file as it was.
        """
        file.write(self, path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX graph that takes the raw columns. It needs the extra `broadloom[onnx]`.

        Args:
            path: Where to write it. The graph is checked against `predict` first.
        """
        from broadloom.deploy.onnx.export import export

        export(self, path)


def load(path: str | os.PathLike[str], network: Any = None) -> Model:
    """Open a model that `Model.save` wrote, with this release or an earlier one.

    Args:
        path: The file.
        network: For a model with layers of your own, whose code no file holds: their class, a list of classes, or a
            newly made network.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200.0) * 2.5}
        >>> bl.train(rows, "y", model="linear").save("model.blm")
        >>> bl.load("model.blm")
        <Model linear: regression of 'y' from 1 column>
    """
    return file.read(path, network, Model)
