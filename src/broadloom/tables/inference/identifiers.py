"""Telling short cells that identify someone, such as names and addresses, from short free text, such as titles."""

import re
from collections import Counter
from collections.abc import Sequence

from broadloom.tables.inference.name_hints import words_of
from broadloom.tables.parse.text import tokenize

# A full postal address has about this many words. Longer cells are prose, whatever they hold.
_MAX_WORDS = 12
_MAX_LETTERS = 200
# Names average fewer words. Longer cells of rare words are text, of which a model keeps only the words that recur.
_MAX_NAME_WORDS = 3.5
# The share of cells that must have a shape. The rest allows for `Unknown` and for cells that were typed carelessly.
_MIN_SHAPE_SHARE = 0.85
# A word can teach a model something once it is in this many rows.
_MIN_WORD_ROWS = 3
# In titles and reviews well over half of the words recur. Below this share, there is nothing to learn from.
_MIN_RECURRING_SHARE = 0.2
# Few first names are also surnames, whereas a word that opens one title often closes another.
_MAX_SHARED_ENDS = 0.3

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


def identify_people(name: str, sample: Sequence[str]) -> bool:
    """Whether cells that hardly recur are names, addresses or the like, from which only their own row can be learnt.

    Args:
        name: The column's name.
        sample: Some thousands of its filled cells, or all of them.
    """
    texts = [" ".join(text.split()) for text in sample]
    words = [tokenize(text) for text in texts]
    if sum(map(len, words)) > _MAX_WORDS * len(words):
        return False
    if _is_mostly([len(text) <= _MAX_LETTERS and bool(_CONTACT.fullmatch(text)) for text in texts]):
        return True
    if not any(" " in text for text in texts):
        return False
    title = set(words_of(name))
    if title & _TEXT_WORDS:
        return False
    if _is_mostly([bool(_HOUSE_AND_STREET.match(text)) and _is_capitalised(text) for text in texts]):
        return True
    is_short = sum(map(len, words)) <= _MAX_NAME_WORDS * len(words)
    if title & _ADDRESS_WORDS or (is_short and _recurring_share(words) < _MIN_RECURRING_SHARE):
        return True
    return _are_names(texts, expected=bool(title & _PERSON_WORDS))


def _is_mostly(matches: Sequence[bool]) -> bool:
    return sum(matches) >= _MIN_SHAPE_SHARE * len(matches)


def _recurring_share(words: Sequence[Sequence[str]]) -> float:
    """The share of all words that are in enough rows to learn from."""
    rows = Counter(word for cell in words for word in set(cell))
    recurring = sum(count for count in rows.values() if count >= _MIN_WORD_ROWS)
    return recurring / max(1, rows.total())


def _are_names(texts: Sequence[str], expected: bool) -> bool:
    """Whether cells are a first name and a surname. Unless the column's name leads one to expect so, in capitals."""
    if not _is_mostly([bool(_NAME.fullmatch(text)) and (expected or _is_capitalised(text)) for text in texts]):
        return False
    parts = [text.lower().replace(",", "").split() for text in texts if " " in text]
    last_words = {words[-1] for words in parts}
    shared = sum(words[0] in last_words for words in parts)
    return shared <= _MAX_SHARED_ENDS * len(parts) or (expected and _is_mostly(list(map(_is_capitalised, texts))))


def _is_capitalised(text: str) -> bool:
    return not any(word[0].islower() and word not in _PARTICLES for word in text.split())
