"""What a trained model holds, its predictions and its file."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

import broadloom.auto.network  # noqa: F401
from broadloom import storage, tables
from broadloom.columns import FrameInputs, RowInputs
from broadloom.columns.inputs import bounded_slices
from broadloom.errors import BroadloomError, notice
from broadloom.evaluation import Evaluation, RunningEvaluation, decide, unseen_class_weights
from broadloom.host import forks, plain_rows
from broadloom.host.threads import batch_bytes, prediction_threads, prefetch_map
from broadloom.models import custom
from broadloom.options import MIN_COUNT, Options
from broadloom.prediction.predictor import Member, Predictor
from broadloom.tables import LABEL, WEIGHT, Source

_KIND = "model"
_FEW_ROWS = 64
_SLICE_CELLS = 500_000


@storage.stored("Record")
@dataclass(frozen=True)
class TrainingInfo:
    """How a model was trained, in plain values."""

    model: str
    rows: int = 0
    split: str = ""
    """Which rows validated it."""
    split_kind: str = "random"
    """How rows were kept apart: at random, or by the time or the group in `split_column`."""
    split_column: str | None = None
    refitted: bool = False
    """The saved weights learnt from those rows too; the validation scores come from a twin that did not."""
    history: tuple[dict[str, Any], ...] = ()
    epoch: float = 0
    """The epoch whose weights were kept."""
    batch_size: int = 0
    optimizers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    validation: Mapping[str, Any] | None = None
    """The fields of an `Evaluation`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    choices: Mapping[str, Any] = field(default_factory=dict)
    signal: int | None = None
    """The signal that cut training short."""

    @property
    def min_count(self) -> int:
        return int(self.options.get("min_count", MIN_COUNT))


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """Training makes it, and analysis and deployment take it. Users get the subclass `Model`, which calls those."""

    schema: tables.Schema
    predictor: Predictor
    record: TrainingInfo
    threshold: float | None = None
    """For a binary target: the probability from which the positive class is predicted."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """Summaries for reports, explanations and intervals: JSON values and arrays."""
    memory_limit: int | None = None
    """Bounds the batches in which files are read. It is not saved."""

    @property
    def target(self) -> tables.Target:
        assert self.schema.target is not None
        return self.schema.target

    @property
    def task(self) -> str:
        return self.target.task

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `predict_proba`'s columns. A binary target's positive class is last."""
        return list(self.target.classes)

    @property
    def history(self) -> list[dict[str, Any]]:
        """For each epoch: `epoch`, `loss` and the metrics, and the same with `valid_` before them."""
        return [dict(entry) for entry in self.record.history]

    @property
    def validation(self) -> Evaluation | None:
        """The scores on the validation rows."""
        return None if self.record.validation is None else Evaluation.from_dict(self.record.validation)

    def __repr__(self) -> str:
        return (
            f"<Model {self.record.model}: {self.task} of {self.target.name!r} from {len(self.schema.fields)} columns>"
        )

    def using(self, *, threshold: float | None = None, memory_limit: int | str | None = None) -> Self:
        """This model with another threshold for binary decisions, or a limit on the memory for reading files."""
        given = Options.parse({"threshold": threshold, "memory_limit": memory_limit})
        if threshold is not None and self.task != "binary":
            raise BroadloomError(f"threshold needs a binary target, and {self.target.name!r} is not one. Drop it.")
        return replace(
            self, threshold=given.threshold or self.threshold, memory_limit=given.memory_limit or self.memory_limit
        )

    def predict(self, data: Source, **layout: Any) -> np.ndarray:
        """A number or a label for each row, in order."""
        return self.predictions(self.answers(data, **layout))

    def predict_proba(self, data: Source, **layout: Any) -> np.ndarray:
        """Probabilities (rows, classes), with columns in the order of `classes`."""
        if self.task == "regression":
            raise BroadloomError(f"This model predicts the number {self.target.name!r}, not classes. Call predict.")
        return self.answers(data, **layout)

    def evaluate(self, data: Source, **layout: Any) -> Evaluation:
        """Score labelled rows, weighted if they have the weight column."""
        table, tally = self.open(data, **layout), RunningEvaluation(self.predictor.objective, self.threshold)
        weighted, unlabelled = False, 0
        for frame, answers in self.batches(table, labels=True):
            known = ~np.isnan(labels := frame[LABEL].to_numpy())
            weighted, unseen = WEIGHT in frame.columns, unseen_class_weights(frame)
            unlabelled += int((~known).sum()) - len(unseen)
            tally.count_wrong(unseen)
            tally.update(answers[known], labels[known], frame[WEIGHT].to_numpy()[known] if weighted else None)
        if not tally.rows:
            raise BroadloomError(f"No row of {table.origin} has a value of {self.target.name!r}. Give labelled rows.")
        if unlabelled:
            notice(f"Left out {unlabelled:,} rows without a usable value of {self.target.name!r}.")
        return self.evaluation(tally, table.origin, weighted)

    def evaluation(self, tally: RunningEvaluation, data: str, weighted: bool) -> Evaluation:
        weight = self.schema.weight if weighted else None
        binary = (self.classes[-1], self.threshold or 0.5) if self.task == "binary" else (None, None)
        return Evaluation(*tally.results(), tally.rows, data, self.task, self.target.name, weight, *binary)

    def open(self, data: Source, **layout: Any) -> tables.Table:
        """Open rows, laid out as the training table was unless `layout` says otherwise."""
        for name in layout.keys() - {"names", "skip_rows", "encoding", "sheet"}:
            raise BroadloomError(f"There is no option {name!r} here. Choose from names, skip_rows, encoding and sheet.")
        forks.require("polars")
        return tables.open_table(data, like=self.schema, **layout)

    def answers(self, data: Source, **layout: Any) -> np.ndarray:
        """Predictions (rows,) of a number, or probabilities (rows, classes)."""
        rows = [data] if isinstance(data, dict) else data
        few = isinstance(rows, list) and 0 < len(rows) <= _FEW_ROWS and isinstance(rows[0], dict) and not layout
        if few and self._has_scalars and (cells := tables.read_rows(rows, self.schema)) is not None:
            inputs = self.predictor.inputs(cells)
            answers = self.predictor(inputs)
            _report_unseen(inputs.unseen)
            return answers
        if not layout and not forks.can_use("polars"):
            return self._answers_without_polars(data)
        return np.concatenate([self.no_answers, *(answers for _, answers in self.batches(self.open(data, **layout)))])

    def _answers_without_polars(self, data: Source) -> np.ndarray:
        """For a forked worker, in which Polars would hang."""
        unseen: Counter[str] = Counter()
        answers = [self.no_answers]
        for rows in plain_rows.batches(data):
            cells = tables.read_rows(rows, self.schema)
            if cells is None:
                raise forks.refusal("polars")
            inputs = self.predictor.inputs(cells)
            answers.append(self.predictor(inputs))
            unseen += inputs.unseen
        _report_unseen(unseen)
        return np.concatenate(answers)

    @property
    def no_answers(self) -> np.ndarray:
        return np.empty((0, len(self.classes)) if self.classes else 0)

    def predictions(self, answers: np.ndarray) -> np.ndarray:
        """Labels from probabilities; numbers as they are."""
        return answers if self.task == "regression" else self._labels[decide(answers, self.threshold)]

    def batches(self, table: tables.Table, **reading: Any) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """Typed rows with their answers, in order and in bounded memory. `reading` goes to `tables.read`."""
        unseen: Counter[str] = Counter()
        size = table.estimated_bytes

        def answer(frame: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray, Counter[str]]:
            inputs, row_bytes = FrameInputs(frame), int(frame.estimated_size()) // frame.height
            expected = size // max(16 * len(table.names), row_bytes)
            return frame, self.predictor(inputs, expected), inputs.unseen

        def slices() -> Iterator[pl.DataFrame]:
            memory = self.memory_limit or max(256, len(table.names)) << 20
            for frame in tables.read(table, self.schema, batch_bytes=batch_bytes(memory), **reading):
                yield from bounded_slices(frame, _SLICE_CELLS, frame.width + len(self.classes) + 1)

        for frame, answers, counts in prefetch_map(answer, slices(), prediction_threads()):
            unseen += counts
            yield frame, answers
        _report_unseen(unseen)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. It holds nothing that comes from fewer than `min_count` training rows."""
        predictor, groups = self.predictor, self.predictor.encoder.lookup_tables
        by_column = {
            id(array): groups[name].split(array) for m in predictor.members for name, array in m.lookup_tables.items()
        }
        members = [
            {"network": m.network, "params": m.params, "weight": m.weight,
             "tables": {name: table for array in m.lookup_tables.values() for name, table in by_column[id(array)].items()}}
            for m in predictor.members
        ]  # fmt: skip
        content = {
            "schema": self.schema.to_dict(),
            "encoder": predictor.encoder,
            "objective": predictor.objective,
            "members": members,
            "temperature": predictor.temperature,
            "doubt": predictor.prior_weight,
            "record": self.record,
            "threshold": self.threshold,
            "extras": self.extras,
        }
        storage.write(path, _KIND, content)

    @classmethod
    def load(cls, path: str | os.PathLike[str], network: Any = None) -> Self:
        content = storage.read(path, _KIND)
        custom.attach(content, network, path)
        try:
            encoder, members = content["encoder"], []
            encoder.check_size()
            stacked: dict[tuple[int, ...], np.ndarray] = {}
            for saved in content["members"]:
                arrays = {}
                for name, group in encoder.lookup_tables.items():
                    parts = tuple(id(saved["tables"][table]) for table in group.spans)
                    if parts not in stacked:  # members that shared a table still do
                        stacked[parts] = group.stack(saved["tables"])
                    arrays[name] = stacked[parts]
                members.append(Member(saved["network"], saved["params"], arrays, saved["weight"]))
            predictor = Predictor(encoder, content["objective"], members, content["temperature"], content["doubt"])
            schema = tables.Schema.from_dict(content["schema"])
            model = cls(schema, predictor, content["record"], content["threshold"], dict(content["extras"]))
            # A row of blanks passes through every part, and shows whether they fit together.
            blank = {"number": np.nan, "date": np.nan, "category": None}
            answers = predictor(RowInputs({field.key: [blank.get(field.kind, [])] for field in schema.fields}))
            if answers.shape[1:] != ((len(model.classes),) if model.classes else ()) or not np.isfinite(answers).all():
                raise ValueError("its weights give no usable prediction")
            model.predictions(answers)
            str(model.validation), model.history
        except (*storage.DAMAGE, AssertionError) as error:
            raise storage.damaged(path, _KIND, error) from error
        return model

    @cached_property
    def _labels(self) -> np.ndarray:
        return np.array(self.classes, object if isinstance(self.classes[0], str) else None)

    @cached_property
    def _has_scalars(self) -> bool:
        """A dict of nothing but lists could be one row or several, which `tables` settles."""
        return any(field.kind != "list" for field in self.schema.fields)


def _report_unseen(unseen: Counter[str]) -> None:
    # Nearly every free text has some new word.
    of_categories = {key: count for key, count in unseen.items() if count and not key.startswith("text:")}
    if counts := [f"{key.partition(':')[2]!r} ({count:,})" for key, count in of_categories.items()]:
        notice(f"Unseen categories, treated as unknown: {', '.join(counts)}.")
