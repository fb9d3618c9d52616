"""`Explanation`: the Shapley values of some rows, as arrays, as a frame, as text and in a notebook."""

import html
import math
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.tables.schema import split_key

if TYPE_CHECKING:
    import pandas as pd

_SIGNIFICANT_DIGITS = 4
"""Of a row's prediction. Its other figures get the same decimals, so that they can be added by eye."""
_PREVIEW_ROWS = 5
"""How many rows a prompt or a notebook shows, as `head` does."""
_PREVIEW_REASONS = 5
"""How many contributions it shows for each."""


@dataclass(frozen=True, eq=False)
class Explanation:
    """Why some rows got their predictions: a Shapley value for each row and column. `Model.explain` makes one.

    For each row, `baseline + contributions.sum(axis=1)` equals `prediction`. A prompt or a notebook shows the largest
    contributions of the first rows, and `print` shows those of every row.

    Attributes:
        columns: The names of the table's columns that the model uses.
        contributions: (rows, columns): how far each column moves each row's prediction from the baseline.
        baseline: (rows,): the mean prediction for the background rows.
        prediction: (rows,): the predicted number, or the probability of the row's class in `classes`.
        classes: For each row, the class whose probability is explained. None if the model predicts a number.
        cells: The rows as the model read them. The first columns stand for `columns`, and are named `kind:name`.
        index: The index of the rows if they came from pandas, and otherwise None.

    Example:
        >>> area, rooms = np.arange(20.0, 220.0), np.arange(200) % 5
        >>> rows = {"area": area, "rooms": rooms, "price": 2.5 * area + 10 * rooms}
        >>> model = bl.train(rows, "price", model="linear")
        >>> why = model.explain({"area": 200, "rooms": 4}, background={"area": 100, "rooms": 2})
        >>> why.columns, why.contributions.round(-1)
        (['area', 'rooms'], array([[250.,  20.]]))
        >>> np.allclose(why.baseline + why.contributions.sum(axis=1), why.prediction)
        True
    """

    columns: list[str]
    contributions: np.ndarray
    baseline: np.ndarray
    prediction: np.ndarray
    classes: list[Any] | None
    cells: pl.DataFrame
    index: "pd.Index | None" = None

    def to_frame(self) -> "pl.DataFrame | pd.DataFrame":
        """Give the explanation as a table, with a row for each explained row.

        Returns:
            A pandas frame with the rows' index if they came from pandas, and otherwise a Polars frame. Its columns are
            `prediction` (for a classifier, `class` and `probability`), `baseline`, and each `contribution_<column>`.

        Example:
            >>> rows = {"area": np.arange(20.0, 220.0), "price": np.arange(20.0, 220.0) * 2.5}
            >>> bl.train(rows, "price", model="linear").explain({"area": [50, 100]}).to_frame().columns
            ['prediction', 'baseline', 'contribution_area']
        """
        columns: dict[str, Any]
        if self.classes is None:
            columns = {"prediction": self.prediction}
        else:
            columns = {"class": self.classes, "probability": self.prediction}
        columns["baseline"] = self.baseline
        for name, contributions in zip(self.columns, self.contributions.T, strict=True):
            columns[f"contribution_{name}"] = contributions
        if self.index is None:
            return pl.DataFrame(columns)
        import pandas as pd

        return pd.DataFrame(columns, index=self.index)

    def reasons(self, row: int, top: int = 5) -> list[tuple[str, float]]:
        """Name one row's largest contributions.

        Args:
            row: Its position, from 0.
            top: How many columns to name.

        Returns:
            Pairs of `"column = value"` and the contribution, the largest in size first. The sum of the other columns
            comes last, or if there is only one other, that column.

        Example:
            >>> rows = {"area": np.arange(20.0, 220.0), "price": np.arange(20.0, 220.0) * 2.5}
            >>> why = bl.train(rows, "price", model="linear").explain({"area": 200}, background={"area": 100})
            >>> [(reason, round(amount, -1)) for reason, amount in why.reasons(0)]
            [('area = 200', 250.0)]
        """
        amounts = self.contributions[row]
        order = np.argsort(-np.abs(amounts), kind="stable").tolist()
        n_named = top if len(order) > top + 1 else len(order)
        reasons = [(self._describe_cell(row, column), float(amounts[column])) for column in order[:n_named]]
        others = order[n_named:]
        if others:
            reasons.append((formatting.count(len(others), "other column"), float(amounts[others].sum())))
        return reasons

    def text(self, top: int = 5, first: int = 1) -> str:
        """Write out every row's largest contributions, as `print` and `broadloom explain --top` do.

        Args:
            top: How many columns to name for each row.
            first: The number to give the first row.

        Returns:
            For each row, a line with its prediction and its baseline, and a line for each of its `reasons`.

        Example:
            >>> rows = {"area": np.arange(20.0, 220.0), "price": np.arange(20.0, 220.0) * 2.5}
            >>> why = bl.train(rows, "price", model="linear").explain({"area": 200}, background={"area": 100})
            >>> print(why.text())  # doctest: +ELLIPSIS
            Row 1: prediction ..., baseline ...
                    +2...  area = 200
        """
        return "\n".join(self._row_text(row, str(first + row), top) for row in range(len(self.prediction)))

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        rows = [self._row_text(row, name, _PREVIEW_REASONS) for row, name in enumerate(self._preview_names())]
        return "\n".join([self._title(), *rows])

    def _repr_html_(self) -> str:
        headings = ["row", "prediction", "baseline", "largest contributions"]
        if self.classes is not None:
            headings = ["row", "class", "probability", "baseline", "largest contributions"]
        header = "".join(f"<th>{heading}</th>" for heading in headings)
        body = "".join(self._row_html(row, name) for row, name in enumerate(self._preview_names()))
        return f"<table><caption>{self._title()}</caption><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"

    def _title(self) -> str:
        rows = len(self.prediction)
        title = f"Explanation of {formatting.count(rows, 'row')} by {formatting.count(len(self.columns), 'column')}"
        if rows > _PREVIEW_ROWS:
            title += f". These are the first {_PREVIEW_ROWS}, and to_frame() has all."
        return title

    def _preview_names(self) -> list[str]:
        """What the first rows are called: by their index, or else by their numbers from 1."""
        count = min(len(self.prediction), _PREVIEW_ROWS)
        names = range(1, count + 1) if self.index is None else self.index[:count].tolist()
        return [formatting.short(name) for name in names]

    def _row_text(self, row: int, name: str, top: int) -> str:
        style = self._number_format(row)
        subject = "prediction" if self.classes is None else f"probability of {formatting.short(self.classes[row])}"
        lines = [f"Row {name}: {subject} {self.prediction[row]:{style}}, baseline {self.baseline[row]:{style}}"]
        lines += [f"{amount:>+z14{style}}  {reason}" for reason, amount in self.reasons(row, top)]
        return "\n".join(lines)

    def _row_html(self, row: int, name: str) -> str:
        style = self._number_format(row)
        texts = [f"{self.prediction[row]:{style}}", f"{self.baseline[row]:{style}}"]
        if self.classes is not None:
            texts.insert(0, formatting.short(self.classes[row]))
        cells = "".join(f"<td>{html.escape(text)}</td>" for text in texts)
        reasons = "<br>".join(
            f"<b>{amount:+z{style}}</b> {html.escape(reason)}" for reason, amount in self.reasons(row, _PREVIEW_REASONS)
        )
        return f'<tr><th>{html.escape(name)}</th>{cells}<td style="text-align: left">{reasons}</td></tr>'

    def _number_format(self, row: int) -> str:
        """The end of a format specification for all the figures of one row. Probabilities count as of size 1."""
        size = max(abs(self.prediction[row]), abs(self.baseline[row])) if self.classes is None else 1.0
        whole_digits = math.floor(math.log10(size or 1.0)) + 1
        return f",.{max(0, _SIGNIFICANT_DIGITS - whole_digits)}f"

    def _describe_cell(self, row: int, column: int) -> str:
        cells = self.cells.to_series(column)
        kind, _ = split_key(cells.name)
        [value] = cells.slice(row, 1).to_list()
        return f"{formatting.short(self.columns[column])} = {formatting.short(formatting.cell(value, kind))}"


def pandas_index(data: object) -> "pd.Index | None":
    """The index of the rows of a pandas frame, or of a series, which is one row. None for any other data."""
    pandas = sys.modules.get("pandas")  # whoever has its objects has imported it
    if pandas is None:
        return None
    if isinstance(data, pandas.Series):
        return data.to_frame().columns
    return data.index if isinstance(data, pandas.DataFrame) else None
