"""The settings of the default model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from broadloom.auto.presets import EFFORT_NAMES
from broadloom.errors import BroadloomError, check_choice, check_count, check_number
from broadloom.nn.activations import ACTIVATIONS
from broadloom.nn.layers import MAX_UNITS


@dataclass(frozen=True)
class Auto:
    """The default model: an ensemble of small networks whose features and training are chosen for each table.

    It finds useful crosses of columns, tries several presets for training on validation rows, and trains the best
    mixture of them on all rows. `model.record.choices` says what it chose.

    Args:
        effort: "fast", "normal" or "best". More effort tries longer presets on more rows, and trains more members.
        hidden: The sizes of every member's hidden layers. By default each preset has its own: two layers of 64 units,
            or three of 128.
        activation: The name of the hidden layers' activation function.
        dropout: The fraction of hidden units that every member drops in training. By default each preset has its own.

    Example:
        >>> x = np.linspace(-2, 2, 200)
        >>> model = bl.train({"x": x, "y": x**2}, "y", model=bl.Auto(effort="fast", hidden=[16]), progress=False)
        >>> model.predict({"x": [1.0]}).round().tolist()
        [1.0]
    """

    _: KW_ONLY
    effort: str = "normal"
    hidden: Sequence[int] | None = None
    activation: str = "relu"
    dropout: float | None = None
    name = "auto"

    def __post_init__(self) -> None:
        check_choice("effort", self.effort, EFFORT_NAMES)
        check_choice("activation", self.activation, ACTIVATIONS)
        if self.dropout is not None:
            check_number("dropout", self.dropout, zero=True, below=1)
        if self.hidden is not None and (not isinstance(self.hidden, Sequence) or not self.hidden):
            raise BroadloomError(f"`hidden` is {self.hidden!r}. Give a list of layer sizes, such as [64, 32].")
        for units in self.hidden or ():
            check_count("hidden", units, 1, MAX_UNITS)
