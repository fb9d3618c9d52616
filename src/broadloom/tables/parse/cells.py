"""What holds for a cell of any kind: its form as text, its padding, and whether it is missing."""

import datetime
import decimal
import json
import re
import unicodedata
import zlib
from collections.abc import Collection
from typing import TypeGuard

import numpy as np

AMBIGUOUS_NA_TOKENS = frozenset({"na", "none", "nil", "missing", "-", "--", "\u2013", "\u2014", "."})
"""NA tokens that can also name real things, such as a region or the lack of a garage."""
NA_TOKENS = AMBIGUOUS_NA_TOKENS | {
    *("", "?", "n/a", "n.a.", "null", "(null)", "nan", "nat", "<na>", "\\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
}
"""Every text that stands for a missing value, in lower case."""
NA_PATTERN = "(?i-u:{})".format("|".join(re.escape(token) for token in sorted(NA_TOKENS) if token.isascii()))
"""The NA tokens that are ASCII, as a regular expression for Polars."""

TRUTH_WORDS = (
    ("false", "true"),
    ("0", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("falsch", "wahr"),
    ("nein", "ja"),
    ("faux", "vrai"),
    ("non", "oui"),
    ("falso", "verdadero"),
)
"""How programs, databases and spreadsheets in several languages write false and true."""
_TRUTH_BY_WORD = {false: False for false, _ in TRUTH_WORDS} | {true: True for _, true in TRUTH_WORDS}

_LAST_SPACE = 0x3000  # the ideographic space; Unicode has no white space after it
_SPACES = "".join(character for character in map(chr, range(_LAST_SPACE + 1)) if character.isspace())
_INVISIBLE = "\x00\x1a\u200b\u200e\u200f\ufeff"  # NUL, DOS's end of file, zero-width marks, the byte-order mark
_PADDING = _SPACES + _INVISIBLE
_LARGEST_PLAIN = 1e21  # from here on, a whole float is written with an exponent


def spell(value: object) -> str:
    """Write any Python value as a file would hold it. A missing value is the empty string.

    Example:
        >>> spell(3.0), spell(True), spell(float("nan")), spell(datetime.datetime(2024, 3, 4))
        ('3', 'true', '', '2024-03-04')
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if is_null(value):
        return ""
    if isinstance(value, float | np.floating):
        is_whole = float(value).is_integer() and abs(float(value)) < _LARGEST_PLAIN
        return str(int(value)) if is_whole else str(value)
    if isinstance(value, np.datetime64):
        return spell(value.astype("datetime64[us]").item())
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return spell(value.total_seconds())
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")  # a binary cell need not be text at all
    if is_list(value):
        return json.dumps([spell(item) for item in value], ensure_ascii=False)
    return str(value)


def is_null(value: object) -> bool:
    """Whether a Python value is None, NaN, or one of pandas' missing values."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def is_list(value: object) -> TypeGuard[Collection[object]]:
    """Whether a Python value holds several values."""
    return isinstance(value, list | tuple | set) or (isinstance(value, np.ndarray) and value.ndim > 0)


def clean(text: str) -> str:
    """Remove what nobody sees: padding, and the choice between composed and decomposed accents."""
    return unicodedata.normalize("NFC", text).strip(_PADDING)


def fold(text: str) -> str:
    """A key that the variants of one value have in common: without case, extra spaces or a final point.

    Example:
        >>> {fold(text) for text in ("New York", "new  york", "NEW YORK.")}
        {'new york'}
    """
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".") or folded


def is_missing(text: str) -> bool:
    """Whether a cell is empty or an NA token."""
    return clean(text).lower() in NA_TOKENS


def truth_of(text: str) -> bool | None:
    """What a clean cell says if it is one of `TRUTH_WORDS`."""
    return _TRUTH_BY_WORD.get(text.lower())


def digest(text: str) -> str:
    """A short checksum, by which a model recognises a value without storing it."""
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"
