"""What the caller says about a source when opening it."""

from dataclasses import dataclass

from broadloom.tables.schema import Layout, Schema


@dataclass(frozen=True)
class ReadOptions:
    """The checked arguments of `open_table`."""

    names: tuple[str, ...] | None = None
    skip_rows: int = 0
    encoding: str | None = None
    sheet: str | None = None
    like: Schema | None = None

    @property
    def training(self) -> Layout:
        """How the training table was laid out; nothing special if this is one."""
        return self.like.layout if self.like else Layout()

    @property
    def needed(self) -> list[str]:
        """The columns that the model may ask for."""
        if self.like is None:
            return []
        others = (self.like.target and self.like.target.name, self.like.weight)
        return [*self.like.readings, *(name for name in others if name)]
