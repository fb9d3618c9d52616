"""Reading keeps people out of a schema, and leaves the host process as it was. All rows are made up."""

import csv
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from table_helpers import load, plain, read, write

from broadloom.errors import BroadloomError


def made_up_words(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choice("bdklmnrst") + rng.choice("aeiou") for _ in range(4)) for _ in range(count)]


FIRST, LAST, COMMON = made_up_words(0, 60), made_up_words(1, 90), made_up_words(2, 80)
RARE = made_up_words(3, 50_000)
PEOPLE = {
    "words that never recur": ("who", lambda r: f"{r.choice(RARE)} {r.choice(RARE)}"),
    "common names": ("c1", lambda r: f"{r.choice(FIRST)} {r.choice(LAST)}".title()),
    "surname first": ("c2", lambda r: f"{r.choice(LAST)}, {r.choice(FIRST)} {r.choice('abc')}.".upper()),
    "lower case": ("customer_name", lambda r: f"{r.choice(FIRST)} {r.choice(LAST)}"),
    "streets": ("c3", lambda r: f"{r.randint(1, 300)} {r.choice(LAST).title()} {r.choice(['Road', 'St', 'Ave'])}"),
    "any street": ("c7", lambda r: f"{r.randint(1, 900)} {r.choice(LAST)} {r.choice(FIRST[:9])}".title()),
    "number last": ("c4", lambda r: f"{r.choice(LAST).title()}weg {r.randint(1, 90)}, 10115 {r.choice(FIRST)}"),
    "named addresses": ("home address", lambda r: f"{r.choice(LAST)} {r.choice(FIRST)} {r.randint(1, 90)}"),
    "mail": ("c5", lambda r: f"{r.choice(FIRST)}.{r.choice(LAST)}@example.test"),
    "phones": ("c6", lambda r: f"({r.randint(200, 220)}) 555-{r.randint(1000, 1200)}"),
}
TEXTS = {
    "short reviews": ("c1", lambda r: " ".join(r.choices(COMMON, k=r.randint(2, 3)))),
    "titles in capitals": ("c2", lambda r: " ".join(r.choices(COMMON, k=r.randint(2, 3))).title()),
    "long names of things": ("name", lambda r: " ".join(r.choices(COMMON, k=r.randint(2, 7))).title()),
    "products": ("product name", lambda r: f"{r.choice(FIRST)} {r.choice(LAST)}".title()),
    "cars": ("c3", lambda r: f"{r.randint(1990, 2020)} {r.choice(FIRST)} {r.choice(LAST)}".title()),
}


@pytest.mark.parametrize("case", [*PEOPLE, *TEXTS])
def test_people_are_identifiers_and_short_texts_are_text(case):
    name, cell = (PEOPLE | TEXTS)[case]
    rng = random.Random(0)
    schema, _ = load({name: [cell(rng) for _ in range(800)]})
    found = schema.left_out.get(name) or schema.field(name).kind
    assert found == ("identifier" if case in PEOPLE else "text")


def test_a_schema_stores_no_unparsable_value_and_still_reads_its_training_rows():
    notes = ["ask kim", "see lee", "call ann", "per bob"]
    rows = {
        "age": [f"{i}.5" for i in range(8)] + notes,
        "seen": notes + [f"2024-01-{day:02}" for day in range(1, 9)],
        "income": [f"{i}.5" for i in range(8)] + ["withheld"] * 4,
        "y": [0, 1] * 5 + [1, "sam knows"],
    }
    schema, frame = load(rows, "y")
    saved = json.dumps(schema.to_dict())
    assert not [word for word in [*notes, "withheld", "sam knows"] if word in saved]
    assert read(rows, schema, labels=True).equals(frame)
    assert plain(read({"age": "ask kim", "seen": None, "income": "withheld"}, schema)["number:age"]) == [None]
    assert plain(read({"age": [1] * 9, "seen": [None] * 9, "income": ["withheld"] * 9}, schema)["number:income"]) == (
        [None] * 9
    )
    with pytest.raises(BroadloomError, match="'age' should hold numbers"):
        read({"age": ["old"] * 9, "seen": [None] * 9, "income": [1] * 9}, schema)


def test_a_word_after_two_numbers_is_not_stored_as_their_unit():
    assert load({"x": ["1 kim", "2 kim", "3"]})[0].fields[0].unit == ""
    assert load({"x": ["1 bags", "2 bags", "3 bags"]})[0].fields[0].unit == "bags"


def test_the_hosts_csv_limit_is_neither_changed_nor_obeyed(tmp_path):
    path = write(tmp_path, f'a,b\n1.5,"{"x" * 200_000}"\n\n2.5,y\n')
    usual = csv.field_size_limit(100)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: load(path)[1].height, range(8))) == [2] * 8
        assert csv.field_size_limit() == 100
    finally:
        csv.field_size_limit(usual)
