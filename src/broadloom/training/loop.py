"""The one training loop: epochs of slabs, for members that advance side by side."""

import math
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from broadloom.errors import DivergedError, notice
from broadloom.models import Network
from broadloom.parallel import one_blas_thread
from broadloom.training import rare, scoring
from broadloom.training.engine import Engine
from broadloom.training.jobs import Job, Result
from broadloom.training.session import Session
from broadloom.training.trainee import Clock, Trainee, prepare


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
    made = [
        prepare(network, session.loss, session.packer, session.sample, job, batch, session.rows, session.options.seed)
        for job in jobs
    ]
    trainees = [trainee for _, trainee in made]
    random_starts = [
        {name: table for name, table in trainee.state.tables.items() if name.startswith("deep") and not job.tables}
        for job, trainee in zip(jobs, trainees, strict=True)
    ]
    engine = Engine(made[0][0], trainees, batch, session.options.device, session.scored_rows)
    try:
        with session.watch.running(engine.gpu), one_blas_thread():
            _Run(session, engine, jobs, trainees).to_end(session.deadline if deadline is None else deadline)
            results = [trainee.result for trainee in trainees]
            for result, start in zip(results, random_starts, strict=True):
                rare.tidy(result, session.packer.encoder, start)
            _report_divergence(results)
            session.checkpoint.finish(results)
    finally:
        engine.pool.shutdown()
    return results


class _Run:
    def __init__(self, session: Session, engine: Engine, jobs: Sequence[Job], trainees: Sequence[Trainee]) -> None:
        self.session, self.engine, self.jobs, self.trainees = session, engine, jobs, trainees
        self.epoch, self.position = session.checkpoint.restore(trainees)
        self.kept: dict[str, np.ndarray] | None = None
        counts = session.supply.counts
        for lane, trainee in enumerate(trainees):
            engine.place(trainee, lane)
            rows = counts.sum(axis=-1) - (0 if trainee.valid is None else counts[..., trainee.valid])
            steps = session.supply.steps_per_epoch(-(-rows // engine.batch), len(trainees))
            trainee.planned = trainee.course.steps or max(1, math.ceil(trainee.course.epochs * steps))

    def to_end(self, deadline: float) -> None:
        session, trainees = self.session, self.trainees
        self.engine.wait()
        clock = Clock(time.time(), deadline)
        while not all(trainee.result.done for trainee in trainees):
            if self.epoch and not self.position:
                self._forget()
            share = self._epoch(clock)
            if share == 1 and not session.watch.interrupted:
                self.epoch, self.position = self.epoch + 1, 0
                self._check(self.epoch)
                session.checkpoint.save(trainees, self.epoch, 0)
            else:
                if session.watch.interrupted:
                    session.checkpoint.interrupt(trainees, self.epoch, self.position)
                    session.watch.saved()
                for trainee in trainees:
                    trainee.out_of_time = True
                self._check(round(self.epoch + share, 3))

    def _epoch(self, clock: Clock) -> float:
        """Train to the end of the epoch, if nothing ends it sooner. Returns the share of it that is done."""
        session, trainees, share = self.session, self.trainees, 1.0
        with closing(session.supply.visits(self.engine, trainees, clock, self.epoch, self.position)) as visits:
            for self.position, share in visits:
                session.watch.advance(self.epoch + share, min(t.progress for t in trainees), clock.progress())
                if session.watch.interrupted or all(trainee.exhausted for trainee in trainees):
                    break
                if share < 1:  # a finished epoch is saved after its check
                    session.checkpoint.save(trainees, self.epoch, self.position)
        return share

    def _check(self, epoch: float) -> None:
        session, pairs = self.session, [p for p in zip(self.jobs, self.trainees, strict=True) if not p[1].result.done]
        due = [t for job, t in pairs if job.follows is None and (t.exhausted or epoch % job.course.check_every == 0)]

        def check(some: list[Trainee]) -> None:
            rows = {t.valid: (session.seen(t.valid), session.validation(t.valid)) for t in some}
            self.engine.each(lambda t: scoring.check(t, self.engine, session.scorer, epoch, *rows[t.valid]), some)

        check(due)
        entries = [t.result.history[-1] for t in due if t.course.shown and not t.result.diverged]
        if entries and session.watch.epoch(entries):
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
            packer = self.session.packer
            self.kept = rare.kept_shares(self.session.supply.total(rare.count_ids, packer.encoder, packer.layout))
        if self.kept:
            for job, trainee in pairs:
                rare.forget(trainee, job, self.kept)
                self.engine.place(trainee, trainee.lane)


def _report_divergence(results: Sequence[Result]) -> None:
    if not any(result.params for result in results):
        raise DivergedError
    if any(result.diverged for result in results):
        notice("Training diverged and was stopped; the best weights from before are kept. Lower the learning rate.")
