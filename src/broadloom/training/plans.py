"""Plans: which members an architecture trains, and how. This file has the plan for a single network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any

import numpy as np

from broadloom.errors import BroadloomError, DivergedError
from broadloom.models import Architecture, Design
from broadloom.optimizers.settings import OptaxOptimizer, Optimizer
from broadloom.options import Options
from broadloom.prediction.predictor import Member
from broadloom.training import loop, memory
from broadloom.training.jobs import Course, Job, Result
from broadloom.training.session import Session

_RATES = {"adamw": 0.003, "adam": 0.003, "adagrad": 0.05, "ftrl": 0.05, "sgd": 0.05}
_WIDE_ONLY_RATES = {"adamw": 0.03, "adam": 0.03, "adagrad": 0.2, "ftrl": 0.2, "sgd": 0.1}
_WEIGHT_DECAY = 0.05
_PATIENT_STEPS, _MOST_STEPS, _UNVALIDATED_STEPS = 400, 200_000, 1000


@dataclass(frozen=True)
class Outcome:
    members: Sequence[Member]
    history: Sequence[dict[str, Any]]
    epoch: float
    """Where in the history the saved weights are from."""
    batch_size: int
    optimizers: Mapping[str, Mapping[str, Any]]
    held_out: Sequence[tuple[np.ndarray, np.ndarray]]
    """Encoded validation rows, each with `Objective.answer`s from members that never trained on them."""
    refitted: bool = False
    """The members have learnt from the validation rows too."""
    validated_folds: int = 1
    temperature: float = 1.0
    prior_weight: float = 0.0
    choices: Mapping[str, Any] = field(default_factory=dict)
    """What else was decided, as plain values for people to read."""


@singledispatch
def plan(architecture: Architecture, design: Design, session: Session) -> Outcome:
    """Train one network. If it is to learn from all rows, a twin trains beside it and follows its validation."""
    return train_alike(session, design.network, [Job(Course(), {})])


def train_alike(
    session: Session, network: Any, starts: Sequence[Job], calm: float = 1.0, weights: Sequence[float] | None = None
) -> Outcome:
    """Train members as the options say. Each of `starts` gives only where a member starts.

    `calm` multiplies the default learning rates, and `weights` are the members' in the model.
    """
    options, encoder, batch = session.options, session.row_encoder.encoder, batch_for(session)
    weights = weights or [1 / len(starts)] * len(starts)
    optimizers = optimizers_for(options, batch, bool(encoder.deep), bool(encoder.wide), calm)
    named = {part: optimizer for part, optimizer in optimizers.items() if isinstance(optimizer, Optimizer)}
    optimizers |= session.checkpoint.decide("optimizers", lambda: named)
    course = session.checkpoint.decide("course", lambda: _course(session, batch, len(named) < len(optimizers)))
    refits = session.refits and not session.provisional
    jobs = [
        replace(start, course=course, optimizers=optimizers, valid=session.split.valid_fold(), seed=number)
        for number, start in enumerate(starts)
    ]
    twins = [replace(job, valid=None, follows=number) for number, job in enumerate(jobs)] if refits else []
    results = loop.run(session, network, jobs + twins, batch)
    leaders, saved = results[: len(jobs)], results[-len(jobs) :]
    if not all(result.params for result in results):
        raise DivergedError
    members = [member_of(network, *each) for each in zip(jobs, saved, weights, strict=True)]
    held_out = []
    if (rows := session.validation(jobs[0].valid)) is not None:
        answers = [session.row_encoder.objective.answer(result.logits) for result in leaders]
        held_out = [(rows, np.average(answers, axis=0, weights=weights))]
    described = {part: optimizer.describe() for part, optimizer in optimizers.items()}
    return Outcome(members, leaders[0].history, saved[0].epoch, batch, described, held_out, refits)


def batch_for(session: Session) -> int:
    rows, options = session.distinct_rows, session.options
    most = min(256 if rows <= 10**6 else 1024, memory.largest_batch(options, session.row_encoder.objective.outputs))
    usual = int(np.clip(2 ** round(math.log2(rows / 128)), 32, most))
    return session.checkpoint.decide("batch", lambda: options.batch_size or usual)


def member_of(network: Any, job: Job, result: Result, weight: float = 1.0) -> Member:
    """A trained member. Of a fixed table it keeps the last slot, the one for rows that training never met."""
    fixed = {name: np.ascontiguousarray(table[:, -1]) for name, table in job.tables.items() if table.ndim == 3}
    return Member(network, result.params, result.tables | fixed, weight)


def _course(session: Session, batch: int, own_optimizer: bool) -> Course:
    options, steps_per_epoch = session.options, math.ceil(session.rows / batch)
    stops_early = session.split.validation != "none" and options.epochs is None
    # If the latest period is unlike the rest, validation is best too early.
    least_steps = _PATIENT_STEPS if session.split.kind == "time" else 0
    schedule = options.schedule or ("constant" if own_optimizer else "plateau" if stops_early else "cosine")
    if own_optimizer and schedule != "constant":
        raise BroadloomError("schedule does not apply to an Optax optimizer. Give that a schedule of its own.")
    if not stops_early:
        for name, refused in (("patience", options.patience), ("The plateau schedule", schedule == "plateau")):
            if refused:
                raise BroadloomError(
                    f"{name} needs early stopping, so validation rows and no `epochs`. Drop one of them."
                )
        epochs = options.epochs or max(10, math.ceil(_UNVALIDATED_STEPS / steps_per_epoch))
        return Course(epochs, schedule=schedule, forget_rare=True, least_steps=least_steps)
    patience = options.patience or max(
        1 if steps_per_epoch > 5 * _PATIENT_STEPS else 3, _PATIENT_STEPS // steps_per_epoch
    )
    most = min(1000, max(10, _MOST_STEPS // steps_per_epoch))
    return Course(most, schedule=schedule, patience=patience, forget_rare=True, least_steps=least_steps)


def optimizers_for(
    options: Options, batch: int, deep: bool, wide: bool, calm: float = 1.0
) -> dict[str, Optimizer | OptaxOptimizer]:
    """An optimizer for each part. Without a deep part, `optimizer` and `learning_rate` mean the wide part's."""
    chosen: dict[str, Any] = {}
    rates = {name: calm * rate for name, rate in (_RATES if deep else _WIDE_ONLY_RATES).items()}
    if deep:
        chosen["deep"] = _optimizer(options.optimizer or "adamw", options.learning_rate, rates, options, batch)
    if wide:
        name = options.wide_optimizer or (None if deep else options.optimizer) or "ftrl"
        rate = options.wide_learning_rate or (None if deep else options.learning_rate)
        chosen["wide"] = _optimizer(name, rate, rates, options, batch)
    names = {optimizer.name for optimizer in chosen.values()}
    for option, applies, remedy in (
        ("wide_optimizer", wide, "a model with a wide part"),
        ("wide_learning_rate", wide, "a model with a wide part"),
        ("weight_decay", "adamw" in names, "the optimizer adamw"),
        ("l1", "ftrl" in names, "the optimizer ftrl"),
        ("l2", "ftrl" in names, "the optimizer ftrl"),
    ):
        if getattr(options, option) and not applies:
            raise BroadloomError(f"{option} needs {remedy}. Choose that, or drop the option.")
    return chosen


def _optimizer(given: Any, rate: float | None, rates: Mapping[str, float], options: Options, batch: int) -> Any:
    if not isinstance(given, str | Optimizer):
        if not (hasattr(given, "init") and hasattr(given, "update")):
            raise BroadloomError(f"The optimizer is {given!r:.60}. Give a name, or an object such as optax.adam(1e-3).")
        if rate is not None:
            raise BroadloomError("A learning rate does not apply to an Optax optimizer. Give it to that optimizer.")
        return OptaxOptimizer(given)
    made = Optimizer(given) if isinstance(given, str) else given
    decay = next(value for value in (options.weight_decay, made.weight_decay, _WEIGHT_DECAY) if value is not None)
    return replace(
        made,
        learning_rate=rate or made.learning_rate or rates[made.name],
        weight_decay=decay,
        initial_accumulator=made.initial_accumulator or 1 / batch**2,
        l1=(options.l1 or made.l1) if made.name == "ftrl" else 0.0,
        l2=options.l2 or made.l2,
    )
