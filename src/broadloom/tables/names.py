"""Matching column names."""

import re
from collections.abc import Iterable, Sequence

from broadloom import limits
from broadloom.errors import BroadloomError, suggest
from broadloom.tables.parse import cells


def loose(name: str) -> str:
    """A name without its letter case, padding, or choice among spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", " ", cells.fold(cells.clean(name)))


class Names:
    """Finds a name among some: exactly, or else `loose`ly if that leaves one candidate.

    Example:
        >>> Names(["Unit Price", "id"]).find("unit_price")
        'Unit Price'
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)
        self._loose: dict[str, list[str]] = {}
        """The names by their loose forms. It is filled only when an exact match fails."""

    def find(self, name: str) -> str | None:
        """The known spelling of `name`, or None."""
        if name in self._exact:
            return name
        if not self._loose:
            for known in self._exact:
                self._loose.setdefault(loose(known), []).append(known)
        matches = self._loose.get(loose(str(name)), [])
        return matches[0] if len(matches) == 1 else None

    def require(self, name: str, origin: str) -> str:
        """Like `find`, but refuse an unknown name as a column that the table called `origin` lacks."""
        found = self.find(name)
        if found is None:
            advice = suggest(name, list(self._exact)) if self._exact else "It has no columns at all."
            raise BroadloomError(f"There is no column {name!r} in {origin}. {advice}")
        return found


def check_names(names: Sequence[str], origin: str) -> tuple[str, ...]:
    """Refuse a table with too many columns, or with two of one name. `origin` is what the message calls it."""
    if len(names) > limits.MAX_COLUMNS:
        raise BroadloomError(
            f"{origin} has {len(names):,} columns, and the limit is {limits.MAX_COLUMNS:,}. "
            "Check that rows and columns are not swapped, or select fewer columns."
        )
    seen: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if name in seen:
            raise BroadloomError(
                f"{origin}: columns {seen[name]} and {position} are both called {name!r}. Rename one of them."
            )
        seen[name] = position
    return tuple(names)
