"""What one cell says. These functions are the definition; `convert` adds shortcuts for whole columns."""

import datetime
import decimal
import json
import math
import re
import unicodedata
import zlib
from typing import Any

import numpy as np

# Marks for a missing value, in lower case. The first group are also names of real things (a region, no garage).
DOUBTFUL_MARKS = frozenset({"na", "none", "nil", "missing", "-", "--", "\u2013", "\u2014", "."})
MARKS = DOUBTFUL_MARKS | {
    *("", "?", "n/a", "n.a.", "null", "(null)", "nan", "nat", "<na>", "\\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
}

_PADDING = "".join(c for c in map(chr, range(0x3001)) if c.isspace()) + "\x00\x1a\u200b\u200e\u200f\ufeff"
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
# Python and Polars disagree about \w, so a word is spelt out as "neither space nor punctuation".
TOKEN = f"[{_IDEOGRAPHS}]|[^\\x00-/:-@\\[-`{{-\xbf\u2000-\u206f\u3000-\u303f\ufeff{_IDEOGRAPHS}]+"
_TOKEN = re.compile(TOKEN)

_PLAIN = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_CURRENCY = re.compile(r"(?:US|[RACS]|NZ|HK)?[$€£¥₹₩₽₺₪฿¢]|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|kr|zł|Kč)\b|%$")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{2,3}})*[{group} '][0-9]{{3}}(?:[{mark}][0-9]*)?")
    for mark, group in (".,", ",.")
}
# Spellings that can only be read with this decimal mark; 1,234 and 1.234 prove nothing.
PROVES_DECIMAL = {
    mark: rf"[{mark}](?:\d{{1,2}}|\d{{4,}})[^\d.,]*$|[{mark}]\d+[eE]|(?:^|[^\d.,])0?[{mark}]\d|\d{{4}}[{mark}]\d"
    rf"|\d[{group}\s']\d{{3}}[{mark}]\d|\d[{group}]\d{{3}}[{group}]\d{{3}}"
    for mark, group in (".,", ",.")
}
_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0+")


def spell(value: Any) -> str:
    """Write any Python value as a file would hold it; a blank is the empty string."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        if value != value:
            return ""
        return str(int(value)) if float(value).is_integer() and abs(float(value)) < 1e21 else str(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, np.datetime64):
        return spell(value.astype("datetime64[us]").item())
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return spell(value.total_seconds())
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if is_list(value):
        return json.dumps([spell(item) for item in value], ensure_ascii=False)
    return str(value)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | set) or (isinstance(value, np.ndarray) and value.ndim > 0)


def clean(text: str) -> str:
    """Remove what nobody sees: padding, and the choice between composed and decomposed accents."""
    return unicodedata.normalize("NFC", text).strip(_PADDING)


def fold(text: str) -> str:
    """What the spellings of one word share: `New York`, `new  york` and `NEW YORK.` fold alike."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".") or folded


def digest(text: str) -> str:
    """A short checksum, by which a model knows a word again without spelling it."""
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"


def is_mark(text: str) -> bool:
    return clean(text).lower() in MARKS


def tokens(text: str) -> list[str]:
    """The lower-case words of a text. Chinese and Japanese, which have no spaces, give a token per character."""
    return [] if is_mark(text) else _TOKEN.findall(unicodedata.normalize("NFKC", text).lower())


def items(text: str, separator: str) -> list[str]:
    """Split a multi-valued cell, written `a|b` or as a list, `["a", "b"]`."""
    text = clean(text)
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return text.split(separator)
    try:
        return [spell(item) for item in json.loads(text)]
    except (ValueError, RecursionError):
        return [item.strip(" '\"") for item in text[1:-1].replace("' '", ",").split(",")]


def number(text: str, decimal: str = ".", unit: str = "") -> float | None:
    """Read a number as people write it: NaN for a missing mark or an infinity, None for anything else.

    `decimal` matters only for spellings such as `1,234`, which either mark could explain.
    """
    if decimal != "." or not _PLAIN.fullmatch(text):
        text = unicodedata.normalize("NFKC", clean(text))
        if text.lower() in MARKS or text.lower().lstrip("+-") in ("inf", "infinity", "∞", "nan"):
            return math.nan
        text = _without_groups(_without_signs(text.removesuffix(unit)), decimal)
        if not _PLAIN.fullmatch(text):
            return None
    value = float(text)
    return value if math.isfinite(value) else math.nan


def _without_signs(text: str) -> str:
    """Drop a currency or percent sign, and bring a minus to the front however it is written."""
    text = _CURRENCY.sub("", text.replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'"), 1).strip()
    if text.startswith("(") and text.endswith(")"):
        return "-" + text[1:-1].strip().removesuffix("%")
    if text.endswith("-"):
        return "-" + text[:-1].strip()
    return text[0] + text[1:].lstrip() if text.startswith(("-", "+")) else text


def _without_groups(text: str, decimal: str) -> str:
    for mark in (decimal, "," if decimal == "." else "."):
        if _GROUPED[mark].fullmatch(text):
            return re.sub(rf"[^0-9{mark}-]", "", text).replace(mark, ".")
        if _PLAIN.fullmatch(plain := text.replace(mark, ".")) and (mark in text or "." not in text):
            return plain
    return text


def code(text: str, numeric: bool, decimal: str = ".") -> str:
    """One spelling for `1` and `1.0`, and in a column of numbers for `1e+00` too. Bare digits stay as they are."""
    if (whole := _WHOLE_WITH_POINT.fullmatch(text)) and (decimal == "." or not numeric):
        return whole[1]
    if numeric and not (text.isascii() and text.removeprefix("-").isdigit()):
        value = number(text, decimal)
        if value is not None and abs(value) < 2**53:
            return spell(value)
    return text
