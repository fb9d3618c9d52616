"""One member while it trains: its state on a device, and the chunks that it takes from a page."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from broadloom.arrays import Array
from broadloom.training.batching import Batcher
from broadloom.training.member import MemberResult, Schedule
from broadloom.training.rows.cache import Page
from broadloom.training.step import Chunk, StepArguments, TrainState
from broadloom.training.time_limit import Clock

_LATEST_PROGRESS_BY_CLOCK = 0.99
"""A member that is behind the clock hurries through its schedule, but its rate never quite reaches 0."""
_STEP_NUMBERS = 2**30
"""Steps are numbered within int32. The numbers only seed dropout, so they may wrap round."""


@dataclass
class RunningMember:
    schedule: Schedule
    valid_fold: int | None
    seed: int
    """For shuffling."""
    state: TrainState
    arguments: StepArguments
    result: MemberResult = field(default_factory=MemberResult)
    planned_steps: int = 1
    out_of_time: bool = False
    device_index: int = 0
    """Among its executor's devices."""

    @property
    def is_finished(self) -> bool:
        """Whether it takes no more steps."""
        return self.result.done or self.out_of_time or self.result.steps >= self.planned_steps

    @property
    def is_cut_short(self) -> bool:
        """Whether the clock ended its schedule."""
        return self.out_of_time and not self.result.done and self.result.steps < self.planned_steps

    @property
    def progress(self) -> float:
        return 1.0 if self.is_finished else self.result.steps / self.planned_steps

    def chunks(
        self, page: Page, visit: tuple[int, ...], batcher: Batcher, clock: Clock, should_stop: Callable[[], bool]
    ) -> Iterator[Chunk]:
        """The rest of one shuffled pass over a page's training rows. Taking a chunk counts as training on it.

        Args:
            page: The rows.
            visit: Numbers that tell this pass from all others, and seed its shuffling.
            batcher: Gathers the rows.
            clock: The time that the run may take.
            should_stop: Asked before each chunk.
        """
        is_validated = self.valid_fold is not None
        order = np.flatnonzero(page.folds != self.valid_fold) if is_validated else np.arange(len(page.folds))
        np.random.default_rng([self.seed, *visit]).shuffle(order)
        batch_size, steps_per_chunk = batcher.batch_size, batcher.steps
        for start in range(self.result.page_steps * batch_size, len(order), steps_per_chunk * batch_size):
            if self.is_finished or should_stop():
                return
            rows_left = len(order) - start
            n_steps = min(steps_per_chunk, math.ceil(rows_left / batch_size), self.planned_steps - self.result.steps)
            # The last batch is filled up with real rows of weight 0, so that batch normalisation stays sound.
            chosen = order.take(np.arange(start, start + n_steps * batch_size), mode="wrap")
            rows = batcher(page, chosen, rows_left)
            time_used = clock.progress()
            self.out_of_time = time_used >= 1
            span = np.array([self.result.steps % _STEP_NUMBERS, n_steps], np.int32)
            yield Chunk(rows, self._next_rates(steps_per_chunk, time_used), span)
            self.result.steps += n_steps
            self.result.page_steps += n_steps

    def add_loss(self, loss_and_weight: Array) -> None:
        """Count the sums over a chunk's rows towards the next check."""
        loss, weight = np.asarray(loss_and_weight).tolist()
        loss_so_far, weight_so_far = self.result.loss_and_weight
        self.result.loss_and_weight = loss_so_far + loss, weight_so_far + weight

    def _next_rates(self, n_steps: int, time_used: float) -> np.ndarray:
        midpoints = (self.result.steps + 0.5 + np.arange(n_steps)) / self.planned_steps
        progress = np.clip(midpoints, min(time_used, _LATEST_PROGRESS_BY_CLOCK), 1)
        return (self.schedule.rates(progress) * self.result.early_stopping.rate_factor).astype(np.float32)
