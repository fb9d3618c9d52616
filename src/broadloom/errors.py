"""How Broadloom speaks up: errors for bad input, and notices for what it decided or set aside."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_LOG = logging.getLogger("broadloom")


class BroadloomError(ValueError):
    """Bad input. The message gives the place, the cause and the remedy."""


class DivergedError(BroadloomError):
    def __str__(self) -> str:
        return "Training diverged: the loss grew without bound. Lower the learning rate, or scale the number columns."


def notice(message: str) -> None:
    """Tell the user something on standard error, through the `broadloom` logger."""
    _LOG.warning("%s", message)


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    """Around imports of an extra's libraries: if one is missing, say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BroadloomError(
            f"{what} needs the extra broadloom[{extra}] ({error.name} is missing). "
            f"In Broadloom's source folder, run: pip install '.[{extra}]'"
        ) from error


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest of `choices`, or else lists them."""
    known = list(choices)
    by_case = {choice.lower(): choice for choice in known}
    if closest := difflib.get_close_matches(str(word).lower(), by_case, n=1):
        return f"Did you mean {by_case[closest[0]]!r}?"
    more = f" and {len(known) - 12} more" if len(known) > 12 else ""
    return f"Choose from {', '.join(map(repr, known[:12]))}{more}."
