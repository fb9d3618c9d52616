"""From a network that was trained in a user's own loop to an ordinary `Model`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import polars as pl

from broadloom.architectures.custom import CustomNetwork
from broadloom.arrays import Params, leaves
from broadloom.columns import ColumnRef, Encoder, FrameInputs
from broadloom.columns.copies import COPY_ID, with_copy_ids
from broadloom.columns.inputs import PIECE_CELLS, bounded_slices
from broadloom.columns.privacy import DistinctRows, guarded_ids
from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.loops.dataset import Dataset
from broadloom.model import Model
from broadloom.model.assembly import assemble_model
from broadloom.nn import Sequential
from broadloom.nn.user_modules import UserModule
from broadloom.options import MIN_COUNT, Options
from broadloom.prediction.members import Member
from broadloom.prediction.predictor import Predictor
from broadloom.tasks import Task, task_type
from broadloom.training.info import TrainingInfo

_OPTIONS_BY_KEYWORD = {"delta": "huber_delta", "quantile": "quantile"}
"""For the parameters of `bl.losses`."""


def to_model(
    network: Any, dataset: Dataset, params: Params | None = None, *, history: Any = (), loss: Any = None
) -> Model:
    """An ordinary `Model` of a network that was trained on `dataset`, whose columns it takes over.

    A `Sequential` needs its trained `params`; an Equinox module holds its own. `history` has a dict of figures for
    each epoch. `loss` matters if it was "poisson", for the network's output is then the logarithm of its prediction.
    What the columns learnt from fewer distinct rows than the dataset's `min_count`, by default 3, is left out.
    """
    forks.require("polars")
    layers = Sequential(network)
    task = task_for(dataset, loss)
    if dataset.is_mapped:
        raise BroadloomError(
            "A model cannot hold the function given to map, so it would see other inputs than training did. Compute "
            "those features in the table. If map only adds noise, call bl.to_model with the dataset from before it."
        )
    if params is None and not all(isinstance(layer, UserModule) for layer in layers.layers):
        raise BroadloomError("to_model needs the trained parameters of a Sequential. Give them as `params`.")
    start = layers.init(packing := dataset.packing_for(layers))
    check_alike(start if params is None else params, start, "parameters")
    trained = jax.tree.map(lambda value: np.array(value, np.float32), start if params is None else params)
    if not all(np.isfinite(value).all() for value in jax.tree.leaves(trained)):
        raise BroadloomError("Training diverged: some parameters are not finite. Lower the learning rate.")
    tables, deep = (trained["0"], trained | {"0": {}}) if layers.columns is not None else ({}, trained)
    min_count = dataset.fitted_rows.min_count or MIN_COUNT
    stats = replace(dataset.fitted_rows.stats(packing.declared), min_count=min_count)
    encoder = packing.encoder.trim(stats)
    tables = _safe_tables(tables, packing.encoder, encoder, dataset.fitted_rows.frame(stats.schema), min_count)
    order = _remaining_inputs(packing.encoder, encoder)[packing.order]
    made = CustomNetwork.around(layers, packing.width, task).fed(order, len(encoder.inputs_of("deep")))
    entries = _entries(history)
    epoch = entries[-1]["epoch"] if entries else 0
    options = {} if min_count == MIN_COUNT else {"min_count": min_count}
    record = TrainingInfo("own", dataset.rows, "no rows", history=entries, epoch=epoch, options=options)
    schema = encoder.publishable(packing.schema, stats)
    predictor = Predictor(encoder, task, [Member(made, {"deep": deep}, tables)])
    return assemble_model(schema, predictor, record, stats)


def _safe_tables(tables: Params, fitted: Encoder, trimmed: Encoder, frame: pl.DataFrame, min_count: int) -> Params:
    """The tables for the trimmed encoder, with zeros in the rows that too few distinct rows of `frame` use."""
    frame = (
        with_copy_ids(frame, [part.key for part in trimmed.parts if isinstance(part, ColumnRef)]) if tables else frame
    )
    safe = {}
    for name, group in trimmed.lookup_tables.items():
        by_column = fitted.lookup_tables[name].split(tables[name])
        safe[name] = group.stack(
            {key: by_column[key][: column.source.size] for key, (column, _) in group.spans.items()}
        )
        distinct = DistinctRows(group.rows, min_count)
        for piece in bounded_slices(frame, PIECE_CELLS, frame.width):
            distinct.add(group.spec.ids(group.encode(FrameInputs(piece))), piece[COPY_ID].to_numpy().astype(np.int32))
        safe[name][guarded_ids(group) & (distinct.counts < min_count) & (min_count > 1)] = 0
    return safe


def _remaining_inputs(fitted: Encoder, trimmed: Encoder) -> np.ndarray:
    """For each input of the fitted encoder, its position among the trimmed one's, or -1."""

    def inputs(encoder: Encoder) -> list[tuple[int, str]]:
        places = {id(column): place for place, column in enumerate(encoder.deep)}
        return [(places[id(column)], name) for column, name in encoder.inputs_of("deep")]

    positions = {key: position for position, key in enumerate(inputs(trimmed))}
    return np.array([positions.get(key, -1) for key in inputs(fitted)])


def loss_options(loss: Any) -> Options:
    """The options that stand for a loss. A function of `bl.losses` counts as its name, also with its parameter bound."""
    if isinstance(loss, partial) and not loss.args and loss.keywords.keys() <= _OPTIONS_BY_KEYWORD.keys():
        name = Options.parse({"loss": loss.func}).loss
        if isinstance(name, str):
            return Options.parse(
                {"loss": name} | {_OPTIONS_BY_KEYWORD[key]: value for key, value in loss.keywords.items()}
            )
    return Options.parse({"loss": loss})


def task_for(dataset: Dataset, loss: Any) -> Task:
    """The task of a user's own loop, whose network learns the labels as they are."""
    if not isinstance(dataset, Dataset) or dataset.target is None or not (dataset.is_packed or dataset.is_mapped):
        raise BroadloomError(
            "The second argument must be the packed training rows. Give bl.Dataset(data, target).pack(network)."
        )
    return task_type(dataset.target).fit(dataset.target, dataset.stats, loss_options(loss)).unscaled()


def check_alike(given: Any, expected: Params, what: str) -> None:
    found = {name: np.shape(value) for name, value in leaves(given).items()} if isinstance(given, dict) else {}
    wanted = {name: value.shape for name, value in leaves(expected).items()}
    for name in wanted | found:
        if found.get(name) != wanted.get(name):
            raise BroadloomError(
                f"The {what} do not fit the network and its columns: {name!r} has shape {found.get(name)} instead of "
                f"{wanted.get(name)}. Use the network and the packed dataset that they were made with."
            )


def _entries(history: Any) -> tuple[dict[str, Any], ...]:
    """Plain entries from a dict for each epoch, or from a list for each figure."""
    try:
        if isinstance(history, Mapping):
            history = [dict(zip(history, values, strict=True)) for values in zip(*history.values(), strict=True)]
        return tuple(
            {"epoch": number} | {name: _plain(name, float(value)) for name, value in entry.items()}
            for number, entry in enumerate(history, 1)
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise BroadloomError("history takes a dict of numbers for each epoch, such as {'loss': 0.4}.") from error


def _plain(name: str, value: float) -> float | None:
    return None if not math.isfinite(value) else int(value) if name == "epoch" and value.is_integer() else value
