"""What the caller says about a source when opening it."""

from dataclasses import dataclass

from broadloom.tables.schema import FileLayout, Schema


@dataclass(frozen=True)
class ReadOptions:
    """The checked arguments of `open_table`."""

    names: tuple[str, ...] | None = None
    skip_rows: int = 0
    encoding: str | None = None
    sheet: str | None = None
    like: Schema | None = None

    @property
    def training(self) -> FileLayout:
        """How the model's training table was laid out. Without a model, this is the default layout."""
        return self.like.layout if self.like else FileLayout()

    @property
    def expected_names(self) -> tuple[str, ...]:
        """The columns that the user names, or else those of the training table."""
        return self.names or self.training.names

    @property
    def needed(self) -> list[str]:
        """The columns that the model may ask for."""
        if self.like is None:
            return []
        names = list(self.like.fields_by_column)
        if self.like.target:
            names.append(self.like.target.name)
        if self.like.weight:
            names.append(self.like.weight)
        return names
