"""Matching column names, and what a name suggests about its column."""

import re
import unicodedata
from collections.abc import Iterable

from broadloom.tables import cells

_CODE_WORDS = {"id", "uid", "uuid", "guid", "pid", "key", "code", "nbr", "sku", "isbn", "ean", "upc", "hash", "token"}
_CODE_WORDS |= {"zip", "zipcode", "postcode", "postalcode", "postal", "plz", "fips", "phone"}
_CODE_WORDS |= {owner + "id" for owner in ("user", "item", "customer", "product", "order", "store", "row", "movie")}
_GROUP_WORDS = {"store", "shop", "dept", "department", "branch", "region", "district", "county", "state", "country"}
_GROUP_WORDS |= {"category", "type", "subclass", "role", "user", "customer", "product", "item", "vendor", "station"}
_COUNTER_WORDS = {"index", "idx", "row", "order", "instant", "no", "nr", "number", "serial", "unnamed", "record"}
_TIME_WORDS = {"date", "time", "timestamp", "datetime", "ts", "epoch", "day", "week", "month", "year", "at", "t"}
_AMOUNT_WORDS = {"n", "num", "count", "per", "total", "sum", "mean", "avg", "price", "amount", "cost", "salary"}
_AMOUNT_WORDS |= {"income", "size", "area", "population", "sales", "revenue", "weight", "balance", "of", "fee"}


def loose(name: str) -> str:
    """A name without its letter case, padding, or choice among spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", " ", cells.fold(cells.clean(name)))


class Names:
    """Finds a name exactly or, where that leaves one candidate, loosely."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)
        self._loose: dict[str, list[str]] = {}

    def find(self, name: str) -> str | None:
        if name in self._exact:
            return name
        if not self._loose:
            for known in self._exact:
                self._loose.setdefault(loose(known), []).append(known)
        matches = self._loose.get(loose(str(name)), [])
        return matches[0] if len(matches) == 1 else None


def words_of(name: str) -> list[str]:
    """The lower-case words of a name, however they are joined: `userId` and `user_id` give the same."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+", spaced.lower())


def suggests(name: str) -> str:
    """What a name says of whole numbers under it: "amount", "code", "time", "counter", "group" or nothing."""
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
