"""A model's file. `broadloom.storage` has the container, and its migrations bring older files up to this form."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import broadloom.auto.network  # noqa: F401 (a file may hold any stored class, so all of them must be defined)
from broadloom import storage, tables
from broadloom.architectures import custom
from broadloom.columns import Encoder, RowInputs
from broadloom.prediction.members import Member
from broadloom.prediction.predictor import Predictor

if TYPE_CHECKING:
    from broadloom.model import Model

_KIND = "model"
_MISSING_BY_KIND: dict[str, Any] = {"number": np.nan, "date": np.nan, "category": None, "list": [], "text": []}


def write(model: "Model", path: str | os.PathLike[str]) -> None:
    predictor = model.predictor
    content = {
        "schema": model.schema.to_dict(),
        "encoder": predictor.encoder,
        "task": predictor.task,
        "members": _stored_members(predictor.members, predictor.encoder),
        "temperature": predictor.temperature,
        "prior_weight": predictor.prior_weight,
        "record": model.record,
        "profile": model.profile,
        "leaks": model.leaks,
        "intervals": model.intervals,
        "threshold": model.threshold,
        "extras": model.extras,
    }
    storage.write(path, _KIND, content)


def read(path: str | os.PathLike[str], network: Any, model_type: type["Model"]) -> "Model":
    """`network` is the user's code, as `load` takes it."""
    content = storage.read(path, _KIND)
    custom.attach(content, network, path)
    try:
        encoder = content["encoder"]
        encoder.check_size()
        members = _loaded_members(content["members"], encoder)
        model = model_type(
            schema=tables.Schema.from_dict(content["schema"]),
            predictor=Predictor(encoder, content["task"], members, content["temperature"], content["prior_weight"]),
            record=content["record"],
            profile=content["profile"],
            leaks=content["leaks"],
            intervals=content["intervals"],
            threshold=content["threshold"],
            extras=dict(content["extras"]),
        )
        _try_out(model)
    except (*storage.DAMAGE, AssertionError) as error:
        raise storage.damaged(path, _KIND, error) from error
    return model


def _stored_members(members: Sequence[Member], encoder: Encoder) -> list[dict[str, Any]]:
    """A file has a table for each column, however the code fuses them. Members that share one get the same array."""
    by_column: dict[int, dict[str, np.ndarray]] = {}
    stored = []
    for member in members:
        own_tables: dict[str, np.ndarray] = {}
        for name, fused in member.lookup_tables.items():
            if id(fused) not in by_column:
                by_column[id(fused)] = encoder.lookup_tables[name].split(fused)
            own_tables |= by_column[id(fused)]
        stored.append(
            {"network": member.network, "params": member.params, "weight": member.weight, "tables": own_tables}
        )
    return stored


def _loaded_members(stored: Sequence[dict[str, Any]], encoder: Encoder) -> list[Member]:
    """Members that shared a table still do."""
    fused: dict[tuple[int, ...], np.ndarray] = {}
    members = []
    for each in stored:
        lookup_tables = {}
        for name, lookup in encoder.lookup_tables.items():
            key = tuple(id(each["tables"][table]) for table in lookup.spans)
            if key not in fused:
                fused[key] = lookup.stack(each["tables"])
            lookup_tables[name] = fused[key]
        members.append(Member(each["network"], each["params"], lookup_tables, each["weight"]))
    return members


def _try_out(model: "Model") -> None:
    """Use every part once, on a row of missing values, so that damage shows now and not in the middle of a job."""
    task = model.predictor.task
    outputs = model.predictor(RowInputs({field.key: [_MISSING_BY_KIND[field.kind]] for field in model.schema.fields}))
    if outputs.shape[1:] != task.output_shape or not np.isfinite(outputs).all():
        raise ValueError("its weights give no usable prediction")
    task.predictions(outputs, model.threshold)
    repr((model, model.validation, model.history))
