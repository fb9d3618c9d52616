"""From a network that was trained in a user's own loop to an ordinary `Model`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import polars as pl

from broadloom.architectures.custom import CustomNetwork
from broadloom.architectures.custom.network import ALWAYS_ZERO
from broadloom.arrays import Params, leaves
from broadloom.columns import ColumnRef, Encoder, FrameInputs
from broadloom.columns.copies import COPY_ID, with_copy_ids
from broadloom.columns.fitted import FittedColumns
from broadloom.columns.inputs import PIECE_CELLS, bounded_slices
from broadloom.columns.privacy import DistinctRows, guarded_ids
from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.loops.dataset import Dataset
from broadloom.model import Model
from broadloom.model.assembly import assemble_model
from broadloom.nn import Sequential
from broadloom.nn.sequential import INPUT_KEY
from broadloom.nn.user_modules import UserModule
from broadloom.options import MIN_COUNT, Options
from broadloom.prediction.members import Member
from broadloom.prediction.predictor import Predictor
from broadloom.tasks import Task, task_type
from broadloom.training.info import TrainingInfo

History = Sequence[Mapping[str, float]] | Mapping[str, Sequence[float]]
"""A dictionary of figures for each epoch, or a list of epochs for each figure."""

_OPTIONS_BY_KEYWORD = {"delta": "huber_delta", "quantile": "quantile"}
"""The option that stands for each parameter of a function in `bl.losses`."""


def to_model(
    network: Any, dataset: Dataset, params: Params | None = None, *, history: History = (), loss: Any = None
) -> Model:
    """Turn a network that you trained in your own loop into an ordinary `Model`.

    The model takes over the dataset's fitted columns, so it predicts from tables. It leaves out what those learnt
    from fewer distinct rows than the dataset's `min_count`, by default 3.

    Args:
        network: A `Sequential`, or a trained Equinox module.
        dataset: The packed rows that it was trained on.
        params: The trained parameters of a `Sequential`. An Equinox module holds its own.
        history: A dictionary of figures for each epoch, such as `[{"loss": 0.7}, {"loss": 0.4}]`, or a list for
            each figure.
        loss: The loss that it was trained with, as for `train`. It matters most for "poisson", with which the
            network's result is the logarithm of the prediction.

    Returns:
        A model to save, report on and serve. It has no validation rows, and so no prediction intervals.

    Example:
        >>> dataset = bl.Dataset({"x": [0.5, 1.5, 2.5, 3.5], "y": [1.1, 2.9, 5.2, 6.8]}, "y").pack()
        >>> network = bl.nn.Sequential(bl.nn.Dense(1))
        >>> params = {"0": {"kernel": np.array([[2.0]]), "bias": np.array([0.0])}}
        >>> bl.to_model(network, dataset, params).predict({"x": [1.0, 3.0]})
        array([2., 6.])
    """
    forks.require("polars")
    layers = Sequential(network)
    task = task_for(dataset, loss)
    if dataset.is_mapped:
        raise BroadloomError(
            "A model cannot hold the function given to map, so it would see other inputs than training did. Compute "
            "those features in the table. If map only adds noise, call bl.to_model with the dataset from before it."
        )
    packing = dataset.packing_for(layers)
    params = _trained_params(layers, packing, params)
    lookup_tables = {}
    if layers.columns is not None:  # in a model, the lookup tables belong to the encoder and not to the `Input` layer
        lookup_tables = params[INPUT_KEY]
        params[INPUT_KEY] = {}

    # The dataset's columns may hold rare values, which a model must not.
    min_count = dataset.fitted_rows.min_count or MIN_COUNT
    stats = replace(dataset.fitted_rows.stats(packing.declared), min_count=min_count)
    encoder = packing.encoder.trim(stats)
    lookup_tables = _trimmed_tables(lookup_tables, packing.encoder, encoder)
    _clear_rare_ids(lookup_tables, encoder, dataset.fitted_rows.frame(stats.schema), min_count)

    order = _positions_after_trimming(packing.encoder, encoder)[packing.order]
    custom = CustomNetwork.for_task(layers, packing.width, task).with_inputs(order, len(encoder.inputs_of("deep")))
    info = _training_info(dataset.rows, history, min_count)
    predictor = Predictor(encoder, task, [Member(custom, {"deep": params}, lookup_tables)])
    return assemble_model(encoder.publishable(packing.schema, stats), predictor, info, stats)


def task_for(dataset: Dataset, loss: Any) -> Task:
    """The task of a user's own loop, whose network learns the labels as they are."""
    if not isinstance(dataset, Dataset) or dataset.target is None or not (dataset.is_packed or dataset.is_mapped):
        raise BroadloomError(
            "The second argument must be the packed training rows. Give bl.Dataset(data, target).pack(network)."
        )
    return task_type(dataset.target).fit(dataset.target, dataset.stats, loss_options(loss)).unscaled()


def loss_options(loss: Any) -> Options:
    """The options that stand for a loss. A function of `bl.losses` counts as its name, even within a `partial`."""
    if isinstance(loss, partial) and not loss.args and loss.keywords.keys() <= _OPTIONS_BY_KEYWORD.keys():
        name = Options.parse({"loss": loss.func}).loss
        if isinstance(name, str):
            parameters = {_OPTIONS_BY_KEYWORD[keyword]: value for keyword, value in loss.keywords.items()}
            return Options.parse({"loss": name, **parameters})
    return Options.parse({"loss": loss})


def check_same_shapes(given: Any, expected: Params, what: str) -> None:
    """Refuse parameters or gradients whose names or shapes are not the expected ones. `what` says which they are."""
    given_arrays = leaves(given) if isinstance(given, dict) else {}
    given_shapes = {name: np.shape(array) for name, array in given_arrays.items()}
    expected_shapes = {name: array.shape for name, array in leaves(expected).items()}
    for name in expected_shapes | given_shapes:
        if given_shapes.get(name) != expected_shapes.get(name):
            raise BroadloomError(
                f"The {what} do not fit the network and its columns: {name!r} has shape {given_shapes.get(name)} "
                f"instead of {expected_shapes.get(name)}. "
                "Use the network and the packed dataset that they were made with."
            )


def _trained_params(layers: Sequential, packing: FittedColumns, given: Params | None) -> Params:
    """A checked float32 NumPy copy of the given parameters, or of the weights that the user's modules hold."""
    if given is None and not all(isinstance(layer, UserModule) for layer in layers.layers):
        raise BroadloomError("to_model needs the trained parameters of a Sequential. Give them as `params`.")
    params = layers.init(packing)
    if given is not None:
        check_same_shapes(given, params, "parameters")
        params = given
    params = jax.tree.map(lambda array: np.array(array, np.float32), params)
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(params)):
        raise BroadloomError("Training diverged: some parameters are not finite. Lower the learning rate.")
    return params


def _trimmed_tables(lookup_tables: Params, fitted: Encoder, trimmed: Encoder) -> Params:
    """The lookup tables for the trimmed encoder. Trimming drops the last ids of a column, which are its rarest."""
    trimmed_tables = {}
    for name, lookup in trimmed.lookup_tables.items():
        by_column = fitted.lookup_tables[name].split(lookup_tables[name])
        shortened = {key: by_column[key][: column.source.size] for key, (column, _) in lookup.spans.items()}
        trimmed_tables[name] = lookup.stack(shortened)
    return trimmed_tables


def _clear_rare_ids(lookup_tables: Params, encoder: Encoder, rows: pl.DataFrame, min_count: int) -> None:
    """Zero the vectors of the ids, such as hash buckets, that fewer than `min_count` distinct training rows use."""
    if not lookup_tables or min_count <= 1:
        return
    rows = with_copy_ids(rows, [part.key for part in encoder.parts if isinstance(part, ColumnRef)])
    for name, lookup in encoder.lookup_tables.items():
        distinct = DistinctRows(lookup.rows, min_count)
        for piece in bounded_slices(rows, PIECE_CELLS, rows.width):
            ids = lookup.spec.ids(lookup.encode(FrameInputs(piece)))
            distinct.add(ids, piece[COPY_ID].to_numpy().astype(np.int32))
        lookup_tables[name][guarded_ids(lookup) & (distinct.counts < min_count)] = 0


def _positions_after_trimming(fitted: Encoder, trimmed: Encoder) -> np.ndarray:
    """For each input of the fitted encoder, its position among the trimmed one's, or else `ALWAYS_ZERO`."""
    positions = {key: position for position, key in enumerate(_input_keys(trimmed))}
    return np.array([positions.get(key, ALWAYS_ZERO) for key in _input_keys(fitted)])


def _input_keys(encoder: Encoder) -> list[tuple[int, str]]:
    """What identifies each input before and after trimming: its column's number, and its own name."""
    column_numbers = {id(column): number for number, column in enumerate(encoder.deep)}
    return [(column_numbers[id(column)], name) for column, name in encoder.inputs_of("deep")]


def _training_info(rows: int, history: History, min_count: int) -> TrainingInfo:
    entries = _history_entries(history)
    last_epoch = entries[-1]["epoch"] if entries else 0
    options = {} if min_count == MIN_COUNT else {"min_count": min_count}
    return TrainingInfo("own", rows, "no rows", history=entries, epoch=last_epoch, options=options)


def _history_entries(history: History) -> tuple[dict[str, Any], ...]:
    """A dictionary of JSON values for each epoch. Epochs are numbered from 1, unless the history numbers them."""
    try:
        if isinstance(history, Mapping):
            history = [dict(zip(history, values, strict=True)) for values in zip(*history.values(), strict=True)]
        entries = []
        for epoch, figures in enumerate(history, 1):
            plain = {name: _json_number(name, float(value)) for name, value in figures.items()}
            entries.append({"epoch": epoch, **plain})
    except (TypeError, ValueError, AttributeError) as error:
        raise BroadloomError("`history` takes a dict of numbers for each epoch, such as {'loss': 0.4}.") from error
    return tuple(entries)


def _json_number(name: str, value: float) -> float | None:
    if not math.isfinite(value):
        return None
    if name == "epoch" and value.is_integer():
        return int(value)
    return value
