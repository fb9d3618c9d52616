"""What a column's name suggests about its values."""

import re
import unicodedata
from typing import Literal

_CODE_WORDS = {"id", "uid", "uuid", "guid", "pid", "key", "code", "nbr", "sku", "isbn", "ean", "upc", "hash", "token"}
_CODE_WORDS |= {"zip", "zipcode", "postcode", "postalcode", "postal", "plz", "fips", "phone"}
_CODE_WORDS |= {owner + "id" for owner in ("user", "item", "customer", "product", "order", "store", "row", "movie")}
_GROUP_WORDS = {"store", "shop", "dept", "department", "branch", "region", "district", "county", "state", "country"}
_GROUP_WORDS |= {"category", "type", "subclass", "role", "user", "customer", "product", "item", "vendor", "station"}
_COUNTER_WORDS = {"index", "idx", "row", "order", "instant", "no", "nr", "number", "serial", "unnamed", "record"}
_TIME_WORDS = {"date", "time", "timestamp", "datetime", "ts", "epoch", "day", "week", "month", "year", "at", "t"}
_AMOUNT_WORDS = {"n", "num", "count", "per", "total", "sum", "mean", "avg", "price", "amount", "cost", "salary"}
_AMOUNT_WORDS |= {"income", "size", "area", "population", "sales", "revenue", "weight", "balance", "of", "fee"}

_SAVED_INDEX = re.compile(r"|unnamed_1|Unnamed: 0(?:\.\d+)?|__index_level_\d+__")

NameHint = Literal["amount", "code", "time", "counter", "group", ""]
"""A "group" is something to which many rows belong, such as a store. The empty string says nothing."""


def words_of(name: str) -> list[str]:
    """The lower-case words of a name, however they are joined: `userId` and `user_id` give the same."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+", spaced.lower())


def hint_in(name: str) -> NameHint:
    """What a name says of whole numbers under it, if anything.

    Example:
        >>> [hint_in(name) for name in ("userId", "unit price", "created_at", "row no", "Store", "x")]
        ['code', 'amount', 'time', 'counter', 'group', '']
    """
    words = words_of(name)
    if not words:
        return ""
    if words[-1] == "id":
        return "code"
    if _AMOUNT_WORDS.intersection(words):
        return "amount"
    if words[-1] in _CODE_WORDS or words[0] == "id":
        return "code"
    if _TIME_WORDS.intersection(words):
        return "time"
    if words[-1] in _COUNTER_WORDS:
        return "counter"
    return "group" if words[-1] in _GROUP_WORDS else ""


def is_index_name(name: str) -> bool:
    """Whether this is what an unnamed index is called after pandas or R has saved it, and perhaps read it again."""
    return bool(_SAVED_INDEX.fullmatch(name))
