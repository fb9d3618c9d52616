"""The default model: an ensemble of small networks whose features and training are chosen for each table."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from broadloom.auto.presets import EFFORTS
from broadloom.errors import BroadloomError, check_choice, check_count, check_number
from broadloom.nn.activations import ACTIVATIONS


@dataclass(frozen=True)
class Auto:
    """`effort` is "fast", "normal" or "best". Without `hidden` and `dropout`, validation chooses them."""

    _: KW_ONLY
    effort: str = "normal"
    hidden: Sequence[int] | None = None
    activation: str = "relu"
    dropout: float | None = None
    name = "auto"

    def __post_init__(self) -> None:
        check_choice("effort", self.effort, EFFORTS)
        check_choice("activation", self.activation, ACTIVATIONS)
        if self.dropout is not None:
            check_number("dropout", self.dropout, zero=True, below=1)
        if self.hidden is not None and (not isinstance(self.hidden, Sequence) or not self.hidden):
            raise BroadloomError(f"hidden is {self.hidden!r}. Give a list of layer sizes, such as [64, 32].")
        for units in self.hidden or ():
            check_count("hidden", units, 1, 100_000)
