"""Counting the values that training never saw. A client gets no notice of them, so the operator must."""

import dataclasses
import threading
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom.columns import Inputs
from broadloom.prediction.predictor import Predictor

if TYPE_CHECKING:
    from broadloom.model import Model

METRICS_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
"""Prometheus's text format."""


class Counts:
    """What one version of a model has been asked. It holds no values."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rows = 0
        self._unseen: Counter[str] = Counter()

    def add(self, rows: int, unseen: Counter[str]) -> None:
        """Count one pass through the model. `unseen` is by field key."""
        with self._lock:
            self._rows += rows
            if any(unseen.values()):
                self._unseen.update(unseen)

    def totals(self) -> tuple[int, Counter[str]]:
        """The rows so far, and the unseen values by column, for the columns that have had some."""
        by_column: Counter[str] = Counter()
        with self._lock:
            for key, count in self._unseen.items():
                by_column[key.partition(":")[2]] += count
            return self._rows, +by_column


@dataclasses.dataclass(frozen=True, eq=False)
class _CountingPredictor(Predictor):
    counts: Counts = dataclasses.field(kw_only=True)

    def __call__(self, inputs: Inputs, *args: Any, **settings: Any) -> np.ndarray:
        answers = super().__call__(inputs, *args, **settings)
        self.counts.add(len(answers), inputs.unseen)
        return answers


def counting(model: "Model", counts: Counts) -> "Model":
    """The same model, which adds to `counts` whichever way it is asked to predict."""
    parts = {field.name: getattr(model.predictor, field.name) for field in dataclasses.fields(Predictor)}
    return dataclasses.replace(model, predictor=_CountingPredictor(**parts, counts=counts))


def metrics(counts: Counts, name: str, version: int) -> bytes:
    """The counts as Prometheus reads them."""
    rows, unseen = counts.totals()
    labels = f'model={_quoted(name)},version="{version}"'
    lines = [
        "# HELP broadloom_rows_total Rows that were predicted.",
        "# TYPE broadloom_rows_total counter",
        f"broadloom_rows_total{{{labels}}} {rows}",
        "# HELP broadloom_unseen_values_total Values that the model does not know, and treated as unknown.",
        "# TYPE broadloom_unseen_values_total counter",
    ]
    for column, count in sorted(unseen.items()):
        lines.append(f"broadloom_unseen_values_total{{{labels},column={_quoted(column)}}} {count}")
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def _quoted(label: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n"}
    return f'"{label.translate(str.maketrans(escapes))}"'
