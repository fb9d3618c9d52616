"""`TrainingData`: the encoded rows of one run, with all that is known about them."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from broadloom.columns import DatasetStats, Encoder
from broadloom.columns.copies import COPY_ID
from broadloom.columns.row_groups import GROUP, RowGroups
from broadloom.errors import notice
from broadloom.tasks import HeldOut, Labels, Loss, Task
from broadloom.training.memory import most_scored_rows
from broadloom.training.rows.cache import Page
from broadloom.training.rows.encoding import ROW_ID, RowEncoder, RowLayout, observations
from broadloom.training.rows.split import ENOUGH_VALIDATION_ROWS, Split
from broadloom.training.strategy import Strategy

_SAMPLE_ROWS = 1024
"""Enough to scale a network's first weights on, and to draw a curve of the training metrics."""
_MOST_SCORED_ROWS = 2 * ENOUGH_VALIDATION_ROWS
"""The default model's members validate on different folds, which together may have more rows than one needs."""


class OnlyCopiesError(Exception):
    """Every row of the `valid` option is a copy of a training row."""


@dataclass(eq=False)
class TrainingData:
    """Its methods give and take encoded rows: int32 matrices (rows, width) in the `layout`."""

    strategy: Strategy
    """Holds the rows."""
    row_encoder: RowEncoder
    loss: Loss
    """The task's, as `Loss.for_training` gives it."""
    stats: DatasetStats
    """Of the rows that the saved model learns from. Its sample has each row's fold in the column FOLD."""
    rows: int
    """In all folds."""
    split: Split
    refits: bool
    """The saved model should learn from the validation rows too."""
    memory: int
    """The limit, in bytes."""
    given_rows: np.ndarray | None = None
    """Those of the `valid` option."""
    _validation_rows: dict[int, np.ndarray] = field(default_factory=dict)
    _training_samples: dict[int | None, np.ndarray] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.row_encoder.task

    @property
    def encoder(self) -> Encoder:
        return self.row_encoder.encoder

    @property
    def layout(self) -> RowLayout:
        return self.row_encoder.layout

    @property
    def seed(self) -> int:
        return self.strategy.seed

    @property
    def by_time(self) -> bool:
        return self.split.kind == "time"

    @property
    def distinct_rows(self) -> int:
        """About how many rows there are without their copies, which is what the length of training suits."""
        return max(1, round(self.rows * self.stats.distinct / self.stats.rows))

    @cached_property
    def sample(self) -> np.ndarray:
        """Some distinct rows. It is at hand before all rows are encoded."""
        typed = self.stats.distinct_sample
        return self.row_encoder(typed.gather_every(math.ceil(typed.height / _SAMPLE_ROWS)))

    @cached_property
    def most_scored_rows(self) -> int:
        """How many validation rows are worth scoring and fit in memory."""
        return min(_MOST_SCORED_ROWS, most_scored_rows(self.memory, self.task.n_outputs, self.layout.width))

    @property
    def rows_per_check(self) -> int:
        """About how many rows the check after an epoch scores."""
        validating = self.rows // self.split.folds if self.given_rows is None else len(self.given_rows)
        return min(validating, self.most_scored_rows) + min(self.rows, _SAMPLE_ROWS, self.most_scored_rows)

    def validation_rows(self, fold: int | None) -> np.ndarray | None:
        """The rows of a fold, or a sample if it is very large. None if there are none."""
        if fold is None:
            return None
        if fold not in self._validation_rows:
            if fold == self.split.given_fold:
                self._validation_rows[fold] = self._given_rows_without_copies()
            else:
                self._validation_rows[fold] = self.strategy.sample_fold(fold, self.most_scored_rows)
        rows = self._validation_rows[fold]
        return rows if len(rows) else None

    def training_sample(self, valid_fold: int | None) -> np.ndarray:
        """A sample of the rows outside a fold."""
        if valid_fold not in self._training_samples:
            most = min(_SAMPLE_ROWS, self.most_scored_rows)
            self._training_samples[valid_fold] = self.strategy.sample_outside(valid_fold, most)
        return self._training_samples[valid_fold]

    def groups(self, rows: np.ndarray) -> RowGroups:
        return RowGroups(self.layout.unpack(rows)[GROUP][:, 0], self.by_time)

    def mean_loss(self, logits: np.ndarray, labels: Labels) -> float:
        """The weighted mean loss of logits (rows, outputs), for the labels that `layout.labels` gives."""
        with np.errstate(all="ignore"):  # the caller looks for divergence
            total = self.loss.total(logits.astype(np.float64), labels, self.task.loss_arguments)
            return float(total) / max(float(labels.weights.sum()), 1e-30)

    def held_out(self, rows: np.ndarray, outputs: np.ndarray) -> HeldOut:
        """Validation rows together with outputs from members that never trained on them."""
        arrays, labels = self.layout.unpack(rows), self.layout.labels(rows)
        return HeldOut(
            features=arrays,
            outputs=outputs,
            labels=self.task.decode_labels(labels.squeezed),
            weights=labels.weights,
            row_ids=arrays[ROW_ID][:, 0],
            copy_ids=arrays[COPY_ID][:, 0],
            groups=self.groups(rows),
        )

    def _given_rows_without_copies(self) -> np.ndarray:
        assert self.given_rows is not None
        is_copy = self.strategy.sum_over_pages(_occurrences, observations(self.given_rows)) > 0
        if is_copy.all():
            raise OnlyCopiesError
        if is_copy.any():
            notice(f"Left out {is_copy.sum():,} validation rows that are copies of training rows.")
        return self.given_rows[~is_copy]


def _occurrences(page: Page, wanted: np.ndarray) -> np.ndarray:
    """1 for each of the wanted observations that the page holds, else 0."""
    return np.isin(wanted, observations(page.rows), kind="sort").astype(np.int32)
