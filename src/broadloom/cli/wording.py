"""The library's messages in the command line's terms.

A message names an option in backticks, as Python spells it. Here `min_count=1` becomes --min-count 1.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from broadloom.options import FIELDS

_OPTION = re.compile(r"`(?P<name>[a-z][a-z_0-9]*)(?:=(?P<value>[^`]+))?`")


def with_flags(message: str) -> str:
    """The message with a flag for each option that it names.

    Example:
        >>> with_flags('Give `time_limit` or `split="random"`.')
        'Give --time-limit or --split random.'
    """
    return _OPTION.sub(_as_flag, message)


def _as_flag(match: re.Match[str]) -> str:
    name, value = match["name"], match["value"]
    if name not in FIELDS or FIELDS[name].metadata["group"] is None:
        return match[0]
    flag = "--" + name.replace("_", "-")
    return flag if value is None else flag + " " + value.strip("\"'")


@contextmanager
def notices_with_flags() -> Iterator[None]:
    """Reword the library's notices for as long as a command runs."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg, record.args = with_flags(record.getMessage()), ()
        return True

    logger = logging.getLogger("broadloom")
    logger.addFilter(reword)
    try:
        yield
    finally:
        logger.removeFilter(reword)
