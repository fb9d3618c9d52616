"""The strongest weights of a wide part, named after the rows that use them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.columns import Categorical, FrameInputs
from broadloom.columns.categorical import Hashed
from broadloom.columns.crosses import Crossed, Weighted
from broadloom.explain.sample import pieces

if TYPE_CHECKING:
    from broadloom.model import Model

_SHOWN, _LEAST_ROWS, _NAMING_ROWS = 12, 5, 200


@dataclass(frozen=True)
class Weight:
    name: str
    weight: float
    """What it adds: in the target's units, or to a logarithm (of a Poisson count, or of the odds of `label`)."""
    label: Any
    rows: int
    """How many of the report's rows it applies to."""


def strongest(model: "Model", frame: pl.DataFrame) -> list[Weight]:
    """The members' mean weights that are largest in size, among those that several of these typed rows use."""
    predictor, frames = model.predictor, pieces(frame)
    least = max(min(_LEAST_ROWS, frame.height // 100), model.record.min_count)
    found: list[tuple[np.ndarray, int, Any]] = []
    for name, group in predictor.encoder.lookup_tables.items():
        for column, start in zip(group.columns, group.starts, strict=True) if group.role == "wide" else ():
            ids, counts = _uses(column.source, frames)
            used = (counts >= least) & ((ids > 0) | (not column.source.multi))
            ids, counts = ids[used], counts[used]
            table: Any = sum(member.weight * member.lookup_tables[name][start + ids] for member in predictor.members)
            for i in np.argsort(-np.abs(table).max(axis=1), kind="stable")[:_SHOWN]:
                found.append((table[i], int(counts[i]), (column.source, ids[i])))
    if all("kernel" in member.params.get("wide", ()) for member in predictor.members):
        kernel: Any = sum(member.weight * member.params["wide"]["kernel"] for member in predictor.members)
        for (number, name), row in zip(predictor.encoder.inputs_of("wide"), kernel, strict=True):
            count, what = _number(number, name, FrameInputs(frame))
            found += [(row, count, what)] if count >= model.record.min_count else []
    task, shown = predictor.task, []
    for row, count, what in sorted(found, key=lambda each: -np.abs(each[0]).max())[:_SHOWN]:
        output = int(np.abs(row).argmax())
        weight = float(row[output]) * (
            1.0 if model.classes or task.loss.name == "poisson" else getattr(task, "spread", 1.0)
        )
        label = model.classes[output + (model.task == "binary")] if model.classes else None
        if weight:
            name = what if isinstance(what, str) else _name(what[0], what[1], frames, model.record.min_count)
            shown.append(Weight(name, weight, label, count))
    return shown


def _uses(column: Categorical, frames: Sequence[pl.DataFrame]) -> tuple[np.ndarray, np.ndarray]:
    """The ids that occur, and in how many rows."""
    each = []
    for frame in frames:
        ids = np.sort(column.ids(FrameInputs(frame)).reshape(frame.height, -1))
        each.append(np.unique(ids[np.diff(ids, prepend=-1) != 0], return_counts=True))
    ids, places = np.unique(np.concatenate([ids for ids, _ in each]), return_inverse=True)
    return ids, np.bincount(places, np.concatenate([counts for _, counts in each]))


def _number(column: Any, name: str, inputs: FrameInputs) -> tuple[int, str]:
    blank = np.isnan(column.values(inputs))
    if name != column.label:
        return int(blank.sum()), formatting.short(name)
    if column.wave or not column.factor:
        return int((~blank).sum()), formatting.short(name)
    step = 1 / column.factor
    unit = f"{formatting.figure(step / 86_400)} days" if column.ref.kind == "date" else formatting.figure(step)
    subject = f"log of {name}" if column.scale == "log" else name
    return int((~blank).sum()), f"{formatting.short(subject)}, for each {unit} more"


def _name(column: Categorical, index: int, frames: Sequence[pl.DataFrame], min_count: int) -> str:
    """What most rows with this id have. Hashing can give it to other values too, and the name then says so."""

    def spelt(frame: pl.DataFrame) -> Iterator[str]:
        inputs = FrameInputs(frame)
        places = np.argwhere(column.ids(inputs).reshape(frame.height, -1) == index)
        named = ((row, _name_at(column, int(row), int(slot), frame, inputs)) for row, slot in places[:_NAMING_ROWS])
        return (name for _, name in dict.fromkeys(named))

    names = Counter(islice(chain.from_iterable(map(spelt, frames)), _NAMING_ROWS))
    if names.most_common(1)[0][1] < min_count:
        return formatting.short(f"{column.label}: rare values", 60)
    shared = f" (shared with {formatting.count(len(names) - 1, 'other value')})" if len(names) > 1 else ""
    return names.most_common(1)[0][0] + shared


def _name_at(column: Categorical, row: int, slot: int, frame: pl.DataFrame, inputs: FrameInputs) -> str:
    if isinstance(column, Weighted):
        return _name_at(column.source, row, slot, frame, inputs)
    if isinstance(column, Crossed):
        widths = [source.ids(inputs).shape[1] if source.multi else 1 for source in column.sources]
        slots = zip(column.sources, np.unravel_index(slot, widths), strict=True)
        return " x ".join(_name_at(source, row, int(own), frame, inputs) for source, own in slots)
    index = int(np.ravel(column.ids(inputs)[row])[slot])
    if isinstance(column, Hashed) and index:
        cell = frame[column.ref.key][row]
        return formatting.short(f"{column.label}={cell[slot] if column.multi else cell}", 60)
    return formatting.short(column.describe(index), 60)
