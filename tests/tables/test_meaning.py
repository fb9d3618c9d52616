"""What columns, cells and labels are taken to mean."""

import dataclasses
import json
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from table_helpers import column, load, plain, read, write

import broadloom as bl
from broadloom import tables
from broadloom.errors import BroadloomError
from broadloom.storage import migrations
from broadloom.tables import LABEL, WEIGHT, Hint
from broadloom.tables.parse.durations import parse_duration


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e+05", "-2.5E-1", "+3", ".5"], [1e5, -0.25, 3, 0.5]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234", "0,5"], [1234.5, 1234, 0.5]),
        (["1\u00a0234,5", "1,234", "7"], [1234.5, 1.234, 7]),
        (["1'234.5", "$1,000", "-$3", "5 €", "EUR 7.25"], [1234.5, 1000, -3, 5, 7.25]),
        (["(4.5)", "4-", "\u22124", "\uff14", "12.5%"], [-4.5, -4, -4, 4, 12.5]),
        (["1.5 kg", "20 kg", "3"], [1.5, 20, 3]),
        (["1.5", "2", " ", "NA", "n/a", "?", "NULL", "#N/A", "-", "inf", "NaN"], [1.5, 2] + [None] * 9),
        (["1000000000.001", "1000000000.002"], [1000000000.001, 1000000000.002]),
    ],
)
def test_numbers(cells, expected):
    field, values = column(cells)
    assert (field.kind, values) == ("number", expected)


def test_a_doubtful_comma_is_settled_by_the_file_or_refused(tmp_path):
    assert load(write(tmp_path, "a;b\n1,234;0,5\n2,500;1,5\n"))[1]["number:a"].to_list() == [1.234, 2.5]
    assert load(write(tmp_path, "a;b\n1.200;0,5\n2.500;1,5\n"))[1]["number:a"].to_list() == [1200, 2500]
    assert load(write(tmp_path, 'a,b\n"1,234",1\n"2,500",2\n'))[1]["number:a"].to_list() == [1234, 2500]
    path = write(tmp_path, "a;b\n1,234;1\n2,500;2\n")
    with pytest.raises(BroadloomError, match="'1,234' marks decimals or thousands"):
        load(path)
    schema, frame = load(path, hints={"a": Hint(decimal=",")})
    assert frame["number:a"].to_list() == [1.234, 2.5]
    assert read({"a": "3,125", "b": 1}, schema)["number:a"].item() == 3.125


def test_a_file_with_points_after_training_with_commas(tmp_path):
    schema, _ = load(write(tmp_path, "a;b\n1,25;0,5\n2,5;1,5\n"))
    assert read(write(tmp_path, "a,b\n1.125,0.5\n"), schema).row(0) == (1.125, 0.5)
    assert read(write(tmp_path, "a,b\n1.125,2\n"), schema).row(0) == (1.125, 2)
    assert read(write(tmp_path, "a;b\n1,125;2\n"), schema).row(0) == (1.125, 2)
    assert read({"a": "1.125", "b": 2}, schema).row(0) == (1.125, 2)


@pytest.mark.parametrize("at", [3, 900])
def test_unparsable_values_are_reported_with_their_lines(at, tmp_path, caplog):
    cells = [f"{value:.2f}" for value in np.random.default_rng(0).normal(size=1000)]
    cells[at] = "about 3"
    schema, frame = load(write(tmp_path, "x,k\n" + "".join(f"{cell},a\n" for cell in cells)))
    assert plain(frame["number:x"]) == [None if i == at else float(cell) for i, cell in enumerate(cells)]
    assert "'about 3' (" in caplog.text and f"line {at + 2})" in caplog.text
    assert plain(read({"x": "about 3"}, schema)["number:x"]) == [None]


def test_an_unreadable_column_is_an_error_and_new_missing_values_are_counted(caplog):
    schema, _ = load({"age": [30.5, 40, 50], "day": ["2024-01-01", "2024-01-02", "2024-02-01"]})
    for rows in ({"age": "old", "day": None}, {"age": [1, 2], "day": ["soon", "45"]}):
        with pytest.raises(BroadloomError, match=r"should hold (numbers|dates).*row 1"):
            read(rows, schema)
    assert plain(read({"age": [None, 3], "day": ["2024-01-01"] * 2}, schema)["number:age"]) == [None, 3]
    assert "none in training: 'age' (1)." in caplog.text


WORDS = "red quiet sunny flat house garden near park old new big small".split()  # noqa: SIM905


def columns_with_their_kinds():
    rng = np.random.default_rng(0)

    def drawn(values, n=600):
        return [values[i] for i in rng.integers(0, len(values), n)]

    return {
        "diagnosis": (drawn(["250.83", "428", "414", "786", "401", "38", "V57", "276", "996", "8"]), ["category"]),
        "children": (drawn(["0", "1", "2", "3+"]), ["category"]),
        "income": (drawn([*map(str, range(100, 180)), *["unknown"] * 20]), ["number"]),
        "zipcode": (drawn([98001, 98002, 98178]), ["category"]),
        "plant": (drawn(["007", "7", "120"]), ["category"]),
        "f1": (drawn(rng.integers(117_000, 120_000, 40)), ["category", "number"]),
        "f2": (rng.integers(117_000, 120_000, 300)[(rng.zipf(1.3, 600) - 1) % 300], ["category", "number"]),
        "Store": (drawn(range(1, 20)), ["category", "number"]),
        "user_id": (drawn(range(100)), ["category"]),
        "limit": (drawn(range(10_000, 90_000, 10_000)), ["number"]),
        "built": (drawn(range(1950, 2020)), ["number"]),
        "created": (rng.integers(1.7e9, 1.71e9, 600), ["number"]),
        "stamp": (rng.integers(1.7e18, 1.71e18, 600), ["number"]),
        "x": (range(600), ["number"]),
        "flag": (drawn([1, None]), ["category"]),
        "day": (drawn([20240131, 20240201, 20231225]), ["date"]),
        "sale date": (drawn(range(45000, 45300)), ["date"]),
        "description": ([" ".join(drawn(WORDS, 6)) for _ in range(600)], ["text"]),
        "title": (drawn([" ".join(drawn(WORDS, 3)) for _ in range(150)]), ["category", "text"]),
        "tags": (["|".join(drawn(WORDS, 1 + i % 3)) for i in range(600)], ["list"]),
        "topics": ([", ".join(drawn(WORDS, 1 + i % 3)) for i in range(600)], ["list"]),
        "place": (drawn(["Paris, France", "Lyon, France", "Rome, Italy"]), ["category"]),
        "id": (range(600), "identifier"),
        "customer": ([f"{i:04}-VHVEG" for i in range(600)], "identifier"),
        "long": ([str(value) for value in rng.integers(0, 2**64, 600, np.uint64)], "identifier"),
        "same": (["Lyon", "lyon "] * 300, "constant"),
        "nothing": (["", "?"] * 300, "all blank"),
    }


def test_kinds():
    cases = columns_with_their_kinds()
    schema, frame = load({name: list(values) for name, (values, _) in cases.items()})
    found = {name: [field.kind for field in schema.fields if field.name == name] for name in cases} | schema.left_out
    assert found == {name: expected for name, (_, expected) in cases.items()}
    saved = json.dumps(schema.to_dict())
    assert tables.Schema.from_dict(json.loads(saved)) == schema and "VHVEG" not in saved
    described = {row["name"]: row for row in json.loads(json.dumps(tables.describe(schema, frame)))}
    assert list(described) == list(cases)
    assert described["flag"]["blanks"] == cases["flag"][0].count(None) and described["zipcode"]["distinct"] == 3


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Paris", "paris ", "PARIS", "Paris.", "Paris", "Lyon"], ["Paris"] * 5 + ["Lyon"]),
        (["TRUE", "true", "true", "false"], ["true", "true", "true", "false"]),
        (["é", "e\u0301", "e"], ["é", "é", "e"]),
        (["1", "1.0", " 1", "a"], ["1", "1", "1", "a"]),
        (["1", "1e+00", "2.50", "NA"], ["1", "1", "2.5", None]),
        (["007", "7", "07"], ["007", "7", "07"]),
        (["1e88", "1e089", "05db"], ["1e88", "1e089", "05db"]),
        (["aB3x", "Ab3X", "ab3x"], ["aB3x", "Ab3X", "ab3x"]),
        (["a", "A", "b", "B"], ["a", "A", "b", "B"]),
        (["M", "m", "M", "F", "f", "F"], ["M", "M", "M", "F", "F", "F"]),
        (["NA", "None", "EU", "?", "", "n/a"], ["NA", "None", "EU", None, None, None]),
    ],
)
def test_categories(cells, expected):
    field, values = column(cells, kind="category")
    assert values == expected == [field.canonical(cell) for cell in cells]


def test_codes_are_one_value_in_any_type():
    schema, _ = load({"code": [1, 2, 3] * 3, "zip": ["02134", "10001", "94110"] * 3})
    for code in (1, 1.0, "1", "1.0", np.int8(1)):
        assert read({"code": code, "zip": 2134}, schema).row(0) == ("1", "02134")
    assert read(pd.DataFrame({"code": [1, None], "zip": [10001, None]}), schema).rows() == [
        ("1", "10001"),
        (None, None),
    ]


@pytest.mark.parametrize("first", [2**24, 2**53, 2**64 + 2])
def test_long_ids_stay_distinct(first, tmp_path):
    ids = [first, first + 1] * 20
    for source in ({"k": ids}, write(tmp_path, "k\n" + "\n".join(map(str, ids)))):
        assert load(source)[1]["category:k"].to_list() == [str(value) for value in ids]


MARCH_4 = 1709510400


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        *((cell, 0) for cell in ("2024/3/4", "4 March 2024", "Mar 4th, 2024", "04-Mar-24", "20240304")),
        *((cell, 45000) for cell in ("2024-03-04 12:30", "20240304T123000", "2024-03-04T12:30:00Z")),
        *((cell, 45000) for cell in ("2024-03-04T14:30:00+02:00", "Mon, 04 Mar 2024 07:30:00 EST")),
        ("March 4, 2024 12:30 AM", 1800),
        ("2024-03-04 00:00:00.250", 0.25),
    ],
)
def test_dates(cell, seconds, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    time.tzset()
    try:
        assert column([cell, None], kind="date")[1] == [MARCH_4 + seconds, None]
    finally:
        monkeypatch.undo()
        time.tzset()


def test_declared_date_formats_and_zones():
    assert column([24030401, 24030402], format="%y%m%d%H")[1] == [MARCH_4 + 3600, MARCH_4 + 7200]
    assert column([MARCH_4 * 1000], kind="date")[1] == [MARCH_4]
    assert column(["03/04/2024"], format="month-first")[1] == [MARCH_4]
    assert column(pd.Series(pd.date_range("2024-03-04 09:00", periods=2, tz="Asia/Tokyo")))[1][0] == MARCH_4


def test_the_order_of_day_and_month(tmp_path):
    schema, _ = load({"d": ["04/03/2024", "13/04/2024"]})
    assert read({"d": "04/03/2024"}, schema).item() == MARCH_4
    late_proof = write(tmp_path, "d\n" + "03/04/2024\n" * 300 + "04/13/2024\n" * 25)
    assert read(late_proof, schema, batch_bytes=500)[0].item() == MARCH_4
    with pytest.raises(BroadloomError, match="day or the month first"):
        load({"d": ["03/04/2024", "05/04/2024"]})
    with pytest.raises(BroadloomError, match="day or the month first"):
        read({"d": "03/04/2024"}, load({"d": ["2024-01-01", "2024-01-02"]})[0])
    with pytest.raises(BroadloomError, match=r"13/04/2024.*04/13/2024"):
        load({"d": ["13/04/2024", "04/13/2024"]})


@pytest.mark.parametrize("gap", "/.-")
def test_the_order_is_never_guessed_from_the_punctuation(gap):
    def spelt(*cells):
        return [cell.replace("/", gap) for cell in cells]

    monthly = spelt("03/04/2024", "04/04/2024", "05/04/2024")
    with pytest.raises(BroadloomError, match="day or the month first"):
        load({"d": monthly})
    assert column([*monthly, *spelt("04/13/2024")])[1][0] == MARCH_4
    assert column(spelt("04/03/2024", "13/04/2024"))[1][0] == MARCH_4


def test_a_files_other_dates_settle_the_order(tmp_path):
    due, day_first, month_first = ["04.03.2024", "04.04.2024"], ["13.04.2024", None], ["04.13.2024", None]
    schema, frame = load({"due": due, "paid": ["13.04.2024", "14.04.2024"]})
    assert frame["date:due"][0] == MARCH_4
    american = write(tmp_path, "due,paid\n" + "".join(f"03.04.2024,04.{day}.2024\n" for day in (13, 14, 15)))
    assert read(american, schema)["date:due"][0] == MARCH_4
    with pytest.raises(BroadloomError, match=r"'due'.*day or the month first"):
        load({"due": due, "paid": day_first, "sent": month_first})


def test_text_and_lists():
    words = column(["Senior C-level, CAFÉ's!", "東京 tower", None, "n/a"], kind="text")[1]
    assert words == [["senior", "c", "level", "café", "s"], ["東", "京", "tower"], [], []]
    expected = [["a", "b"], ["a"], [], ["b", "b"]]
    for cells in (["a| b", "a|", None, "b|b"], ['["a", "b"]', "['a']", "[]", '["b","b"]'], expected):
        assert column(cells, kind="list")[1] == expected


def test_a_printed_list_keeps_the_commas_and_quotes_in_its_items():
    items = ["Paris, TX", "O'Neil", 'a "b", c', "both ' and \"", "back\\slash", "plain"]
    postgres = "{" + ",".join(json.dumps(item) for item in items[:-1]) + ",plain}"
    cells = [json.dumps(items), repr(items), str(np.array(items)), postgres]
    schema, frame = load({"x": cells}, hints={"x": Hint(kind="list")})
    assert frame["list:x"].to_list() == [items] * 4
    assert column(["['90s music, o'neil, rock]"], kind="list")[1] == [["90s music", "o'neil", "rock"]]
    stored = json.loads(json.dumps(schema.to_dict()))
    migrations._schema_to_3(stored)
    older = tables.Schema.from_dict(stored)
    assert read({"x": ["['a, b', 'c']"]}, older)["list:x"].to_list() == [["a", "b", "c"]]


def test_an_hour_that_no_clock_has_is_not_read():
    times = ["1:00 pm", "13:00 PM", "12:00 am", "45:00 pm", "13:00 am"]
    assert [parse_duration(each) for each in times] == [46800, 46800, 0, None, None]
    schema = load({"x": ["2024-03-04 1:00 pm", "2024-03-25 2:00 pm"]})[0]
    found = plain(read({"x": ["2024-03-04 13:00 pm"] * 50 + ["2024-03-04 45:00 pm"]}, schema)["date:x"])
    assert found[-2:] == [MARCH_4 + 46800, None]


@pytest.mark.parametrize(
    "classes", [(0, 1), ("no", "yes"), (False, True), (-1, 1), ("stay", "Yes"), ("not fraud", "fraud"), (0.0, 1.0)]
)
def test_the_positive_class_does_not_depend_on_frequency(classes):
    for indices in ([0] * 7 + [1] * 3, [1] * 7 + [0] * 3):
        schema, frame = load({"y": [classes[i] for i in indices]}, "y")
        assert repr(schema.target.classes) == repr(classes) and frame[LABEL].to_list() == indices
    flipped, frame = load({"y": list(classes)}, "y", positive_class=str(classes[0]))
    assert flipped.target.classes == classes[::-1] and frame[LABEL].to_list() == [1, 0]


def test_classes_and_tasks(tmp_path, caplog):
    schema, _ = load(write(tmp_path, "x,y\n" + "1,9\n2,3\n3,10\n" * 100 + "4,7\n"), "y")
    assert repr(schema.target.classes) == "(3, 7, 9, 10)" and "taken as classes" in caplog.text
    assert 'give `task="regression"`' in caplog.text
    assert load({"y": range(100)}, "y")[0].target.task == "regression"
    assert plain(load({"y": ["yes ", "no", "NA", None]}, "y")[1][LABEL]) == [1, 0, None, None]
    assert load({"y": ["EU", "NA", "AS"]}, "y")[0].target.classes == ("AS", "EU", "NA")
    named, _ = load({"y": [0, 1, 2]}, "y", class_names=["low", "mid", "high"])
    assert read({"y": ["high", "1"]}, named, labels=True)[LABEL].to_list() == [2, 1]


@pytest.mark.parametrize(
    ("labels", "markers", "task"),
    [
        ([0, 1, 0.5] * 20, [0.5], "binary"),
        ([*range(20), 77] * 5, [77], "multiclass"),
        ([1, 2, 3, -99.9] * 20, [], "regression"),
    ],
)
def test_the_task_goes_by_the_sentinels_that_the_user_declares(labels, markers, task):
    schema, frame = load({"y": labels}, "y", hints={"y": Hint(markers=markers)})
    assert schema.target.task == task
    assert frame[LABEL].is_nan().to_list() == [label in markers for label in labels]


def test_test_labels_are_mapped_or_reported(caplog):
    schema, _ = load({"y": ["<=50K", ">50K"]}, "y")
    assert plain(read({"y": [">50K.", "<=50k", "other"]}, schema, labels=True)[LABEL]) == [1, 0, None]
    assert "'>50K.' as '>50K'" in caplog.text and "'other' (the table, row 3)" in caplog.text
    with pytest.raises(BroadloomError, match="none of the classes"):
        read({"y": [0, 1]}, schema, labels=True)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["yes", "Yes"], {}, "only one class"),
        ([None, ""], {}, "missing in every row"),
        ([f"u{i}" for i in range(50)], {}, "looks like an identifier"),
        ([f"u{i // 3}" for i in range(30_006)], {}, "limit is 10,000 classes"),
        (["a", "b"], {"task": "regression"}, "Regression needs numbers"),
        (["a", "b", "c"], {"task": "binary"}, "needs two"),
        (["a", "b"], {"positive_class": "c"}, "no class 'c'"),
        ([0, 1], {"class_names": ["a"]}, "one name for each"),
        ([0, 1], {"needs": (("y", "number"),)}, "is the target"),
        ([0, 1], {"hints": {"yy": Hint("ignore")}}, "no column 'yy'.*Did you mean 'y'"),
    ],
)
def test_bad_targets(labels, options, message):
    with pytest.raises(BroadloomError, match=message):
        load({"y": labels}, "y", **options)


def test_weights():
    schema, frame = load({"x": [1.5, 2], "w": [0, 2.5], "y": [0, 1]}, "y", weight="W")
    assert [field.name for field in schema.fields] == ["x"] and frame[WEIGHT].to_list() == [0, 2.5]
    assert read({"x": 1}, schema).columns == ["number:x"]
    assert WEIGHT not in read({"x": 1, "y": 0}, schema, labels=True)
    for bad in (-1, None, "heavy"):
        with pytest.raises(BroadloomError, match=r"Weight column 'w'.*row 2"):
            load({"w": [1, bad], "y": [0, 1]}, "y", weight="w")


def test_needs_add_fields():
    columns = {"Age": [20, 30], "id": [1, 2], "tags": [["a"], ["b"]], "shares": ["0.5|2", "1"]}
    needs = (("age", "category"), ("id", "category"), ("tags", "category"), ("shares", "number"))
    schema, frame = load(columns, needs=needs)
    found = [schema.field(*need) for need in needs]
    assert [field.key for field in found] == ["category:Age", "category:id", "list:tags", "list:shares"]
    assert [field.inferred for field in found[:3]] == [False, False, True]
    assert frame["number:Age"].to_list() == [20, 30] and frame["list:shares"].to_list() == [["0.5", "2"], ["1"]]
    narrowed = dataclasses.replace(schema, fields=(found[0],))
    assert read({"age": 20.0, "note": "007"}, narrowed, keep=["note"]).to_dicts() == [
        {"category:Age": "20", "keep:note": "007"}
    ]


def test_streamed_training_knows_the_missing_values_that_its_sample_missed(monkeypatch, caplog):
    monkeypatch.setattr("broadloom.tables.inference.training_rows._STREAM_SAMPLE_ROWS", 1000)
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(20_000, 3)), ["gappy", "full", "y"])
    frame[778, "gappy"] = None
    sampled = tables.infer_schema_streaming(tables.open_table(frame), tables.Request("y"), batch_bytes=1 << 18)
    assert not sampled.field("gappy").had_missing
    model = bl.train(frame, "y", model="linear", epochs=1, memory_limit=1 << 20)
    model.predict({"gappy": [None, 1.0] * 100, "full": [None, 1.0] * 100})
    assert "none in training: 'full' (100)." in caplog.text


def test_what_a_sample_misses_is_decided_on_all_rows(tmp_path):
    n = 260_000
    row = np.arange(n)
    frame = pl.DataFrame(
        {
            "rare": np.where(row == 777, 2.5, 1.5),
            "visitor": pl.Series(row % (n - 30_000)).cast(pl.String) + "v",
            "token": pl.Series(row).cast(pl.String) + "t",
            "city": pl.Series(["Paris", "Lyon"]).gather(row % 2).scatter([5, 6, 7], ["Nice", "nice", "Nice"]),
            "y": pl.Series(["a", "b"]).gather(row % 2).scatter(12_345, "c"),
        }
    )
    frame.write_csv(tmp_path / "large.csv")
    table = tables.open_table(tmp_path / "large.csv")
    loaded, typed = tables.load(table, tables.Request("y"))
    streamed = tables.infer_schema_streaming(table, tables.Request("y"), batch_bytes=1 << 21)
    for schema in (loaded, streamed):
        assert [field.key for field in schema.fields] == ["number:rare", "category:visitor", "category:city"]
        assert schema.left_out == {"token": "identifier"} and schema.target.classes == ("a", "b", "c")
    assert typed["category:city"][5:8].to_list() == ["Nice"] * 3
    assert_frame_equal(read(table, loaded, labels=True), typed)


def test_sentences_with_a_bar_in_them_are_text_and_a_few_recurring_phrases_are_a_list():
    rng = np.random.default_rng(0)
    sentences = [" ".join(f"w{i}" for i in rng.integers(300, size=8)) for _ in range(200)]
    rows = {
        "headline": [sentence + (" | The Paper" if i % 2 else "") for i, sentence in enumerate(sentences)],
        "reasons": ["|".join(rng.choice(sentences[:6], 1 + i % 3, replace=False)) for i in range(200)],
    }
    assert [field.kind for field in tables.load(tables.open_table(rows), tables.Request())[0].fields] == [
        "text",
        "list",
    ]
