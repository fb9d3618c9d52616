"""The one training loop: epochs of slabs, for members that advance side by side."""

import math
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from broadloom.columns.privacy import DistinctRows, guarded_ids
from broadloom.errors import DivergedError, notice
from broadloom.host import resources
from broadloom.host.threads import one_blas_thread
from broadloom.models import Network
from broadloom.training import rare_ids, scoring
from broadloom.training.engine import Engine
from broadloom.training.jobs import Job, Result
from broadloom.training.session import Session
from broadloom.training.trainee import Clock, Trainee, prepare

_RETURN_SECONDS = 0.5
"""Handing memory back takes a few milliseconds."""
_SOUND_STEPS = 400
"""After this many steps, a network for a small table is near its best."""


def run(
    session: Session, network: Network, jobs: Sequence[Job], batch: int, deadline: float | None = None
) -> list[Result]:
    """Train members to their end, or until `deadline` (by `time.time()`; by default, the session's).

    A plan may call this several times. It must decide by results alone, because a resumed run replays them.
    A member that diverged before any good epoch has no `params`.
    """
    if (replayed := session.checkpoint.replay()) is not None:
        return replayed
    batch = min(batch, max(4096, 1 << session.rows.bit_length()))  # more would only be padding
    row_encoder, seed = session.row_encoder, session.options.seed
    guarded = rare_ids.guarded_groups(row_encoder.encoder, session.stats.min_count)
    made = [
        prepare(network, session.loss, row_encoder, session.sample, j, batch, session.rows, seed, guarded) for j in jobs
    ]
    trainees = [trainee for _, trainee in made]
    starts = [
        {name: table for name, table in trainee.state.tables.items() if name.startswith("deep") or name in job.tables}
        for job, trainee in zip(jobs, trainees, strict=True)
    ]
    engine = Engine(made[0][0], trainees, batch, session.options.device, session.scored_rows)
    engine.stopping = lambda: session.watch.interrupted
    try:
        frozen = {fold: _too_rare(session, guarded, fold) for fold in {job.valid for job in jobs}}
        for trainee in trainees:
            trainee.freeze(frozen[trainee.valid])
        with session.watch.running(engine.gpu), one_blas_thread():
            _Run(session, engine, jobs, trainees).to_end(session.time_limit.deadline if deadline is None else deadline)
            results = [trainee.result for trainee in trainees]
            for job, result, start in zip(jobs, results, starts, strict=True):
                rare_ids.tidy(result, row_encoder.encoder, start, frozen[job.valid], fresh=job.trains_unknown)
            _report_divergence(results)
            session.checkpoint.finish(results)
    finally:
        engine.pool.shutdown()
    return results


def _too_rare(session: Session, groups: Sequence[str], fold: int | None) -> dict[str, np.ndarray]:
    """For each of these groups, marks the table rows that too few distinct rows outside the fold use."""
    encoder, min_count, found = session.row_encoder.encoder, session.stats.min_count, {}
    for name in groups:
        counters = session.supply.each_store(
            rare_ids.distinct_rows, encoder, session.row_encoder.layout, name, fold, min_count
        )
        found[name] = guarded_ids(encoder.lookups[name]) & (DistinctRows.merged(counters).counts < min_count)
    return found


class _Run:
    def __init__(self, session: Session, engine: Engine, jobs: Sequence[Job], trainees: Sequence[Trainee]) -> None:
        self.session, self.engine, self.jobs, self.trainees = session, engine, jobs, trainees
        self.epoch, self.position = session.checkpoint.restore(trainees)
        self.kept: dict[str, np.ndarray] | None = None
        self.next_return = time.monotonic() + _RETURN_SECONDS
        counts = session.supply.counts
        for lane, trainee in enumerate(trainees):
            engine.place(trainee, lane)
            rows = counts.sum(axis=-1) - (0 if trainee.valid is None else counts[..., trainee.valid])
            steps = session.supply.steps_per_epoch(-(-rows // engine.batch), len(trainees))
            trainee.planned = trainee.course.steps or max(1, math.ceil(trainee.course.epochs * steps))

    def to_end(self, deadline: float) -> None:
        session, trainees = self.session, self.trainees
        self.engine.wait()
        clock, steps_before = Clock(time.time(), deadline), trainees[0].result.steps
        while not all(trainee.result.done for trainee in trainees):
            share = self._epoch(clock)
            cut_short = any(trainee.cut_short for trainee in trainees)
            if share == 1 and not session.watch.interrupted and not cut_short:
                self.epoch, self.position = self.epoch + 1, 0
                self._check(self.epoch)
                self._forget()
                session.checkpoint.save(trainees, self.epoch, 0)
                continue
            if session.watch.interrupted or cut_short:
                session.checkpoint.interrupt(trainees, self.epoch, self.position)
                session.watch.saved()
            if cut_short:
                self._note_lack_of_time((time.time() - clock.start) / max(trainees[0].result.steps - steps_before, 1))
            for trainee in trainees:
                trainee.out_of_time = True
            self._check(round(self.epoch + share, 3))

    def _note_lack_of_time(self, seconds_per_step: float) -> None:
        slowest = min((t for t in self.trainees if t.cut_short), key=lambda trainee: trainee.result.steps)
        steps, sound = slowest.result.steps, min(slowest.planned, _SOUND_STEPS)
        if steps < sound:
            self.session.time_limit.lacking = (sound - steps) * seconds_per_step
            self.session.time_limit.cut = steps / sound

    def _epoch(self, clock: Clock) -> float:
        """Train to the end of the epoch, if nothing ends it sooner. Returns the share of it that is done."""
        session, trainees, share = self.session, self.trainees, 1.0
        with closing(session.supply.visits(self.engine, trainees, clock, self.epoch, self.position)) as visits:
            for self.position, share in visits:
                session.watch.advance(self.epoch + share, min(t.progress for t in trainees), clock.progress())
                if session.watch.interrupted or self.engine.broke_off or all(trainee.exhausted for trainee in trainees):
                    break
                self._return_memory()
                if share < 1:  # a finished epoch is saved after its check
                    session.checkpoint.save(trainees, self.epoch, self.position)
        return share

    def _return_memory(self) -> None:
        """Slabs and steps leave freed blocks with each thread. In a wide table those come to hundreds of megabytes."""
        if time.monotonic() > self.next_return:
            resources.return_freed_memory()
            self.next_return = time.monotonic() + _RETURN_SECONDS

    def _check(self, epoch: float) -> None:
        session, pairs = self.session, [p for p in zip(self.jobs, self.trainees, strict=True) if not p[1].result.done]
        due = [t for job, t in pairs if job.follows is None and (t.exhausted or epoch % job.course.check_every == 0)]

        def check(some: list[Trainee]) -> None:
            rows = {t.valid: (session.seen(t.valid), session.validation(t.valid)) for t in some}
            self.engine.each(lambda t: scoring.check(t, self.engine, session.scorer, epoch, *rows[t.valid]), some)

        check(due)
        entries = [t.result.history[-1] for t in due if t.course.shown and not t.result.diverged]
        if entries and not session.provisional and session.watch.epoch(entries):
            check([t for job, t in pairs if job.follows is None and t.valid is not None and not t.result.history])
            for _, trainee in pairs:
                if not trainee.result.params and trainee.valid is None:
                    scoring.keep(trainee, self.engine, epoch)
                trainee.result.done = True
            session.stopped = True
        for job, trainee in pairs:
            if job.follows is not None:
                scoring.follow(trainee, self.trainees[job.follows].result, self.engine, epoch)

    def _forget(self) -> None:
        pairs = [
            (job, trainee)
            for job, trainee in zip(self.jobs, self.trainees, strict=True)
            if job.course.forget_rare and trainee.state.tables and not trainee.exhausted
            if trainee.result.worsened or job.course.keeps_last or (job.valid is None and job.follows is None)
        ]
        if pairs and self.kept is None:
            row_encoder = self.session.row_encoder
            self.kept = rare_ids.kept_shares(
                self.session.supply.total(rare_ids.count_ids, row_encoder.encoder, row_encoder.layout)
            )
        if self.kept:
            for job, trainee in pairs:
                rare_ids.forget(trainee, job, self.kept)
                self.engine.place(trainee, trainee.lane)


def _report_divergence(results: Sequence[Result]) -> None:
    if not any(result.params for result in results):
        raise DivergedError
    if any(result.diverged for result in results):
        notice("Training diverged and was stopped; the best weights from before are kept. Lower the learning rate.")
