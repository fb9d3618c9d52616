"""Making a `Model` of trained networks: adding what reports, explanations and intervals need from the training rows."""

from broadloom import tables
from broadloom.columns import DatasetStats
from broadloom.columns.copies import first_copies
from broadloom.errors import notice
from broadloom.host.threads import one_blas_thread
from broadloom.model import Model
from broadloom.prediction.predictor import Predictor
from broadloom.profile.leaks import leak_remedy, leaks
from broadloom.profile.training_profile import profile
from broadloom.tasks import HeldOut
from broadloom.training.info import TrainingInfo


def assemble_model(
    schema: tables.Schema,
    predictor: Predictor,
    info: TrainingInfo,
    stats: DatasetStats,
    held_out: HeldOut | None = None,
    threshold: float | None = None,
) -> Model:
    """The model with its profile, its leaks, which are announced, and its intervals.

    Args:
        schema: As the model holds it.
        predictor: The trained networks.
        info: How they were trained.
        stats: Of the training rows.
        held_out: The validation rows, if there were any.
        threshold: The `threshold` option.
    """
    sample, task = stats.sample, predictor.task
    with one_blas_thread():
        found = leaks(schema, sample.filter(first_copies(sample)))
    for columns, sentence in found:
        notice(f"Possible leak: {sentence}. {leak_remedy(columns)}")
    return Model(
        schema=schema,
        predictor=predictor,
        record=info,
        profile=profile(schema, predictor, sample, info.min_count),
        leaks=found,
        intervals=None if held_out is None else task.fit_intervals(held_out, predictor.encoder, stats),
        threshold=threshold,
    )
