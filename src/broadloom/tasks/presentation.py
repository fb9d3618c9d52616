"""How reports and figures speak of a task."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from broadloom.tasks.base import Task


@dataclass(frozen=True)
class Presentation:
    task: "Task"


class RegressionPresentation(Presentation):
    pass


class BinaryPresentation(Presentation):
    pass


class MulticlassPresentation(Presentation):
    pass
