"""The one training loop: epochs for members that advance side by side, each followed by a check."""

import math
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from broadloom.architectures import Network
from broadloom.errors import DivergedError, notice
from broadloom.host import resources
from broadloom.host.threads import one_blas_thread
from broadloom.training import rare_ids, scoring
from broadloom.training.callbacks import mean_entry
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.early_stopping import SOUND_STEPS
from broadloom.training.executor import Executor
from broadloom.training.initial_state import prepare_member
from broadloom.training.member import MemberResult, MemberSpec
from broadloom.training.running_member import RunningMember
from broadloom.training.time_limit import Clock

_SECONDS_BETWEEN_MEMORY_RETURNS = 0.5
"""Handing freed memory back to the system takes a few milliseconds."""
_LARGEST_PADDED_BATCH = 4096
"""A larger batch than this and than the table would only be padding."""


def train_members(
    network: Network,
    specs: Sequence[MemberSpec],
    batch_size: int,
    data: TrainingData,
    control: RunControl,
    deadline: float | None = None,
) -> list[MemberResult]:
    """Train members of one network to their end.

    A learner may call this several times. It must decide by the results alone, because a resumed run replays them.

    Args:
        network: What they all are.
        specs: How each one trains.
        batch_size: The rows in a step.
        data: The rows.
        control: What may end the run.
        deadline: When they must stop, by `time.time()`. By default, that of the run's time limit.

    Returns:
        A result for each spec. One that diverged before any good epoch has no `params`.
    """
    replayed = control.checkpoint.replay()
    if replayed is not None:
        return replayed
    batch_size = min(batch_size, max(_LARGEST_PADDED_BATCH, 2 ** data.rows.bit_length()))
    guard = rare_ids.MinCountGuard(data)
    prepared = [prepare_member(network, data, spec, batch_size, guard.tables) for spec in specs]
    members = [each.member for each in prepared]
    starts = [rare_ids.nonzero_start(spec, member) for spec, member in zip(specs, members, strict=True)]

    executor = Executor(
        prepared[0].program,
        members,
        batch_size,
        data.strategy.device,
        data.rows_per_check,
        should_stop=lambda: control.interruption.requested,
    )
    with closing(executor):
        for member in members:  # while the step compiles
            guard.freeze(member)
        control.progress_bar.start(executor.gpu)
        with control.interruption.deferred(), one_blas_thread():
            _Loop(specs, members, executor, data, control).run(deadline or control.time_limit.deadline)
            for spec, member, start in zip(specs, members, starts, strict=True):
                guard.finish_tables(member, start, is_start_random=not spec.start.pretrained)
            results = [member.result for member in members]
            _report_divergence(results)
            control.checkpoint.finish_round(results)
    return results


class _Loop:
    def __init__(
        self,
        specs: Sequence[MemberSpec],
        members: Sequence[RunningMember],
        executor: Executor,
        data: TrainingData,
        control: RunControl,
    ) -> None:
        self._specs = specs
        self._members = members
        self._executor = executor
        self._data = data
        self._control = control
        self._rare_id_decay = rare_ids.RareIdDecay(data)
        self._next_memory_return = time.monotonic() + _SECONDS_BETWEEN_MEMORY_RETURNS
        self._epoch, self._pages_done = control.checkpoint.restore(members)
        for index, member in enumerate(members):
            executor.place(member, index)
            member.planned_steps = self._planned_steps(member)

    def run(self, deadline: float) -> None:
        self._executor.wait_for_compilation()
        clock = Clock(time.time(), deadline)
        steps_before = self._members[0].result.steps
        while not all(member.result.done for member in self._members):
            fraction_done = self._train_epoch(clock)
            is_cut_short = any(member.is_cut_short for member in self._members)
            is_stopped = is_cut_short or self._control.interruption.requested
            if fraction_done == 1 and not is_stopped:
                self._end_epoch()
                continue

            if is_stopped:
                self._control.checkpoint.save_and_detach(self._members, self._epoch, self._pages_done)
                self._control.interruption.pass_on()
            if is_cut_short:
                steps_taken = max(self._members[0].result.steps - steps_before, 1)
                self._note_lack_of_time(seconds_per_step=(time.time() - clock.start) / steps_taken)
            for member in self._members:
                member.out_of_time = True
            self._check(round(self._epoch + fraction_done, 3))

    def _planned_steps(self, member: RunningMember) -> int:
        if member.schedule.steps:
            return member.schedule.steps
        strategy = self._data.strategy
        rows_by_page = strategy.counts.sum(axis=-1)
        if member.valid_fold is not None:
            rows_by_page = rows_by_page - strategy.counts[..., member.valid_fold]
        steps_by_page = np.ceil(rows_by_page / self._executor.batch_size).astype(np.int64)
        return max(1, math.ceil(member.schedule.epochs * strategy.steps_per_epoch(steps_by_page, len(self._members))))

    def _train_epoch(self, clock: Clock) -> float:
        """Train to the end of the epoch, if nothing ends it sooner. Returns the fraction of it that is done."""
        members, control = self._members, self._control
        fraction_done = 1.0
        epoch = self._data.strategy.run_epoch(self._executor, members, clock, self._epoch, self._pages_done)
        with closing(epoch):
            for self._pages_done, fraction_done in epoch:
                slowest = min(member.progress for member in members)
                control.progress_bar.update(self._epoch + fraction_done, max(slowest, clock.progress()))
                are_finished = all(member.is_finished for member in members)
                if control.interruption.requested or self._executor.broke_off or are_finished:
                    break
                self._return_memory()
                if fraction_done < 1:  # a finished epoch is saved after its check
                    control.checkpoint.save_if_due(members, self._epoch, self._pages_done)
        return fraction_done

    def _end_epoch(self) -> None:
        self._epoch += 1
        self._pages_done = 0
        self._check(self._epoch)
        for spec, member in zip(self._specs, self._members, strict=True):
            if self._rare_id_decay.apply(spec, member):
                self._executor.place(member, member.device_index)
        self._control.checkpoint.save_if_due(self._members, self._epoch, 0)

    def _check(self, epoch: float) -> None:
        """Score the members that are due, tell the callbacks, and let followers follow."""
        active = [
            (spec, member) for spec, member in zip(self._specs, self._members, strict=True) if not member.result.done
        ]
        leaders = [member for spec, member in active if spec.follows is None]
        due = [member for member in leaders if member.is_finished or epoch % member.schedule.check_every == 0]
        self._score(due, epoch)

        entries = [member.result.history[-1] for member in due if member.schedule.shown and not member.result.diverged]
        if entries and not self._control.scoring_only:
            entry = mean_entry(entries)
            self._control.progress_bar.on_epoch_end(entry)
            if self._control.callbacks.on_epoch_end(entry):
                self._score(
                    [each for each in leaders if each.valid_fold is not None and not each.result.history], epoch
                )
                self._stop([member for _, member in active], epoch)

        for spec, member in active:
            if spec.follows is not None:
                scoring.follow(member, self._members[spec.follows].result, self._executor, epoch)

    def _score(self, members: Sequence[RunningMember], epoch: float) -> None:
        for member in members:  # the rows are fetched here, once, and not by several threads
            self._data.training_sample(member.valid_fold)
            self._data.validation_rows(member.valid_fold)
        self._executor.for_each(lambda each: scoring.check_member(each, self._executor, self._data, epoch), members)

    def _stop(self, members: Sequence[RunningMember], epoch: float) -> None:
        """End training here. A member that nothing validates keeps the weights that it has."""
        for member in members:
            if not member.result.params and member.valid_fold is None:
                scoring.keep_weights(member, self._executor, epoch)
            member.result.done = True

    def _note_lack_of_time(self, seconds_per_step: float) -> None:
        cut_short = [member for member in self._members if member.is_cut_short]
        slowest = min(cut_short, key=lambda member: member.result.steps)
        steps, sound_steps = slowest.result.steps, min(slowest.planned_steps, SOUND_STEPS)
        if steps < sound_steps:
            self._control.time_limit.seconds_lacking = (sound_steps - steps) * seconds_per_step
            self._control.time_limit.fraction_trained = steps / sound_steps

    def _return_memory(self) -> None:
        """Pages and steps leave freed memory with each thread. In a wide table that comes to hundreds of megabytes."""
        if time.monotonic() > self._next_memory_return:
            resources.return_freed_memory()
            self._next_memory_return = time.monotonic() + _SECONDS_BETWEEN_MEMORY_RETURNS


def _report_divergence(results: Sequence[MemberResult]) -> None:
    if not any(result.params for result in results):
        raise DivergedError
    if any(result.diverged for result in results):
        notice("Training diverged and was stopped; the best weights from before are kept. Lower the learning rate.")
