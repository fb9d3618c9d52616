"""Telling short cells that identify someone, such as names and addresses, from short free text, such as titles."""

import re
from collections import Counter
from collections.abc import Sequence

from broadloom.tables.inference import thresholds
from broadloom.tables.inference.name_hints import words_of
from broadloom.tables.parse.tokens import tokenize

_NAME_PART = r"[^\W\d_]+(?:['\u2019-][^\W\d_]+)*\.?"
_NAME = re.compile(rf"{_NAME_PART},?(?: {_NAME_PART}){{1,3}}")
_PARTICLES = {"van", "von", "der", "den", "de", "del", "della", "di", "da", "dos", "du", "la", "le", "al", "bin"}
_STREET = (
    r"street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|court|ct|place|pl|boulevard|blvd|close|crescent|terrace"
    r"|square|highway|hwy|parkway|circle|rue|calle|avenida|rua|via|\w*(?:straße|strasse|str|weg|platz|gasse|straat)"
)
_CONTACT = re.compile(
    rf"\d+[a-z]?,? (?:\S+ ){{0,4}}(?:{_STREET})\b.*"  # 12 Mill Road
    rf"|(?:\S+ ){{0,2}}(?:{_STREET})\.?(?: \S+){{0,3}},? \d+[a-z]?(?:,.*| \d{{4,5}} .*)?"  # Mühlenweg 12
    r"|.*\d.* [a-z]{2},? \d{5}(?:-\d{4})?"  # anything that ends in a state and a ZIP code
    r"|[^@ ]+@[^@ ]+\.[a-z]+"
    r"|(?:\+\d{1,3}[ .-]?|(?=[(0]))\(?\d{2,5}\)?(?:[ .-]?\d{2,8}){1,4}|\d{3}[ .-]\d{3}[ .-]\d{4}",  # a phone number
    re.IGNORECASE,
)
_HOUSE_AND_STREET = re.compile(r"(?!(?:19|20)\d\d )\d{1,5}[A-Za-z]?,? [^\W\d]")  # a year opens a title instead

_PERSON_WORDS = {"name", "fullname", "surname", "person", "customer", "client", "patient", "employee", "owner"}
_PERSON_WORDS |= {"applicant", "passenger", "student", "member", "contact", "author", "user", "holder"}
_ADDRESS_WORDS = {"address", "addr", "street", "adresse", "anschrift"}
_TEXT_WORDS = {"title", "headline", "subject", "description", "desc", "summary", "text", "review", "comment", "note"}
_TEXT_WORDS |= {"notes", "feedback", "message", "query", "product", "item", "model", "job", "dish", "listing"}


def are_personal(name: str, sample: Sequence[str]) -> bool:
    """Whether cells that hardly recur are names, addresses or the like, from which only their own row can be learnt.

    Args:
        name: The column's name.
        sample: Some thousands of its cells that are not missing, or all of them.

    Example:
        >>> are_personal("x", ["12 Mill Road", "7 Station St", "301 Park Avenue"])
        True
        >>> are_personal("title", ["Sunny flat", "Quiet house", "Large garden"])
        False
    """
    texts = [" ".join(text.split()) for text in sample]
    words = [tokenize(text) for text in texts]
    n_words = sum(map(len, words))
    if n_words > thresholds.MAX_ADDRESS_WORDS * len(texts):
        return False
    if _is_mostly([len(text) <= thresholds.MAX_ADDRESS_LENGTH and bool(_CONTACT.fullmatch(text)) for text in texts]):
        return True
    if not any(" " in text for text in texts):
        return False
    name_words = set(words_of(name))
    if name_words & _TEXT_WORDS:
        return False
    if _is_mostly([bool(_HOUSE_AND_STREET.match(text)) and _is_capitalised(text) for text in texts]):
        return True
    is_short = n_words <= thresholds.MAX_NAME_WORDS * len(texts)
    if name_words & _ADDRESS_WORDS or (is_short and _recurring_fraction(words) < thresholds.MIN_RECURRING_FRACTION):
        return True
    return _are_names(texts, expected=bool(name_words & _PERSON_WORDS))


def _is_mostly(matches: Sequence[bool]) -> bool:
    return sum(matches) >= thresholds.MIN_PATTERN_FRACTION * len(matches)


def _recurring_fraction(words: Sequence[Sequence[str]]) -> float:
    """The fraction of all words that are in enough rows to learn from."""
    rows = Counter(word for cell in words for word in set(cell))
    recurring = sum(count for count in rows.values() if count >= thresholds.MIN_WORD_ROWS)
    return recurring / max(1, rows.total())


def _are_names(texts: Sequence[str], expected: bool) -> bool:
    """Whether cells are a first name and a surname. Unless the column's name leads one to expect so, in capitals."""
    if not _is_mostly([bool(_NAME.fullmatch(text)) and (expected or _is_capitalised(text)) for text in texts]):
        return False
    parts = [text.lower().replace(",", "").split() for text in texts if " " in text]
    last_words = {words[-1] for words in parts}
    n_first_also_last = sum(words[0] in last_words for words in parts)
    if n_first_also_last <= thresholds.MAX_FIRST_ALSO_LAST_FRACTION * len(parts):
        return True
    return expected and _is_mostly([_is_capitalised(text) for text in texts])


def _is_capitalised(text: str) -> bool:
    return not any(word[0].islower() and word not in _PARTICLES for word in text.split())
