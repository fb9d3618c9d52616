"""How Broadloom speaks up: errors for bad input, and notices for what it decided or set aside.

A message names an option in backticks and as Python spells it, such as `time_limit` or `split="random"`. The command
line turns those into its flags.
"""

import difflib
import logging
import math
import numbers
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOG = logging.getLogger("broadloom")
_ALREADY_SAID: ContextVar[set[str] | None] = ContextVar("already_said", default=None)
_NO_MEMORY = (
    "RESOURCE_EXHAUSTED",  # JAX
    "Out of memory",
    "bad_alloc",  # C++
    "Cannot allocate memory",  # the system's ENOMEM
    "failed to map segment",  # no room to load a library
    "can't start new thread",  # no room for its stack
)


class BroadloomError(ValueError):
    """Bad input. The message gives the place, the cause and the remedy."""


class DivergedError(BroadloomError):
    def __str__(self) -> str:
        return "Training diverged: the loss grew without bound. Lower the learning rate, or scale the number columns."


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error says that memory ran out. Each library has its own way to."""
    if isinstance(error, BroadloomError):  # these quote the user's cells, which may hold any words
        return isinstance(error.__cause__, MemoryError)
    return isinstance(error, MemoryError) or any(words in str(error) for words in _NO_MEMORY)


def notice(message: str) -> None:
    """Tell the user of something that was decided or set aside, as a warning of the `broadloom` logger."""
    said = _ALREADY_SAID.get()
    if said is not None:
        if message in said:
            return
        said.add(message)
    _LOG.warning("%s", message)


def progress(message: str) -> None:
    """Say how far the work has come, at the level INFO of the `broadloom` logger.

    Where logging is not set up, Python prints warnings alone, so then this goes to standard error directly.
    """
    if _LOG.hasHandlers():
        _LOG.info("%s", message)
    elif _LOG.level <= logging.INFO and _LOG.isEnabledFor(logging.WARNING):
        logging.StreamHandler(sys.stderr).emit(logging.makeLogRecord({"msg": message}))


@contextmanager
def each_notice_once() -> Iterator[None]:
    """Drop the notices that this call has given before. Calls in other threads keep theirs."""
    token = _ALREADY_SAID.set(set())
    try:
        yield
    finally:
        _ALREADY_SAID.reset(token)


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


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise BroadloomError(f"Unknown {what} {value!r}. {suggest(value, choices)}")


def check_count(what: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise BroadloomError(f"{what} is {value!r}. Give a whole number {span}.")


def check_number(what: str, value: object, *, zero: bool = False, below: float = math.inf) -> None:
    """Refuse anything but a positive number under `below`, or 0 if `zero` allows it."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not (0 < float(value) < below or (zero and value == 0)):  # type: ignore[arg-type]
        span = ("of at least 0" if zero else "above 0") + (f" and below {below:g}" if below < math.inf else "")
        raise BroadloomError(f"{what} is {value!r}. Give a number {span}.")
