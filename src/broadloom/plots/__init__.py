"""Each figure of the report alone. Every function returns a Matplotlib figure, and none touches pyplot.

Example:
    >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200) > 130}
    >>> report = bl.train(rows, "y", model="linear").report(rows)
    >>> bl.plots.roc(report).savefig("roc.png")
"""

from broadloom.plots.classification import calibration, confusion, precision_recall, roc
from broadloom.plots.diagram import architecture
from broadloom.plots.drivers import dependence, distribution, importance
from broadloom.plots.regression import errors, predicted_actual, residuals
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
