"""The largest weights of a model's wide (linear) part, each named after the values of the rows that use it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.columns import Categorical, FrameInputs
from broadloom.columns.calendar import DAY
from broadloom.columns.categorical import Hashed
from broadloom.columns.crosses import Crossed, Weighted
from broadloom.columns.numbers import Numeric
from broadloom.explain.sample import pieces

if TYPE_CHECKING:
    from broadloom.model import Model

_MAX_WEIGHTS = 12
"""As many as a report's table shows."""
_MIN_ROWS = 5
"""The weight of a category in fewer rows explains little of the sample."""
_SAMPLE_ROWS_PER_MIN_ROW = 100
"""A small sample asks for fewer: one row in so many."""
_NAMING_ROWS = 200
"""How many rows vote on the name of an id. Each is looked at in Python."""
_NAME_LENGTH = 60
"""Room for a column's name and a value."""


@dataclass(frozen=True)
class Weight:
    """One weight, averaged over the members."""

    name: str
    weight: float
    """What it adds: in the target's units, or to a logarithm (of a count, or of the odds of `label`)."""
    label: Any
    """The class that it speaks for, or None."""
    rows: int
    """How many of the report's rows it applies to."""


class _Candidate(NamedTuple):
    """The weights of one category or number."""

    weights: np.ndarray
    """One for each logit."""
    rows: int
    name: Callable[[], str]
    """Naming a category is slow, so it waits until the candidate is chosen."""


def strongest(model: "Model", frame: pl.DataFrame) -> list[Weight]:
    """The weights that are largest in size, among those that several of these distinct typed rows use."""
    candidates = [*_category_candidates(model, frame), *_number_candidates(model, frame)]
    candidates.sort(key=lambda candidate: -np.abs(candidate.weights).max())
    found = []
    for candidate in candidates[:_MAX_WEIGHTS]:
        logit = int(np.abs(candidate.weights).argmax())
        effect = model.predictor.task.effect_of_weight(float(candidate.weights[logit]), logit)
        if effect.amount:
            found.append(Weight(candidate.name(), effect.amount, effect.label, candidate.rows))
    return found


def _category_candidates(model: "Model", frame: pl.DataFrame) -> Iterator[_Candidate]:
    """The largest rows of each wide column's lookup table."""
    members = model.predictor.members
    min_count = model.record.min_count
    min_rows = max(min(_MIN_ROWS, frame.height // _SAMPLE_ROWS_PER_MIN_ROW), min_count)
    frames = pieces(frame)
    for lookup_name, lookup in model.predictor.encoder.lookup_tables.items():
        if lookup.role != "wide":
            continue
        for column, start in zip(lookup.columns, lookup.starts, strict=True):
            ids, counts = _rows_by_id(column.source, frames)
            is_used = counts >= min_rows
            if column.source.multi:  # id 0 only pads the lists
                is_used &= ids > 0
            ids, counts = ids[is_used], counts[is_used]
            weights = _mean(model, [member.lookup_tables[lookup_name][start + ids] for member in members])
            for position in np.argsort(-np.abs(weights).max(axis=1), kind="stable")[:_MAX_WEIGHTS]:
                name = partial(_name_of_id, column.source, ids[position], frames, min_count)
                yield _Candidate(weights[position], int(counts[position]), name)


def _number_candidates(model: "Model", frame: pl.DataFrame) -> Iterator[_Candidate]:
    """The weights of each wide number, and of each indicator that one is missing."""
    members = model.predictor.members
    if not all("kernel" in member.params.get("wide", ()) for member in members):
        return
    kernel = _mean(model, [member.params["wide"]["kernel"] for member in members])
    for (column, input_name), weights in zip(model.predictor.encoder.inputs_of("wide"), kernel, strict=True):
        assert isinstance(column, Numeric)
        is_missing = np.isnan(column.values(FrameInputs(frame)))
        if input_name == column.label:
            candidate = _Candidate(weights, int((~is_missing).sum()), partial(_name_of_number, column))
        else:
            candidate = _Candidate(weights, int(is_missing.sum()), partial(formatting.short, input_name))
        if candidate.rows >= model.record.min_count:
            yield candidate


def _mean(model: "Model", arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The weighted mean of one array from each member."""
    return np.asarray(sum(member.weight * array for member, array in zip(model.predictor.members, arrays, strict=True)))


def _rows_by_id(column: Categorical, frames: Sequence[pl.DataFrame]) -> tuple[np.ndarray, np.ndarray]:
    """The ids that occur, and in how many rows."""
    ids_by_frame, counts_by_frame = [], []
    for frame in frames:
        ids = np.sort(column.ids(FrameInputs(frame)).reshape(frame.height, -1))
        is_first_in_row = np.diff(ids, prepend=-1) != 0
        distinct_ids, counts = np.unique(ids[is_first_in_row], return_counts=True)
        ids_by_frame.append(distinct_ids)
        counts_by_frame.append(counts)
    distinct_ids, positions = np.unique(np.concatenate(ids_by_frame), return_inverse=True)
    return distinct_ids, np.bincount(positions, np.concatenate(counts_by_frame))


def _name_of_number(column: Numeric) -> str:
    """The weight is for a step of 1 in the scaled number, so the name gives that step in the column's units."""
    if column.wave or not column.factor:
        return formatting.short(column.label)
    step = 1 / column.factor
    is_date = column.ref.kind == "date"
    unit = f"{formatting.figure(step / DAY)} days" if is_date else formatting.figure(step)
    subject = f"log of {column.label}" if column.scale == "log" else column.label
    return f"{formatting.short(subject)}, for each {unit} more"


def _name_of_id(column: Categorical, category_id: int, frames: Sequence[pl.DataFrame], min_count: int) -> str:
    """The value that most rows with this id have. Hashing can give the id to others too, and the name then says so."""
    names = chain.from_iterable(_names_in_rows(column, category_id, frame) for frame in frames)
    votes = Counter(islice(names, _NAMING_ROWS))
    [(commonest, rows)] = votes.most_common(1)
    if rows < min_count:
        return formatting.short(f"{column.label}: rare values", _NAME_LENGTH)
    if len(votes) == 1:
        return commonest
    return f"{commonest} (shared with {formatting.count(len(votes) - 1, 'other value')})"


def _names_in_rows(column: Categorical, category_id: int, frame: pl.DataFrame) -> list[str]:
    """The names of the first values that have this id. A value that a row's list repeats counts once."""
    inputs = FrameInputs(frame)
    places = np.argwhere(column.ids(inputs).reshape(frame.height, -1) == category_id)[:_NAMING_ROWS]
    rows_and_names = [(row, _name_at(column, row, slot, frame, inputs)) for row, slot in places.tolist()]
    return [name for _, name in dict.fromkeys(rows_and_names)]


def _name_at(column: Categorical, row: int, slot: int, frame: pl.DataFrame, inputs: FrameInputs) -> str:
    """The name of the value behind one of a row's ids. `slot` is 0 unless the row has a list of them."""
    if isinstance(column, Weighted):
        return _name_at(column.source, row, slot, frame, inputs)
    if isinstance(column, Crossed):
        widths = [source.ids(inputs).shape[1] if source.multi else 1 for source in column.sources]
        slots = zip(column.sources, np.unravel_index(slot, widths), strict=True)
        return " x ".join(_name_at(source, row, int(own_slot), frame, inputs) for source, own_slot in slots)
    category_id = int(np.ravel(column.ids(inputs)[row])[slot])
    if isinstance(column, Hashed) and category_id:  # a hash cannot be read backwards, so the row has to tell
        cell = frame[column.ref.key][row]
        return formatting.short(f"{column.label}={cell[slot] if column.multi else cell}", _NAME_LENGTH)
    return formatting.short(column.describe(category_id), _NAME_LENGTH)
