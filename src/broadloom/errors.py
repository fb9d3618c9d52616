"""How Broadloom speaks up: errors for bad input, and notices for what it decided or set aside."""

import difflib
import logging
from collections.abc import Iterable

_LOG = logging.getLogger("broadloom")


class BroadloomError(ValueError):
    """Bad input. The message gives the place, the cause and the remedy."""


def notice(message: str) -> None:
    """Tell the user something on standard error, through the `broadloom` logger."""
    _LOG.warning("%s", message)


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest of `choices`, or else lists them."""
    known = list(choices)
    by_case = {choice.lower(): choice for choice in known}
    if closest := difflib.get_close_matches(str(word).lower(), by_case, n=1):
        return f"Did you mean {by_case[closest[0]]!r}?"
    more = f" and {len(known) - 12} more" if len(known) > 12 else ""
    return f"Choose from {', '.join(map(repr, known[:12]))}{more}."
