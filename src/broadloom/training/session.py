"""Everything that a plan and the loop need to know about one call of `train`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from broadloom.columns import Summary
from broadloom.options import Options
from broadloom.training.checkpoints import Checkpoint
from broadloom.training.layout import WEIGHT_AT, Packer
from broadloom.training.scoring import Scorer
from broadloom.training.split import VALID_ROWS, Split
from broadloom.training.supply import Supply
from broadloom.training.watch import Watch

_SAMPLE_ROWS = 1024


@dataclass
class Session:
    options: Options
    summary: Summary
    """Of the training rows. Its sample has each row's fold in the column FOLD."""
    rows: int
    """With a target, in all folds."""
    split: Split
    refits: bool
    """The saved model should learn from the validation rows too."""
    packer: Packer
    supply: Supply
    given: np.ndarray | None
    """The encoded rows of the `valid` option."""
    deadline: float
    """When training must end, by `time.time()`."""
    checkpoint: Checkpoint
    watch: Watch
    stopped: bool = False
    """A callback asked to stop."""
    _rows: dict[tuple[int | None, bool], np.ndarray] = field(default_factory=dict)

    @property
    def should_stop(self) -> bool:
        """Whether a plan must make do with the members that it has."""
        return self.stopped or self.watch.interrupted

    @property
    def loss(self) -> Any:
        """The name of the loss, or the user's function."""
        return self.options.loss if callable(self.options.loss) else self.packer.objective.loss

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.packer.objective, self.loss)

    @cached_property
    def sample(self) -> np.ndarray:
        """Some encoded rows, for networks to size and scale their first parameters on."""
        sample = self.summary.sample
        return self.packer(sample.gather_every(-(-sample.height // _SAMPLE_ROWS)))

    @property
    def scored_rows(self) -> int:
        """About how many rows a check scores."""
        valid = min(self.rows // self.split.folds, 2 * VALID_ROWS) if self.given is None else len(self.given)
        return valid + min(self.rows, _SAMPLE_ROWS)

    def validation(self, fold: int | None) -> np.ndarray | None:
        """The encoded rows that validate on a fold: all of it, or a sample if it is very large."""
        if fold is None or fold == self.split.folds:
            return None if fold is None else self.given
        if (fold, False) not in self._rows:
            self._rows[fold, False] = self.supply.rows_of(fold, 2 * VALID_ROWS)
        return self._rows[fold, False] if self._rows[fold, False][:, WEIGHT_AT].any() else None

    def seen(self, fold: int | None) -> np.ndarray:
        """A sample of the encoded rows outside a fold, for the training metrics in the history."""
        if (fold, True) not in self._rows:
            self._rows[fold, True] = self.supply.rows_of(-1 if fold is None else fold, _SAMPLE_ROWS, others=True)
        return self._rows[fold, True]
