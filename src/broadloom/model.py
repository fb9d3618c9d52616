"""The model that users hold. Each method imports what it needs, so that predicting starts quickly."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.errors import BroadloomError
from broadloom.evaluation import decide
from broadloom.tables import Source
from broadloom.trained import Trained

if TYPE_CHECKING:
    from broadloom.explain.shapley import Explanation
    from broadloom.report.report import Report


class Model(Trained):
    """Made by `train` and `load`. Methods take any table source, and `names`, `skip_rows`, `encoding` and `sheet`."""

    @classmethod
    def of(cls, trained: Trained) -> "Model":
        return cls(**{field.name: getattr(trained, field.name) for field in fields(trained)})

    def predict_interval(self, data: Source, level: float = 0.9, **layout: Any) -> np.ndarray:
        """The lower and upper ends (rows, 2) of intervals that hold about the share `level` of actual values."""
        from broadloom.tasks.conformal import predict_interval

        return predict_interval(self, self.open(data, **layout), level)

    def explain(
        self, data: Source, *, label: Any = None, background: Source = None, repeats: int = 1, **layout: Any
    ) -> "Explanation":
        """Each column's contribution to each row's prediction, or to its probability of the class `label`.

        Rows are compared with `background`, or else with made-up typical rows. More `repeats` give less noise.
        """
        from broadloom.explain.shapley import explain

        if background is not None:
            background = self.open(background, encoding=layout.get("encoding"))
        return explain(self, self.open(data, **layout), label=label, background=background, repeats=repeats)

    def report(
        self, data: Source, *, train: Source = None, new: Source = None, examples: int | None = None, **layout: Any
    ) -> "Report":
        """Scores, findings and drivers on these rows. It shows in a notebook, and its `save` writes a page.

        `train` gives the training rows, to check that `data` does not repeat them; `new` gives rows to show.
        """
        from broadloom.report.building import report
        from broadloom.report.report import Report

        encoding = layout.get("encoding")
        training, shown = (None if rows is None else self.open(rows, encoding=encoding) for rows in (train, new))
        return Report(**vars(report(self, self.open(data, **layout), training, shown, examples)))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX graph that takes raw columns. It needs the extra `broadloom[onnx]`."""
        from broadloom.deploy.onnx.export import export

        export(self, path)

    def prediction_frames(
        self, table: tables.Table, keep: Sequence[str] = (), interval: float | None = None, **reading: Any
    ) -> Iterator[pl.DataFrame]:
        """What `broadloom predict` writes: the kept columns, `prediction`, and `probability_<class>` or an interval."""
        from broadloom.tasks import conformal

        names = [f"probability_{label}" for label in self.classes]
        if interval is not None:
            conformal.multiple(self, interval)
            names = ["lower", "upper"]
        for name in set(keep) & {"prediction", *names}:
            raise BroadloomError(f"Cannot keep {name!r}: the output has a column of that name. Rename it in the input.")

        def output(frame: pl.DataFrame, kept: list[pl.Series], answers: np.ndarray) -> pl.DataFrame:
            if self.task == "regression":
                ends = () if interval is None else conformal.bounds(self, frame, answers, interval).T
                return pl.DataFrame([*kept, pl.Series("prediction", answers), *map(pl.Series, names, ends)])
            labels = pl.Series("prediction", self.classes).gather(decide(answers, self.threshold))
            return pl.DataFrame([*kept, labels, *map(pl.Series, names, answers.T)])

        keep, empty = list(dict.fromkeys(keep)), True
        for frame, answers in self.batches(table, keep=keep, **reading):
            empty = False
            yield output(frame, [frame[f"keep:{name}"].alias(name) for name in keep], answers)
        if empty:
            yield output(pl.DataFrame(), [pl.Series(name, dtype=pl.String) for name in keep], self.no_answers)


def load(path: str | os.PathLike[str], network: Any = None) -> Model:
    """Open a model that `Model.save` wrote. A file holds no code: hand over your own class as `network`."""
    return Model.load(path, network)
