"""Files as people save them give the clean file's result, or a message with the line."""

import csv
import datetime
import gzip
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal
from table_helpers import HEADER, as_csv, houses, load, plain, read, write

from broadloom import limits, tables
from broadloom.errors import BroadloomError

ROWS = houses()
ALL = [HEADER, *ROWS]
CLEAN = as_csv(ALL)


def respelt(position, spell, separator=","):
    return as_csv([HEADER] + [[*r[:position], spell(r[position]), *r[position + 1 :]] for r in ROWS], separator)


def dated(layout):
    return respelt(3, lambda cell: '"' + datetime.date.fromisoformat(cell).strftime(layout) + '"')


SAME = {
    "crlf": as_csv(ALL, end="\r\n"),
    "cr": as_csv(ALL, end="\r"),
    "doubled cr": as_csv(ALL, end="\r\r\n"),
    "mixed ends": as_csv(ALL[:9], end="\r") + as_csv(ALL[9:20], end="\r\n") + as_csv(ALL[20:]),
    "no last end": CLEAN.rstrip(),
    "tabs": as_csv(ALL, "\t"),
    "semicolons": as_csv(ALL, ";"),
    "bars": as_csv(ALL, "|"),
    "padded": as_csv(ALL, " , "),
    "quoted": as_csv([[f'"{cell}"' for cell in row] for row in ALL]),
    "quoted and padded": as_csv([[f'"{cell}"' for cell in row] for row in ALL], " , "),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": as_csv(ALL, "\t", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "empty lines": "\n" + as_csv(ALL[:5]) + "\n   \n" + as_csv(ALL[5:]) + "\n,,,,,\n\n",
    "trailing separator": as_csv(ALL, end=",\n"),
    "trailing separator in the rows": as_csv([HEADER]) + as_csv(ROWS, end=",\n"),
    "trailing separator in the header": as_csv([HEADER], end=",\n") + as_csv(ROWS),
    "sep line": "sep=;\n" + as_csv(ALL, ";"),
    "decimal comma": as_csv(ALL, ";").replace(".", ","),
    "thousands": respelt(0, lambda cell: f'"{float(cell):,.2f}"'),
    "currency": respelt(0, lambda cell: f"${cell}"),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "month name": dated("%b %d, %Y"),
}
SET_ASIDE = {
    "title": ("Sales of 2024\n\n" + CLEAN, 1),
    "padded title": ("Sales,,,,,\n,,,,,\n" + CLEAN, 1),
    "comments": ("# made up\n# by, and for, a test\n" + CLEAN, 2),
    "group names": ("House,,,Sale,,\n" + CLEAN, 1),
    "generic names": ("X1,X2,X3,X4,X5,Y\n" + CLEAN, 1),
    "units": (as_csv([HEADER, ["m2", "", "", "", "", "EUR"], *ROWS]), 2),
    "dashes for units": (as_csv([HEADER, ["-", "-", "", "", "", "-"], *ROWS]), 2),
    "header again": (as_csv([*ALL[:11], HEADER, *ALL[11:]]), 12),
    "second header": (as_csv([HEADER, ["Fläche", "Zimmer", "Stadt", "Datum", "Verkauft", "Preis"], *ROWS]), 2),
    "totals and notes": (CLEAN + "Total,140,,,,9000.5\nAverage,3.5,,,,225\n,,,,,\nSource: made up,,,,,\n", 45),
    "totals": (CLEAN + "Total,140,,,,9000.5\n", 42),
}
REFUSED = {
    "short row": (as_csv([*ALL[:7], ROWS[0][:4], *ALL[7:]]), "line 8 has 4 cells"),
    "long row": (as_csv([*ALL[:7], [*ROWS[0], "x"], *ALL[7:]]), "line 8 has 7 cells"),
    "short and long": (as_csv([*ALL[:7], ROWS[0][:5], [*ROWS[0], "x"], *ALL[7:]]), "line 8 has 5 cells"),
    "short first row": (as_csv([HEADER, ROWS[0][:2], *ROWS]), "line 2 has 2 cells"),
    "cut off": (CLEAN + "12.5,3,Par", "line 42 has 3 cells"),
    "open quote": (as_csv(ALL[:30]) + '1,2,"Paris,2024-01-01,no,3\n' + as_csv(ALL[30:]), "line 31: a quote opens"),
    "cut-off gzip": (gzip.compress(CLEAN.encode())[:-30], "cut off"),
    "empty": ("", "is empty"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load(write(tmp_path_factory.mktemp("clean"), CLEAN), "price")


def test_the_clean_file_is_read_as_written(clean):
    schema, frame = clean
    assert [field.kind for field in schema.fields] == ["number", "number", "category", "date", "category"]
    assert frame["number:area"].to_list() == [float(row[0]) for row in ROWS]
    assert frame["category:city"].to_list() == [row[2] for row in ROWS]
    assert frame["date:listed"].to_list() == [np.datetime64(row[3], "s").astype(int) for row in ROWS]
    assert frame[tables.LABEL].to_list() == [float(row[5]) for row in ROWS]


@pytest.mark.parametrize("name", [*SAME, *SET_ASIDE])
def test_variants_give_the_same_rows(name, clean, tmp_path, caplog):
    content, line = SET_ASIDE.get(name) or (SAME[name], None)
    path = write(tmp_path, content)
    assert_frame_equal(load(path, "price")[1], clean[1])
    assert f"line {line}" in caplog.text if line else not caplog.text
    assert_frame_equal(read(path, clean[0], labels=True, batch_bytes=600), clean[1])


@pytest.mark.parametrize("name", REFUSED)
def test_damage_is_refused_by_line(name, clean, tmp_path):
    content, message = REFUSED[name]
    path = write(tmp_path, content)
    with pytest.raises(BroadloomError, match=message):
        load(path, "price")
    with pytest.raises(BroadloomError, match=message):
        read(path, tables.Schema(clean[0].fields[:1], layout=clean[0].layout), batch_bytes=200)


def test_totals_without_a_label_are_refused(tmp_path):
    sums = [f"{sum(float(row[i]) for row in ROWS):.2f}" if i in (0, 1, 5) else "" for i in range(6)]
    with pytest.raises(BroadloomError, match="line 42 is a row of totals"):
        load(write(tmp_path, CLEAN + as_csv([sums])), "price")


def test_a_stray_word_in_the_first_row_leaves_it_a_row(tmp_path):
    _, frame = load(write(tmp_path, "x,y\nabc,no\n2.5,yes\n3.5,no\n4,yes\n"), "y")
    assert plain(frame["number:x"]) == [None, 2.5, 3.5, 4]


def test_columns_are_matched_by_name(clean, tmp_path):
    rows = [["extra", *(f" {name.upper()} " for name in HEADER[::-1])], *(["?", *row[::-1]] for row in ROWS)]
    assert_frame_equal(read(write(tmp_path, as_csv(rows)), clean[0], labels=True), clean[1])
    with pytest.raises(BroadloomError, match="no column 'area'"):
        read(write(tmp_path, as_csv(row[1:] for row in ALL)), clean[0])


@pytest.mark.parametrize("content", [as_csv(ROWS), "1,2,0\n3,5,1\n4,4,0\n", "red,big\nblue,big\nred,small\nred,big\n"])
def test_a_row_of_data_is_never_taken_for_names(content, tmp_path):
    with pytest.raises(BroadloomError, match=r"no header: line 1.*`names`"):
        tables.open_table(write(tmp_path, content))


@pytest.mark.parametrize("header", ["0,1,2,3", "id,2022,2023,2024", "*,^a$,a.b,", "é,名前,a b,A_B"])
def test_unusual_names(header, tmp_path):
    schema, frame = load(write(tmp_path, header + "\n" + "".join(f"{i % 3}.5,{i}.1,7.{i},{i}.2\n" for i in range(9))))
    assert [field.name for field in schema.fields] == [name or "unnamed_4" for name in header.split(",")]
    assert frame.height == 9


def test_the_layout_is_remembered_without_losing_a_row(clean, tmp_path):
    table = tables.open_table(write(tmp_path, "40,5,made,up,first,line\n" + as_csv(ROWS)), names=HEADER, skip_rows=1)
    schema, frame = tables.load(table, tables.Request("price"))
    assert_frame_equal(frame, clean[1])
    for content in (as_csv(ROWS), CLEAN, "9,5,made,up,first,line\n" + as_csv(ROWS), "junk\n" + as_csv(ROWS)):
        assert_frame_equal(read(write(tmp_path, content), schema, labels=True), frame)
    features = frame.drop(tables.LABEL)
    assert_frame_equal(read(write(tmp_path, as_csv(row[:5] for row in ROWS)), schema), features)
    assert_frame_equal(read(write(tmp_path, as_csv(ROWS[:1])), schema), features[:1])
    with pytest.raises(BroadloomError, match="3 columns and no header"):
        read(write(tmp_path, as_csv(row[:3] for row in ROWS)), schema)


def test_blank_rows_keep_their_place(tmp_path):
    schema, _ = load({"a": [1.5, 2.5], "b": [3.5, 4.5]})
    assert plain(read(write(tmp_path, "a,b\n1,2\n,\n3,4\n"), schema)["number:a"]) == [1, None, 3]
    assert plain(read(write(tmp_path, "a,b\n,\n"), schema)["number:a"]) == [None]
    schema, _ = load({"a": [1.5, 2.5]})
    assert plain(read(write(tmp_path, 'a\n1\n\n3\n""\n'), schema)["number:a"]) == [1, None, 3, None]


def test_every_format_gives_the_same_rows(clean, tmp_path):
    frame = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ndjson(tmp_path / "a.jsonl")
    frame.write_json(tmp_path / "a.json")
    frame.write_excel(tmp_path / "a.xlsx", position="B3")
    frame[:25].write_csv(tmp_path / "part-2.csv")
    frame[25:, ::-1].write_csv(tmp_path / "part-10.csv")
    files = [tmp_path / name for name in ("a.parquet", "a.jsonl", "a.json", "a.xlsx", "part-*.csv")]
    pandas = frame.to_pandas()
    nullable = pandas.convert_dtypes().astype({"city": "category"})
    in_memory = [frame, frame.lazy(), frame.to_arrow(), pandas, nullable, frame.to_dicts(), frame.to_dict()]
    for source in files + in_memory:
        assert_frame_equal(load(source, "price")[1], clean[1])
        assert_frame_equal(read(source, clean[0], labels=True, batch_bytes=2000), clean[1])
    assert_frame_equal(read(frame.row(3, named=True), clean[0], labels=True), clean[1][3])
    assert_frame_equal(read(np.array(ROWS, dtype=object), clean[0], labels=True), clean[1])


def test_nullable_pandas_types_are_plain_types():
    columns = {
        "n": [1, None, 3, 4],
        "s": ["a", None, "b", "a"],
        "c": ["x", "y", None, "x"],
        "b": [True, None, False, True],
    }
    types = {"n": "Int64", "s": "string", "c": "category", "b": "boolean"}
    frame = pd.DataFrame({name: pd.Series(values, dtype=types[name]) for name, values in columns.items()})
    assert_frame_equal(load(frame)[1], load(columns)[1])
    assert_frame_equal(load(pd.DataFrame(columns))[1], load(columns)[1])


def test_tfrecords_that_tensorflow_wrote(tmp_path):
    written = Path(__file__).with_name("examples.tfrecord")  # by write_examples.py
    for path in (written, written.with_suffix(".tfrecord.gz")):
        schema, frame = load(path, "label")
        assert frame["number:x"].to_list() == [i / 4 - 1 for i in range(12)]
        assert plain(frame["number:count"]) == [None if i == 3 else i * i - 5 for i in range(12)]
        assert frame["category:city"].to_list() == ["Orléans", "Paris"] * 6
        assert frame["list:tags"].to_list() == [["a", "b", "c"][: i % 4] for i in range(12)]
        assert schema.target.classes == (0, 1)
    content = written.read_bytes()
    for damaged in (content[:-3], content[:-20] + b"\xff" + content[-19:]):
        with pytest.raises(BroadloomError, match="record 12 is cut off or damaged"):
            load(write(tmp_path, damaged, "bad.tfrecord"))


@pytest.mark.parametrize("seed", range(12))
def test_any_cells_survive_any_block_size(seed, tmp_path):
    rng = random.Random(seed)
    pieces = ["a", "é", "1", ",", '"', "\n", ";", "x y"][: 3 + seed % 6]
    rows = [[str(i), *("k" + "".join(rng.choices(pieces, k=rng.randint(0, 4))) for _ in "ab")] for i in range(300)]
    path = tmp_path / "data.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator=rng.choice(["\n", "\r\n"])).writerows([["i", "a", "b"], *rows])
    table = tables.open_table(path)
    for shares in ([table], pickle.loads(pickle.dumps(table.shards(3)))):
        batches = [b for share in shares for b in share.batches(table.names, (), rng.randint(100, 900))]
        assert [list(row) for b in batches for row in zip(*b.columns.values(), strict=True)] == rows
        assert all(share.fragments for share in shares)


def test_stray_quotes_do_not_swallow_rows(tmp_path):
    _, frame = load(write(tmp_path, 'size,n\n5" disk,1.5\nnone at all,2\n3" disk,3\n'))
    assert frame["category:size"].to_list() == ['5" disk', "none at all", '3" disk']


def test_a_share_knows_its_line_numbers(clean, tmp_path):
    last = tables.open_table(write(tmp_path, as_csv([HEADER, *houses(600), ["1"], *ROWS]))).shards(2)[1]
    with pytest.raises(BroadloomError, match="line 602 has 1 cell"):
        read(last, clean[0])


def test_samples_shares_and_fingerprints(tmp_path):
    frame = pl.DataFrame({"x": np.arange(5000) + 0.5, "y": np.arange(5000) % 2})
    frame.write_csv(tmp_path / "a.csv")
    frame.write_parquet(tmp_path / "a.parquet", row_group_size=700)
    schema, typed = load(frame, "y")
    for source in (frame, tmp_path / "a.csv", tmp_path / "a.parquet"):
        table = tables.open_table(source)
        first, again, other = (load(table.sample(200, seed), "y")[1]["number:x"] for seed in (1, 1, 2))
        assert len(first) == 200 and first.is_sorted() and first.equals(again) and not first.equals(other)
        assert abs(first.mean() - 2500) < 400
        shares = [read(share, schema, labels=True) for share in table.shards(4)]
        assert_frame_equal(pl.concat(shares), typed)
        assert min(map(len, shares)) > 900
        assert table.fingerprint() == tables.open_table(source).fingerprint()
    before = tables.open_table(tmp_path / "a.csv").fingerprint()
    frame.with_columns(pl.col("x").replace(4000.5, 4001.5)).write_csv(tmp_path / "a.csv")
    assert tables.open_table(tmp_path / "a.csv").fingerprint() != before


def test_limits(tmp_path):
    with pytest.raises(BroadloomError, match="limit is 20,000"):
        tables.open_table(write(tmp_path, as_csv([[f"c{i}" for i in range(limits.MAX_COLUMNS + 1)]] * 2)))
    with xlsxwriter.Workbook(tmp_path / "sparse.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "x")
        sheet.write("XFD1048576", 1)
    with pytest.raises(BroadloomError, match="limit of 2 GiB"):
        tables.open_table(tmp_path / "sparse.xlsx")
    long = "x" * (limits.MAX_CELL_BYTES + 1)
    with pytest.raises(BroadloomError, match="line 3: a cell is longer"):
        load(write(tmp_path, f"a,b\n1,y\n2,{long}\n"))
    with pytest.raises(BroadloomError, match=r"row 2: a cell .* longer"):
        load({"a": ["y", long]})
    with pytest.raises(BroadloomError, match=r"row 2.*10,000 values"):
        load({"a": [["y"], ["y"] * (limits.MAX_VALUES_PER_CELL + 1)]})


def test_other_mistakes_name_their_cause(tmp_path):
    cases = [
        (tmp_path / "absent.csv", "no file"),
        (write(tmp_path, "a,b\n", "header.csv"), "no rows"),
        (write(tmp_path, "a,b,a\n1,2,3\n", "twice.csv"), "columns 1 and 3 are both called 'a'"),
        (write(tmp_path, json.dumps({"a": 1}) + '\n{"a": \n', "cut.jsonl"), "line 2 is not valid JSON"),
        (write(tmp_path, b"PAR1\x15\x00", "cut.parquet"), "cut off or damaged"),
        (write(tmp_path, b"PK\x03\x04 nothing", "bad.xlsx"), "as a workbook"),
        ({"a": [1, 2], "b": [1]}, "'b' has 1 values"),
        (np.zeros(3), "2-D array"),
    ]
    for source, message in cases:
        with pytest.raises(BroadloomError, match=message):
            load(source)


def test_another_encoding_can_be_named(tmp_path):
    path = write(tmp_path, "город,n\nКириллица,1\nЮг,2\n".encode("cp1251"))  # noqa: RUF001
    _, frame = tables.load(tables.open_table(path, encoding="cp1251"), tables.Request())
    assert frame["category:город"].to_list() == ["Кириллица", "Юг"]


def test_a_frames_fingerprint_depends_on_its_content_alone():
    rows = {"x": [0.5, None], "n": [1, None], "city": ["York", None], "tags": [["a", "b"], []], "new": [True, None]}
    fingerprint = tables.open_table(pl.DataFrame(rows)).fingerprint()
    assert fingerprint == "f921ace7ffb4189aa4e91798e2dd5638"  # checkpoints hold it
    for name, cells in rows.items():
        assert tables.open_table(pl.DataFrame(rows | {name: cells[::-1]})).fingerprint() != fingerprint


def test_a_workbooks_times_may_fall_on_midnight(tmp_path):
    times = pd.DataFrame({"seen": pd.date_range("2024-01-01", periods=60, freq="7h")[::-1], "n": range(60)})
    times.to_excel(tmp_path / "times.xlsx", index=False, engine="xlsxwriter")
    assert load(tmp_path / "times.xlsx")[1].equals(load(times)[1])


def raw_cells(source):
    table = tables.open_table(source)
    return {name: [cell for batch in table.batches([name]) for cell in batch.columns[name]] for name in table.names}


@pytest.mark.parametrize("below", ["", "\n"], ids=["regular", "with an empty line"])
def test_spaces_after_a_doubled_quote_belong_to_the_cell(below, tmp_path):
    path = write(tmp_path, f'x,size\n1,"5"" , 6"""\n{below}2,small\n')
    assert raw_cells(path)["size"] == ['5" , 6"', "small"]


def test_spaces_after_a_closing_quote_are_dropped(tmp_path):
    path = write(tmp_path, 'a,b,c,x\n"" ,"" ,"6""" ,1\n"p" , "q\nr" ,"""" ,"2" \n')
    assert raw_cells(path) == {"a": [None, "p"], "b": [None, "q\nr"], "c": ['6"', '"'], "x": ["1", "2"]}


def test_masked_values_are_missing():
    array = np.ma.masked_equal([[1.5, -999], [-999, 4]], -999)
    assert raw_cells(array) == {"x0": [1.5, None], "x1": [None, 4]}
    columns = {"word": np.ma.masked_equal(["a", "?"], "?"), "unmasked": np.ma.array([1, 2])}
    assert raw_cells(columns) == {"word": ["a", None], "unmasked": [1, 2]}


@pytest.mark.parametrize("frequency", ["15min", "2D", "2W"])
def test_periods_of_several_units_are_read_as_their_starts(frequency, tmp_path):
    periods = pd.period_range("2021-03-10", periods=3, freq=frequency)
    pd.DataFrame({"when": periods}).to_parquet(path := tmp_path / "rows.parquet")
    assert list(pd.to_datetime(raw_cells(path)["when"])) == list(periods.start_time)


def test_skip_rows_may_be_a_numpy_integer(tmp_path):
    assert tables.open_table(write(tmp_path, "a,b\nx,y\n1,2\n"), skip_rows=np.int64(1)).names == ("x", "y")
