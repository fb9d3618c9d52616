"""What a model records about its training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from broadloom.options import MIN_COUNT
from broadloom.storage import stored


@stored("Record")
@dataclass(frozen=True)
class TrainingInfo:
    """How a model was trained, in plain values."""

    model: str
    """The name of its kind, such as "auto" or "dnn"."""
    rows: int = 0
    split: str = ""
    """Which rows validated it, in words."""
    split_kind: str = "random"
    """How rows were kept apart: "random", or by the "time" or the "group" in `split_column`."""
    split_column: str | None = None
    refitted: bool = False
    """The saved weights learnt from the validation rows too. The scores come from networks that did not."""
    history: tuple[dict[str, Any], ...] = ()
    epoch: float = 0
    """The epoch whose weights were kept."""
    batch_size: int = 0
    optimizers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    validation: Mapping[str, Any] | None = None
    """The fields of an `Evaluation`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that the user set."""
    choices: Mapping[str, Any] = field(default_factory=dict)
    """What the default model decided, for people to read."""
    signal: int | None = None
    """The signal that cut training short."""

    @property
    def min_count(self) -> int:
        return int(self.options.get("min_count", MIN_COUNT))
