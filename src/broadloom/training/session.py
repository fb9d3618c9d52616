"""Everything that a plan and the loop need to know about one call of `train`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from broadloom.columns import DatasetStats
from broadloom.columns.row_groups import RowGroups
from broadloom.errors import notice
from broadloom.options import Options
from broadloom.training import memory
from broadloom.training.callbacks import Watch
from broadloom.training.checkpoint import Checkpoint
from broadloom.training.encoded_rows import RowEncoder, blocks_of, observations
from broadloom.training.row_cache import Page
from broadloom.training.scoring import Scorer
from broadloom.training.split import VALID_ROWS, Split
from broadloom.training.strategy import LocalStrategy
from broadloom.training.time_limit import TimeLimit

_SAMPLE_ROWS = 1024


class OnlyCopiesError(Exception):
    """Every row of the `valid` option is a copy of a training row."""


@dataclass
class Session:
    options: Options
    stats: DatasetStats
    """Of the training rows. Its sample has each row's fold in the column FOLD."""
    rows: int
    """With a target, in all folds."""
    split: Split
    refits: bool
    """The saved model should learn from the validation rows too."""
    row_encoder: RowEncoder
    supply: LocalStrategy
    given: np.ndarray | None
    """The encoded rows of the `valid` option."""
    time_limit: TimeLimit
    checkpoint: Checkpoint
    watch: Watch
    provisional: bool = False
    """The model will only be scored, so a plan may skip whatever merely polishes it."""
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
        return self.options.loss if callable(self.options.loss) else self.row_encoder.objective.loss

    @property
    def distinct_rows(self) -> int:
        """About how many rows there are without their copies, which is what the length of training suits."""
        return max(1, round(self.rows * self.stats.distinct / self.stats.rows))

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.row_encoder.objective, self.loss, self.split.kind == "time")

    @cached_property
    def sample(self) -> np.ndarray:
        """Some encoded rows, for networks to size and scale their first parameters on."""
        sample = self.stats.distinct_sample
        return self.row_encoder(sample.gather_every(-(-sample.height // _SAMPLE_ROWS)))

    @cached_property
    def most_scored_rows(self) -> int:
        """How many validation rows are worth scoring and fit in memory, with an answer for each class."""
        return min(2 * VALID_ROWS, memory.scored_rows(self.options, self.row_encoder))

    @property
    def scored_rows(self) -> int:
        """About how many rows a check scores."""
        valid = self.rows // self.split.folds if self.given is None else len(self.given)
        return min(valid, self.most_scored_rows) + min(self.rows, _SAMPLE_ROWS, self.most_scored_rows)

    def validation(self, fold: int | None) -> np.ndarray | None:
        """The encoded rows that validate on a fold: all of it, or a sample if it is very large."""
        if fold is None:
            return None
        if (fold, False) not in self._rows:
            is_given = fold == self.split.folds
            rows = self._given_without_copies() if is_given else self.supply.rows_of(fold, self.most_scored_rows)
            self._rows[fold, False] = rows
        return self._rows[fold, False] if len(self._rows[fold, False]) else None

    def seen(self, fold: int | None) -> np.ndarray:
        """A sample of the encoded rows outside a fold, for the training metrics in the history."""
        if (fold, True) not in self._rows:
            most = min(_SAMPLE_ROWS, self.most_scored_rows)
            self._rows[fold, True] = self.supply.rows_of(-1 if fold is None else fold, most, others=True)
        return self._rows[fold, True]

    def blocks(self, rows: np.ndarray) -> RowGroups:
        return blocks_of(rows, self.split.kind == "time")

    def _given_without_copies(self) -> np.ndarray:
        assert self.given is not None
        copied = self.supply.total(_occurrences, observations(self.given)) > 0
        if copied.all():
            raise OnlyCopiesError
        if copied.any():
            notice(f"Left out {copied.sum():,} validation rows that are copies of training rows.")
        return self.given[~copied]


def _occurrences(page: Page, wanted: np.ndarray) -> np.ndarray:
    """1 for each of the wanted observations that the slab holds, else 0."""
    return np.isin(wanted, observations(page.rows), kind="sort").astype(np.int32)
