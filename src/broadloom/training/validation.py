"""A trained model's validation: the rows that the user gives for it, its scores, and what they say."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns.copies import COPY_ID
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.lookups import Encoded
from broadloom.columns.row_groups import GROUP, RowGroups
from broadloom.errors import BroadloomError, notice
from broadloom.evaluation import Evaluation, RunningEvaluation, row_errors, unseen_class_weights
from broadloom.metrics import NAMED
from broadloom.objective import Objective
from broadloom.options import Options
from broadloom.tables import WEIGHT
from broadloom.trained import Trained
from broadloom.training import memory
from broadloom.training.encoded_rows import RowEncoder, labels_and_weights
from broadloom.training.plans import Outcome
from broadloom.training.session import Session
from broadloom.training.shards import usable_rows
from broadloom.training.split import VALID_ROWS, Split

HeldOut = list[tuple[Encoded, np.ndarray, np.ndarray, np.ndarray]]
"""Validation rows: their encoding, answers from members that never trained on them, labels and weights."""

_FIRST_GIVEN_POSITION = 1 << 58
"""Beyond the position of every training row, so that rows which repeat naturally never get a training row's id."""
_NEGLIGIBLE_GAIN = 0.002
"""A model that takes less than this share off the baseline's error has learnt nothing of use."""
_NOTICEABLE_LOSS, _NOTICEABLE_SHARE = 0.1, 0.02
"""New entities fare noticeably worse if their error is greater by these shares of known ones' and the baseline's."""


@dataclass(frozen=True)
class GivenRows:
    """The usable rows of the `valid` option."""

    frame: pl.DataFrame
    unseen_class_weights: np.ndarray
    """Of its other rows, whose class training lacks."""

    def encoded(self, row_encoder: RowEncoder, options: Options) -> np.ndarray:
        rows = self.frame.gather_every(-(-self.frame.height // memory.scored_rows(options, row_encoder)))
        return np.concatenate([row_encoder(piece) for piece in row_encoder.slices(rows)])


def given_rows(options: Options, schema: tables.Schema, used: tables.Schema, split: Split) -> GivenRows | None:
    """Read the `valid` option, if it is set. `used` is the part of the training `schema` that the model reads."""
    if options.valid is None:
        return None
    table = tables.open_table(options.valid, like=used)
    keys = {*(field.key for field in used.fields), *split.copies.keys}
    is_timed = split.field is not None and table.has(split.field.name)
    keys |= {split.field.key} if split.field and is_timed else set()
    rows = table.sample(4 * VALID_ROWS, options.seed) if table.estimated_bytes > 64 << 20 else table
    frames = list(tables.read(rows, schema.only(keys), labels=True))
    if not frames or not (frame := usable_rows(pl.concat(frames))[0]).height:
        raise BroadloomError(
            f"No row of {table.origin} has a value of {options.target!r}. Give labelled rows to validate on."
        )
    frame = frame.with_columns(pl.Series(COPY_ID, split.copies.copy_ids(frame, _FIRST_GIVEN_POSITION)))
    # Without their times, the order of the rows has to stand for them.
    in_order = pl.Series(GROUP, np.arange(frame.height), pl.Float64)
    blocks = in_order if split.field and not is_timed else split.blocks(frame)
    frame = frame.with_columns(blocks, pl.lit(float(split.folds)).alias(FOLD))
    return GivenRows(frame, np.concatenate([unseen_class_weights(each) for each in frames]))


def unpacked(outcome: Outcome, row_encoder: RowEncoder) -> HeldOut:
    held_out = []
    for rows, answers in outcome.held_out:
        labels, weights = labels_and_weights(rows)
        held_out.append((row_encoder.layout.unpack(rows), answers, row_encoder.objective.unscale(labels), weights))
    return held_out


def scored(model: Trained, held_out: HeldOut, session: Session, given: GivenRows | None) -> tuple[Trained, float]:
    """The model with its validation scores, and the share of the baseline's error that it saves.

    That share is 0 if chance could explain it, and 1 if there are no rows to tell.
    """
    if not held_out:
        return model, 1.0
    objective = _with_honest_baseline(session)
    answers, labels, weights = (np.concatenate([part[i] for part in held_out]) for i in (1, 2, 3))
    tally = RunningEvaluation(objective, model.threshold)
    tally.update(answers, labels, weights)
    if given and session.given is not None:
        unit = session.row_encoder.mean_weight if WEIGHT in given.frame.columns else 1.0
        tally.count_wrong(given.unseen_class_weights / unit * len(session.given) / given.frame.height)
    evaluation = model.evaluation(tally, model.record.split, model.schema.weight is not None)
    model = replace(model, record=replace(model.record, validation=asdict(evaluation)))

    constant = row_errors(objective, np.broadcast_to(np.array(objective.baseline), answers.shape), labels)
    gains = constant - row_errors(objective, answers, labels)
    blocks = RowGroups(np.concatenate([part[0][GROUP][:, 0] for part in held_out]), session.split.kind == "time")
    gain, error = (float(np.average(each, weights=weights)) for each in (gains, constant))
    is_clear = gain > max(blocks.standard_error(gains, weights), _NEGLIGIBLE_GAIN * error)
    return model, gain / error if is_clear else 0.0


def no_gain_message(model: Trained) -> str:
    """For a model whose validation does not clearly beat the baseline."""
    evaluation, metric = model.validation, model.predictor.objective.main_metric
    assert evaluation is not None
    own, baseline = evaluation.metrics[metric], evaluation.baseline[metric]
    return (
        f"The model does not beat its baseline on validation{' by more than chance' * (own < baseline)}: its "
        f"{NAMED[metric].title} is {own:.4g}, and always answering {evaluation.baseline_name} gets {baseline:.4g}."
    )


def _with_honest_baseline(session: Session) -> Objective:
    """The objective with a constant answer that was not fitted on the validation rows either."""
    objective, stats = session.row_encoder.objective, session.stats
    others = stats.sample.filter(~np.isin(stats.sample[FOLD].to_numpy(), stats.validating))
    if not 0 < others.height < stats.sample.height:
        return objective
    rest = replace(stats, sample=others)
    return replace(objective, baseline=objective.best_constant(rest.labels, rest.weights))


def with_new_entities(model: Trained, on_new: Evaluation, column: str) -> Trained:
    """The model with its score for new values of a column, and a notice, if that is noticeably worse."""
    on_known, metric = model.validation, model.predictor.objective.main_metric
    if on_known is None:
        return model
    # Each error is taken as a share of its baseline's, since some entities are simply harder than others.
    known, new = (each.metrics[metric] / (each.baseline[metric] or 1.0) for each in (on_known, on_new))
    if new - known < max(_NOTICEABLE_LOSS * known, _NOTICEABLE_SHARE):
        return model
    validation = replace(on_known, new_entities=on_new, entity_column=column)
    notice(validation.entity_advice(metric))
    return replace(model, record=replace(model.record, validation=asdict(validation)))
