"""Each figure of the report alone, as a Matplotlib figure: `bl.plots.roc(model.report(data)).savefig("roc.png")`."""

from broadloom.plots.diagram import architecture
from broadloom.plots.drivers import dependence, distribution, importance
from broadloom.plots.evaluation import (
    calibration,
    confusion,
    errors,
    precision_recall,
    predicted_actual,
    residuals,
    roc,
)
from broadloom.plots.training import history

__all__ = [
    "architecture",
    "calibration",
    "confusion",
    "dependence",
    "distribution",
    "errors",
    "history",
    "importance",
    "precision_recall",
    "predicted_actual",
    "residuals",
    "roc",
]
