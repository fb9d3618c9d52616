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
"""The notices that were given within `each_notice_once`, or None outside it."""
_MAX_LISTED_CHOICES = 12
"""More would bury the rest of a message."""
_OUT_OF_MEMORY_PHRASES = (
    "RESOURCE_EXHAUSTED",  # JAX
    "Out of memory",
    "bad_alloc",  # C++
    "Cannot allocate memory",  # the system's ENOMEM
    "failed to map segment",  # no room to load a library
    "can't start new thread",  # no room for its stack
)


class BroadloomError(ValueError):
    """Raised for bad input: data, options or files. The message gives the place, the cause and the remedy.

    It is a `ValueError`, so code that catches those catches it too.

    Example:
        >>> try:
        ...     bl.nn.Dense(8, "rleu")
        ... except bl.BroadloomError as error:
        ...     print(error)
        Dense(8): Unknown activation 'rleu'. Did you mean 'relu'?
    """


class DivergedError(BroadloomError):
    """Training gave no usable weights. It has a class of its own, so that a caller can try a lower learning rate."""

    def __str__(self) -> str:
        return "Training diverged: the loss grew without bound. Lower the learning rate, or scale the number columns."


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error says that memory ran out. Each library has its own way to."""
    if isinstance(error, BroadloomError):  # these quote the user's cells, which may hold any words
        return isinstance(error.__cause__, MemoryError)
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES)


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
    """A sentence that offers the one of `choices` that is closest to a misspelt word, or else lists them."""
    known = list(choices)
    by_lowercase = {choice.lower(): choice for choice in known}
    closest = difflib.get_close_matches(str(word).lower(), by_lowercase, n=1)
    if closest:
        return f"Did you mean {by_lowercase[closest[0]]!r}?"
    listed = ", ".join(map(repr, known[:_MAX_LISTED_CHOICES]))
    n_unlisted = len(known) - _MAX_LISTED_CHOICES
    return f"Choose from {listed} and {n_unlisted} more." if n_unlisted > 0 else f"Choose from {listed}."


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Refuse anything but one of `choices`. `what` is the message's word for the value."""
    if not isinstance(value, str) or value not in choices:
        raise BroadloomError(f"Unknown {what} {value!r}. {suggest(value, choices)}")


def check_count(what: str, value: object, least: int = 1, most: float = math.inf) -> None:
    """Refuse anything but a whole number from `least` to `most`. `what` is the message's word for the value."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return
    allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
    raise BroadloomError(f"{what} is {value!r}. Give a whole number {allowed}.")


def check_number(what: str, value: object, *, zero: bool = False, below: float = math.inf) -> None:
    """Refuse anything but a positive number under `below`, or 0 if `zero` allows it."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number < below or (zero and number == 0):
            return
    allowed = "of at least 0" if zero else "above 0"
    if below < math.inf:
        allowed += f" and below {below:g}"
    raise BroadloomError(f"{what} is {value!r}. Give a number {allowed}.")
