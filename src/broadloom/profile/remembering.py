"""What a model keeps from training for reports, explanations and intervals. It runs in every `train`."""

from dataclasses import replace

import polars as pl

from broadloom.columns.copies import first_copies
from broadloom.errors import notice
from broadloom.host.threads import one_blas_thread
from broadloom.profile.leaks import leaks
from broadloom.profile.training_profile import profile
from broadloom.tables import LABEL
from broadloom.tasks.conformal import HeldOut, calibrate
from broadloom.trained import Trained


def remember(model: Trained, sample: pl.DataFrame, held_out: HeldOut = ()) -> Trained:
    """The model with its `extras`, from typed training rows and from validation rows. Leaks are announced."""
    with one_blas_thread():
        found = leaks(model.schema, sample.filter(first_copies(sample)))
    for columns, sentence in found:
        notice(f"Possible leak: {sentence}. {leak_remedy(columns)}")
    extras = {
        "leaks": found,
        "profile": profile(model, sample),
        "intervals": calibrate(model, held_out, sample[LABEL].to_numpy().min()),
    }
    return replace(model, extras={**model.extras, **extras})


def leak_remedy(columns: list[str]) -> str:
    subject, them = ("it is", "it") if len(columns) == 1 else ("they are", "them")
    return f"If {subject} not known at the time of a prediction, the scores mislead: leave {them} out with `ignore`."
