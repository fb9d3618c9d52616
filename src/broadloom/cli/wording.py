"""The library's messages in the command line's terms.

A message names an option or a function in backticks, as Python spells it. Here `min_count=1` becomes --min-count 1,
and `bl.inspect` becomes `broadloom inspect`. Users' own text is left alone: whatever a message has in quotes, as it
has columns and cells, and whatever was typed on the command line, such as a path.
"""

import ast
import logging
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from broadloom.cli.parsing import flag_of
from broadloom.options import OPTIONS

COMMAND_ARGUMENTS = (
    "spec",
    "trials",
    "space",
    "metric",
    "keep",
    "label",
    "background",
    "repeats",
    "examples",
    "port",
)
"""Names in messages that are flags of some command, without being options of training."""
_NAMES_WITH_FLAGS = {*COMMAND_ARGUMENTS, *(name for name, declared in OPTIONS.items() if declared.has_flag)}

_STRING = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
"""As `repr` writes one."""
_QUOTED = rf"(?<!\w){_STRING}(?!\w)"
"""The apostrophe of "the model's" follows a letter, and so opens no quotation."""
_FUNCTION = r"`bl\.(?P<command>inspect|train|tune)`"
_OPTION = rf"`(?P<name>[a-z][a-z_0-9]*)(?:=(?P<value>(?:{_STRING}|[^`'\"])+))?`"


def with_flags(message: str, verbatim: Sequence[str] = ()) -> str:
    """The message with a flag for each option that it names, and a command for each function.

    Args:
        message: A message of the library.
        verbatim: Users' words, such as those of the command line, which stay as they are wherever the message has them.

    Example:
        >>> print(with_flags("Column '`seed`' is odd. Give `seed` or `group_column='patient id'`. See `bl.inspect`."))
        Column '`seed`' is odd. Give --seed or --group-column 'patient id'. See `broadloom inspect`.
    """
    if "`" not in message:
        return message
    values = [word.partition("=")[2] if word.startswith("--") else word for word in verbatim]
    users_text = [_QUOTED, *(re.escape(value) for value in values if "`" in value)]
    return re.sub("|".join([*users_text, _FUNCTION, _OPTION]), _reworded, message)


def _reworded(match: re.Match[str]) -> str:
    if match["command"]:
        return f"`broadloom {match['command']}`"
    if match["name"] not in _NAMES_WITH_FLAGS:
        return match[0]
    return flag_of(match["name"]) if match["value"] is None else _flag_with_value(match["name"], match["value"])


def _flag_with_value(name: str, source: str) -> str:
    """What to type in a shell for the keyword argument whose value has this Python source."""
    try:
        value = ast.literal_eval(source)
    except (ValueError, SyntaxError):  # a placeholder, such as N
        value = source
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if not text.isprintable():  # a terminal would obey its control characters
        text = source
    separator = "=" if text.startswith("-") else " "
    return flag_of(name) + separator + shlex.quote(text)


@contextmanager
def notices_with_flags(typed: Sequence[str]) -> Iterator[None]:
    """Reword the library's notices for as long as a command runs."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = with_flags(record.getMessage(), typed)
        record.args = ()
        return True

    logger = logging.getLogger("broadloom")
    logger.addFilter(reword)
    try:
        yield
    finally:
        logger.removeFilter(reword)
