"""The tables of target statistics, from one pass over the encoded rows."""

from functools import cached_property

import numpy as np

from broadloom.columns import Encoder, statistics
from broadloom.columns.groups import Group
from broadloom.columns.statistics import Combination, Statistic
from broadloom.training.layout import FOLD, RowLayout
from broadloom.training.scoring import labels_and_weights
from broadloom.training.session import Session
from broadloom.training.store import Slab


class Tables:
    """The fixed tables of members, by the fold that they validate on."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._made: dict[int | None, dict[str, np.ndarray]] = {}
        self._summed: dict[str, np.ndarray] = {}

    def without(self, fold: int | None) -> dict[str, np.ndarray]:
        """As `Job.tables`: nothing in them comes from the labels of `fold`."""
        if fold not in self._made:
            self._made[fold] = self._tables(fold)
        return self._made[fold]

    def _tables(self, fold: int | None) -> dict[str, np.ndarray]:
        found = {}
        for name, group in self._session.packer.encoder.tables.items():
            if group.role == "fixed":
                columns = [column for column, _ in group.spans.values() if isinstance(column, Statistic)]
                smoothing = np.repeat([np.float32(c.smoothing) for c in columns], [c.source.size for c in columns])
                found[name] = statistics.table(self._totals(name), columns[0].signals, smoothing, fold, _parents(group))
        return found

    @cached_property
    def for_prediction(self) -> dict[str, np.ndarray]:
        """From all rows. Members share these arrays, so a file holds them once."""
        return {name: np.ascontiguousarray(table[:, -1]) for name, table in self.without(None).items()}

    def _totals(self, name: str) -> np.ndarray:
        if name not in self._summed:
            session, packer = self._session, self._session.packer
            totals = session.supply.total(slab_sums, packer.encoder, packer.layout, name, session.split.folds)
            self._summed[name] = totals
            for column, start in packer.encoder.groups[name].spans.values():
                assert isinstance(column, Statistic)
                totals[start:][column.ignored] = 0
        return self._summed[name]


def _parents(group: Group) -> np.ndarray:
    starts, parents = {column.source: start for column, start in group.spans.values()}, np.full(group.rows, -1)
    for column, start in group.spans.values():
        if isinstance(column, Statistic) and column.relative and isinstance(source := column.source, Combination):
            parents[start + 1 : start + source.size] = starts[source.sources[0]] + source.first_ids()
    return parents


def slab_sums(slab: Slab, encoder: Encoder, layout: RowLayout, name: str, folds: int) -> np.ndarray:
    group, encoded = encoder.groups[name], layout.unpack(slab.rows)
    column = group.columns[0]
    assert isinstance(column, Statistic)
    labels, weights = labels_and_weights(slab.rows)
    ids, signals = group.shape.ids(encoded), column.signals.of(labels)
    return statistics.sums(ids, encoded[FOLD][:, 0], signals, weights, (group.rows, folds))
