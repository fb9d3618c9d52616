"""A learner: what `fit` asks about the model that it is to train."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from broadloom.architectures import Design, Network
from broadloom.columns import Column, DatasetStats, Encoder, Vocabulary, feature_keys
from broadloom.options import Options
from broadloom.prediction.members import Member
from broadloom.tables import Schema
from broadloom.tasks import HeldOut, Task, fit_task
from broadloom.training.callbacks import HistoryEntry
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData


@dataclass(frozen=True)
class TrainedMembers:
    """The networks of a model, and how they were trained."""

    members: Sequence[Member]
    history: Sequence[HistoryEntry] = ()
    epoch: float = 0
    """Where in the history the saved weights are from."""
    batch_size: int = 0
    optimizers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    held_out: HeldOut | None = None
    refitted: bool = False
    """The members have learnt from the validation rows too."""
    validated_folds: int = 1
    temperature: float = 1.0
    prior_weight: float = 0.0
    """This and the temperature are for `Task.calibrated`."""
    choices: Mapping[str, Any] = field(default_factory=dict)
    """What else was decided, as plain values for people to read."""


class Learner(ABC):
    """`fit` calls its methods in the order in which they stand here."""

    bagged: ClassVar[bool] = False
    """Its members validate on different folds, so every row is a training row."""

    def __init__(self, options: Options) -> None:
        self.options = options

    @property
    @abstractmethod
    def name(self) -> str:
        """Of the kind of model, such as "dnn"."""

    @property
    def schema(self) -> Schema | None:
        """How the table must be read. None leaves that to inference."""
        return None

    @property
    def declared_columns(self) -> tuple[Column, ...]:
        """The feature columns that the user chose."""
        return ()

    @property
    def chooses_columns(self) -> bool:
        """Whether it picks feature columns of its own."""
        return True

    @property
    def holds_code(self) -> bool:
        """Whether its network may hold a user's code, which a checkpoint cannot."""
        return False

    def feature_keys(self, schema: Schema) -> list[str]:
        """The keys of the fields that its columns will read."""
        return feature_keys(schema, self.declared_columns, self.chooses_columns)

    def counted_keys(self, schema: Schema) -> set[str]:
        """The keys of the fields whose values need counting. Hashed ones do not."""
        if self.chooses_columns:
            return {field.key for field in schema.fields if field.kind in ("category", "list", "text")}
        parts = (part for column in self.declared_columns for part in column.walk())
        names = [part.ref.name for part in parts if isinstance(part, Vocabulary)]
        if self.options.group_column:
            names.append(self.options.group_column)
        return {schema.field(name, "category").key for name in names}

    def validating_folds(self, distinct_rows: int, folds: int) -> int:
        """On how many of the folds it may validate, where the split leaves a choice."""
        return 1

    def fit_task(self, stats: DatasetStats) -> Task:
        return fit_task(stats, self.options)

    @abstractmethod
    def design(self, stats: DatasetStats, task: Task, seconds_left: float) -> Design:
        """Its network and its feature columns for these training rows."""

    def fit_encoder(self, design: Design, stats: DatasetStats, task: Task) -> Encoder:
        return Encoder.fit(stats, design.deep, design.wide, task.n_outputs)

    @abstractmethod
    def fit_members(self, network: Network, data: TrainingData, control: RunControl) -> TrainedMembers:
        """Train, by calling `loop.train_members` as often as it takes."""
