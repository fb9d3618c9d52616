"""Seeded properties: the paths agree, writing and reading round-trip, and nonsense gives only our own errors."""

import contextlib
import csv
import datetime
import gzip
import json
import math
import os
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from table_helpers import HEADER, as_csv, houses, load, read, write

from broadloom import tables
from broadloom.errors import BroadloomError
from broadloom.tables import Field, Schema
from broadloom.tables.parse.dates import read_date, read_dates
from broadloom.tables.parse.numbers import read_number, read_numbers

PIECES = [
    *"0012379",
    *".,-+eE %$()|/:[]\"'aZ",
    "é",
    "e\u0301",
    "İ",
    "Σ",
    "東",
    "\u00a0",
    "\t",
    "\x00",
    "²",
    "٣",
    "NA",
    "null",
]
WHOLE = [None, True, 1, 1.0, -0.0, 2.5, 1e30, 2**70, float("nan"), float("inf"), "", "Paris", "paris ", "1,234", "007"]
WHOLE += ["2024-03-04", "2024-03-04 10:00:00", "13/04/2024", datetime.date(2024, 3, 4), ["a", "B"], [1, None], []]
FIELDS = [
    Field("x", "number"),
    Field("x", "number", decimal=","),
    Field("x", "number", decimal=",", grouping_points=True, currency="€"),
    Field("x", "number", percent_limit=0.0, points_limit=3.0, markers=(1.0,), seconds_per_unit=60.0),
    Field("x", "date", order="day-first"),
    Field("x", "date", zone="Asia/Tokyo", monthly=True, last_year=2030),
    Field("x", "category", truth=("No", "Yes"), canonical_forms=("No", "Yes")),
    Field("x", "category"),
    Field("x", "category", canonical_forms=("Paris", "NA", "a"), real_na_tokens=("na",)),
    Field("x", "category", numeric=True, width=3),
    Field("x", "text"),
    Field("x", "list", canonical_forms=("a", "b")),
    Field("x", "list", separator="/"),
]


def finite(number):
    return number if number is not None and math.isfinite(number) else None


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 6)))


@pytest.mark.parametrize("field", FIELDS, ids=lambda field: field.kind)
def test_single_rows_agree_with_columns(field):
    rng = random.Random(0)
    schema = Schema((field,))
    quick = {}
    for index, value in enumerate(values := [*WHOLE, *(random_text(rng) for _ in range(3000))]):
        if (typed := tables.read_rows([{"x": value}], schema)) is not None:
            quick[index] = typed[field.key][0]
    assert len(quick) > 5
    for indices in filter(None, [[i] for i in quick if i < len(WHOLE)] + [[i for i in quick if i >= len(WHOLE)]]):
        general = read([{"x": values[i]} for i in indices], schema)[field.key].to_list()
        assert [
            (values[i], repr(quick[i])) for i, v in zip(indices, general, strict=True) if repr(v) != repr(quick[i])
        ] == []


def test_shortcuts_agree_with_the_definitions(tmp_path):
    rng = random.Random(1)
    texts = [random_text(rng) for _ in range(3000)]
    for field in (field for field in FIELDS if field.kind == "number"):
        typed = read_numbers(pl.Series(texts), field).to_list()
        defined = [read_number(text, field) for text in texts]
        assert [(t, a, b) for t, a, b in zip(texts, typed, defined, strict=True) if finite(a) != finite(b)] == []
    for first in ("2024-03-04", "2024-03-04T10:20:30", "2024-03-04 10:20:30.125+02:00", "2024-03-04T10:20:30Z"):
        near = [first[:i] + piece + first[i + 1 :] for i in range(len(first)) for piece in "0169 -+"]
        for field in (Field("x", "date", zone=zone) for zone in ("", "UTC", "America/New_York")):
            typed = read_dates(pl.Series([first, *near]), field).to_list()[1:]
            assert [(t, v) for t, v in zip(near, typed, strict=True) if read_date(t, field) not in (None, v)] == []
    for odd in ("1.0", "null", "#DIV/0!", " abcdefghi", "abcdefghi\t", "123456789.00"):
        field = Field("x", "category")
        typed = read(write(tmp_path, f"k,x\n1,abcdefghij\n2,{odd}\n"), Schema((field,)))
        assert typed[field.key][1] == field.canonical(odd) != odd


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.tsv", "a.parquet", "a.jsonl"])
def test_written_tables_read_back(name, tmp_path):
    rng = random.Random(2)
    frame = pl.DataFrame(
        {
            "x": [rng.choice([None, rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30)]) for _ in range(200)],
            "a, b": ["k" + random_text(rng) + rng.choice(["", "\nk"]) for _ in range(200)],
        }
    )
    hints = {"a, b": tables.Hint("category", case_sensitive=True)}
    tables.write_table(frame.iter_slices(70), tmp_path / name)
    assert_frame_equal(load(tmp_path / name, hints=hints)[1], load(frame, hints=hints)[1], check_exact=True)


def test_formulas_stay_text_in_csv_only(tmp_path, capfd):
    risky, safe = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"], ["-1", "+2.5e3", "<=50K", "-", "a=b"]
    frame = pl.DataFrame({"=name": risky + safe, "n": -1.5})
    tables.write_table([frame], None)
    rows = list(csv.reader(capfd.readouterr().out.splitlines()))
    assert rows == [["'=name", "n"], *([f"'{t}", "-1.5"] for t in risky), *([t, "-1.5"] for t in safe)]
    for name, reader in (("a.parquet", pl.read_parquet), ("a.jsonl", pl.read_ndjson)):
        tables.write_table([frame], tmp_path / name)
        assert_frame_equal(reader(tmp_path / name), frame)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_a_failed_write_leaves_the_earlier_file(name, tmp_path):
    def batches():
        yield pl.DataFrame({"a": [1]})
        raise BroadloomError("line 9")

    path = write(tmp_path, "earlier", name)
    with pytest.raises(BroadloomError, match=r"^line 9$"):
        tables.write_table(batches(), path)
    assert path.read_text() == "earlier" and os.listdir(tmp_path) == [name]


def test_a_file_that_the_shell_opened_is_appended_to(tmp_path):
    path = write(tmp_path, "earlier\n", "log")
    with path.open("a") as log:
        tables.write_table([pl.DataFrame({"a": [1]})], f"/dev/fd/{log.fileno()}")
    assert path.read_text() == "earlier\na\n1\n"


def test_an_input_is_never_the_output(tmp_path):
    path = write(tmp_path, "a\n1\n")
    (tmp_path / "link.csv").symlink_to(path)
    for out, source in ((path, path), (path, str(tmp_path / "d*.csv")), (tmp_path / "link.csv", [path])):
        with pytest.raises(BroadloomError, match="also an input"):
            tables.check_output(out, [None, source])
    tables.check_output(tmp_path / "new.csv", [path, pl.DataFrame()])


def test_damaged_files_give_results_or_our_errors(tmp_path):
    rng = random.Random(3)
    text = as_csv([HEADER, *houses(8)]).encode()
    frame = pl.read_csv(text)
    schema, _ = load(frame, "sold")
    originals = [text, text, text, text.decode().encode("utf-16"), gzip.compress(text), frame.write_ndjson().encode()]
    outcomes = set()
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 200))):
        content = bytearray(rng.choice(originals))
        for _ in range(rng.randint(1, 5)):
            at = rng.randrange(len(content) + 1)
            piece = rng.choice([b'"', b"\n", b"\r", b",", b";", b"\xff", b"", b"{}", random_text(rng).encode()])
            content[at : at + rng.choice([0, 1, 1, 3, 60, 900])] = piece
        path = write(tmp_path, bytes(content))
        for attempt in (
            lambda p: load(p, "sold"),
            lambda p: list(tables.read(tables.open_table(p, like=schema), schema)),
        ):
            try:
                outcomes.add(attempt(path) is not None)
            except BroadloomError:
                outcomes.add(False)
    assert outcomes == {True, False}


def test_a_damaged_line_is_refused_or_leaves_the_other_rows_as_they_were(tmp_path):
    rng = random.Random(5)
    header, *lines = as_csv([HEADER, *houses(30)]).splitlines()
    schema, intact = load(write(tmp_path, "\n".join([header, *lines])), "sold")
    rows = intact.select(field.key for field in schema.fields).rows()
    accepted = 0
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 200))):
        row = rng.randrange(1, len(lines) - 1)
        line = lines[row]
        at = rng.randrange(len(line) + 1)
        piece = rng.choice(['"', "\n", "\r", ",", ";", "", random_text(rng)])
        damaged = line[:at] + piece + line[at + rng.choice([0, 1, 3, 60]) :]
        path = write(tmp_path, "\n".join([header, *lines[:row], damaged, *lines[row + 1 :]]))
        with contextlib.suppress(BroadloomError):
            found = read(path, schema).rows()
            below = rows[row + 1 :]
            assert (found[:row], found[-len(below) :]) == (rows[:row], below), damaged
            accepted += 1
    assert accepted > 50


def test_a_damaged_gzip_file_is_refused_or_gives_the_same_rows(tmp_path):
    content = gzip.compress(as_csv([HEADER, *houses(8)]).encode(), mtime=0)
    schema, _ = load(write(tmp_path, content), "sold")
    expected = read(write(tmp_path, content), schema)
    for at in range(len(content)):
        for damaged in (content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :], content[: max(2, at)]):
            with contextlib.suppress(BroadloomError):
                assert_frame_equal(read(write(tmp_path, damaged), schema), expected)


def test_any_values_give_results_or_our_errors():
    rng = random.Random(4)
    loaded = 0
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 200))):
        pool = [rng.choice([rng.choice(WHOLE), random_text(rng)]) for _ in range(rng.randint(1, 4))]
        columns = {"x": rng.choices(pool, k=25)}
        kind = rng.choice([None, None, None, "number", "category", "date", "text", "list"])
        with contextlib.suppress(BroadloomError):
            schema, frame = load(columns, rng.choice([None, None, "x"]), hints={"x": tables.Hint(kind)})
            assert frame.height == 25
            assert Schema.from_dict(json.loads(json.dumps(schema.to_dict(), allow_nan=False))) == schema
            json.dumps(tables.describe(schema, frame), allow_nan=False)
            loaded += 1
    assert loaded > 50


def test_a_damaged_schema_is_refused():
    saved = load({"x": [1.5, 2], "y": ["a", "b"]}, "y")[0].to_dict()
    for damage in (
        {"fields": 3},
        {"fields": [{"name": "x", "kind": "shape"}]},
        {"layout": {"names": [1]}},
        {"target": []},
    ):
        with pytest.raises(BroadloomError, match="damaged"):
            Schema.from_dict(saved | damage)
