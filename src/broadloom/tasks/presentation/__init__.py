"""How reports and figures speak of a task: its words, its formats for values, and which diagnostics it has.

`report` and `plots` never ask which task they have. They ask `task.presentation`.
"""

from broadloom.tasks.presentation.base import Presentation
from broadloom.tasks.presentation.classification import BinaryPresentation, MulticlassPresentation
from broadloom.tasks.presentation.regression import RegressionPresentation

__all__ = ["BinaryPresentation", "MulticlassPresentation", "Presentation", "RegressionPresentation"]
