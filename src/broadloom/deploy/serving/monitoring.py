"""The counts of `/metrics`: rows, and values that training never saw, of which a client gets no notice."""

import dataclasses
import threading
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from broadloom.columns import Inputs
from broadloom.prediction.predictor import Predictor
from broadloom.tables.schema import split_key

if TYPE_CHECKING:
    from broadloom.model import Model

PROMETHEUS_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LABEL_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Totals(NamedTuple):
    rows: int
    unseen_by_column: Counter[str]
    """How many unseen values each column has had, for the columns that have had some."""


class Counters:
    """What one version of a model has predicted, for any thread to add to. It holds counts, and never values."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rows = 0
        self._unseen_by_field: Counter[str] = Counter()

    def add(self, rows: int, unseen_by_field: Counter[str]) -> None:
        """Count one batch, with its `Inputs.unseen`."""
        with self._lock:
            self._rows += rows
            if any(unseen_by_field.values()):
                self._unseen_by_field.update(unseen_by_field)

    def totals(self) -> Totals:
        unseen_by_column: Counter[str] = Counter()
        with self._lock:
            for key, count in self._unseen_by_field.items():
                _, column = split_key(key)
                if count:
                    unseen_by_column[column] += count
            return Totals(self._rows, unseen_by_column)


@dataclasses.dataclass(frozen=True, eq=False)
class _CountingPredictor(Predictor):
    counters: Counters = dataclasses.field(kw_only=True)

    def __call__(self, inputs: Inputs, expected_rows: int = 0) -> np.ndarray:
        outputs = super().__call__(inputs, expected_rows)
        self.counters.add(len(outputs), inputs.unseen)
        return outputs


def with_counters(model: "Model", counters: Counters) -> "Model":
    """The same model, which adds to `counters` whichever way it is asked to predict."""
    fields = {field.name: getattr(model.predictor, field.name) for field in dataclasses.fields(Predictor)}
    return dataclasses.replace(model, predictor=_CountingPredictor(**fields, counters=counters))


def prometheus_text(counters: Counters, name: str, version: int) -> bytes:
    """The counts of the model called `name`, in Prometheus's text format."""
    totals = counters.totals()
    labels = f'model={_quote_label(name)},version="{version}"'
    lines = [
        "# HELP broadloom_rows_total Rows that were predicted.",
        "# TYPE broadloom_rows_total counter",
        f"broadloom_rows_total{{{labels}}} {totals.rows}",
        "# HELP broadloom_unseen_values_total Values that the model does not know, and treated as unknown.",
        "# TYPE broadloom_unseen_values_total counter",
    ]
    for column, count in sorted(totals.unseen_by_column.items()):
        lines.append(f"broadloom_unseen_values_total{{{labels},column={_quote_label(column)}}} {count}")
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def _quote_label(label: str) -> str:
    return f'"{label.translate(_LABEL_ESCAPES)}"'
