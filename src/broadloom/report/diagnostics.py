"""`Diagnostics`: a section of the report that only some tasks have."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Self

from broadloom.explain.sample import RowSample

if TYPE_CHECKING:
    from broadloom.model import Model


class Diagnostics(ABC):
    """A frozen dataclass of plain values."""

    name: ClassVar[str]
    """By which `Presentation.diagnostics` asks for it. The page shows it with `templates/<name>.html`."""
    key: ClassVar[str]
    """Under which `Report.to_dict` gives it."""

    @classmethod
    @abstractmethod
    def of(cls, model: "Model", rows: RowSample, held_out: bool) -> Self:
        """Analyse labelled rows. `held_out` says that they are the rows on which the model was calibrated."""
