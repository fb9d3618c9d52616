"""The same made-up rows mean the same in every container, alone and in a batch."""

import asyncio
import datetime
import decimal
import gzip
import json
import os
import pickle
import random
import zlib

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from containers import CONTAINERS, TYPES, example, json_rows, message, random_rows, tfrecord
from polars.testing import assert_frame_equal
from table_helpers import load, plain, read, write

import broadloom as bl
from broadloom import tables
from broadloom.deploy.serving.app import App
from broadloom.deploy.serving.reloading import ModelFile
from broadloom.errors import BroadloomError

# One row of these cannot show the order of its day and month, or its decimal mark.
LOCAL_EXPORTS = ("American CSV", "German CSV")
# These lose the zone, so that a model trained on them goes by the local clock, which JSON's UTC does not show.
WITHOUT_ZONES = (*LOCAL_EXPORTS, "workbook")
IN_UTC = ("JSON", "JSON Lines")


def served(model, path):
    """A function that predicts rows through the server's application."""
    model.save(path)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(App(ModelFile(path), None)), base_url="http://localhost")
    return lambda rows: asyncio.run(client.post(f"/v1/models/{path.stem}:predict", json={"instances": rows}))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_ROUNDS", len(CONTAINERS)))))
def test_every_container_gives_one_prediction(seed, tmp_path):
    rng = random.Random(seed)
    trained_on = list(CONTAINERS)[seed % len(CONTAINERS)]
    names = [name for name in TYPES if rng.random() < 0.7 or name == "dose"]
    if trained_on in WITHOUT_ZONES + IN_UTC:
        names = [name for name in names if name != "stamped"]
    source = CONTAINERS[trained_on](random_rows(rng, names, 150), tmp_path / "train")
    model = bl.train(source, "y", model="linear", epochs=2, split="none", progress=False)
    assert set(model.schema.fields_by_column) == set(names)

    rows = random_rows(rng, names, 70)
    expected = model.predict(CONTAINERS["columns"](rows, None))
    assert len(np.unique(expected)) > 60
    alone = rng.sample(range(len(rows)), 2)
    for index, (name, contain) in enumerate(CONTAINERS.items()):
        found = model.predict(contain(rows, tmp_path / f"all{index}"))
        np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=name)
        for row in alone if name not in LOCAL_EXPORTS else ():
            found = model.predict(contain([rows[row]], tmp_path / f"one{index}"))
            np.testing.assert_allclose(found, expected[[row]], atol=1e-4, err_msg=f"{name}, alone")
    ask = served(model, tmp_path / "model.blm")
    for chosen in (range(len(rows)), *([row] for row in alone)):
        reply = ask(json_rows([rows[row] for row in chosen])).json()
        np.testing.assert_allclose(reply["predictions"], expected[list(chosen)], atol=1e-4)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_values_that_were_put_in(container, tmp_path):
    rows = random_rows(random.Random(0), list(TYPES), 120)
    _, frame = load(CONTAINERS[container](rows, tmp_path / "rows"), "y")
    epoch = datetime.datetime(1970, 1, 1)
    meanings = {
        **{f"number:{name}": float for name in ("dose", "ratio", "income", "share", "home.area")},
        **{f"category:{name}": str for name in ("town", "brand_code", "home.city")},
        "date:day": lambda day: (day - epoch.date()).total_seconds(),
        "date:seen": lambda moment: (moment - epoch).total_seconds(),
        "number:wait": lambda length: length.total_seconds(),
        "number:opens": lambda time: 3600 * time.hour + 60 * time.minute,
    }
    if container not in WITHOUT_ZONES:
        meanings["date:stamped"] = lambda moment: moment.timestamp()
    for key, meaning in meanings.items():
        values = [row[key.partition(":")[2]] for row in rows]
        assert plain(frame[key]) == [None if value is None else meaning(value) for value in values], key
    assert frame["list:tags"].to_list() == [row["tags"] or [] for row in rows]


def test_a_neighbour_in_a_request_changes_no_answer(tmp_path):
    days = [f"{day:02}/03/2024" for day in range(1, 29)] * 3
    rows = {"income": [f"{20_000 + 900 * i:,}" for i in range(84)], "day": days, "y": np.arange(84) / 3}
    model = bl.train(rows, "y", model="linear", epochs=5, split="none", progress=False)
    ask = served(model, tmp_path / "model.blm")
    row = {"income": "84,300", "day": "04/03/2024"}
    expected = model.predict({"income": 84_300, "day": "2024-03-04"})[0]
    for neighbours in ([], [{"income": "12,50", "day": "03/28/2024"}] * 5, [{"income": True, "day": 45_000}]):
        assert ask([row, *neighbours]).json()["predictions"][0] == pytest.approx(expected, abs=1e-4)
    reply = ask([row, *[{"income": 1, "day": "03/28/2024"}] * 30])
    assert reply.status_code == 400 and "'04/03/2024' could be read in two ways" in reply.json()["error"]


def test_float32_predicts_as_its_decimal():
    rng = np.random.default_rng(0)
    level = rng.integers(1, 9, 600)
    rows = pd.DataFrame({"dose": level / 10, "y": rng.normal(0, 10, 9)[level]})
    learnt = bl.bucketized(bl.numeric("dose"), quantiles=16)
    for column in (learnt, bl.bucketized(bl.numeric("dose"), boundaries=[0.3, 0.7])):
        model = bl.train(rows.astype({"dose": "float32"}), "y", model=bl.Linear([column]), epochs=3, progress=False)
        np.testing.assert_array_equal(model.predict(rows.astype({"dose": "float32"})), model.predict(rows))
    model = bl.train(rows, "y", model=bl.Linear([learnt]), epochs=3, progress=False)
    widened = rows["dose"].astype("float32").tolist()  # as a client sends float32 in JSON
    np.testing.assert_array_equal(model.predict({"dose": widened}), model.predict(rows))


def test_a_declared_category_of_codes_is_a_category(tmp_path):
    codes = [1, 2, 3, 4] * 10
    frame = pd.DataFrame({"brand": pd.Categorical(codes), "grade": pd.Categorical(codes, ordered=True)})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet", pa.Table.from_pandas(frame), tables.open_table(frame).sample(30)):
        assert [field.key for field in load(source)[0].fields] == ["category:brand", "category:grade", "number:grade"]
    for source in (tables.columns_of(frame[["brand"]]), {"brand": pl.Series(map(str, codes), dtype=pl.Categorical)}):
        assert [field.key for field in load(source)[0].fields] == ["category:brand"]
    assert load({"y": pd.Categorical(list(range(30)) * 4)}, "y")[0].target.classes == tuple(range(30))


def test_a_saved_index_is_no_feature(tmp_path):
    frame = pd.DataFrame({"x": np.arange(40) / 4}).sample(30, random_state=0)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.rename_axis("row").to_parquet(tmp_path / "named.parquet")
    again = pd.read_csv(tmp_path / "a.csv")
    for source in (*tmp_path.iterdir(), again, frame.reset_index(), pa.Table.from_pandas(frame)):
        schema, typed = load(source)
        assert [field.name for field in schema.fields] == ["x"]
        assert_frame_equal(read(frame, schema), typed)
    assert_frame_equal(read(frame.to_numpy(), load(again)[0]), typed)
    assert_frame_equal(read(frame.set_index("x"), schema), typed)


def test_partition_folders_are_columns(tmp_path):
    regions = ["north", "south/west", None] * 4
    frame = pd.DataFrame({"x": np.arange(12) + 0.5, "region": regions, "y": [0, 1] * 6})
    sales = tmp_path / "run=1" / "sales"
    frame.to_parquet(sales, partition_cols=["region", "y"])
    write(sales, "", "_SUCCESS")
    for source in (sales, sales / "*" / "*" / "*.parquet", sales / "*", sorted(sales.rglob("*.parquet"))):
        schema, typed = load(source, "y")
        assert schema.layout.names == ("x", "region", "y") and schema.target.classes == (0, 1)
        typed = typed.sort("number:x")
        assert typed["category:region"].to_list() == regions and typed[tables.LABEL].to_list() == [0, 1] * 6
    one_file = next((sales / "region=north").rglob("*.parquet"))
    assert set(read(one_file, schema)["category:region"]) == {"north"}


def test_subfolders_are_read_and_empty_shards_pass(tmp_path):
    (tmp_path / "later" / "still").mkdir(parents=True)
    (tmp_path / "_temporary").mkdir()
    write(tmp_path, "", "0.csv")
    write(tmp_path, "x\n1.5\n2.5\n", "1.csv")
    write(tmp_path, "x\n", "2.csv")
    write(tmp_path, gzip.compress(b""), "3.csv.gz")
    write(tmp_path, "\n\n", "4.csv")
    write(tmp_path / "later" / "still", "x\n3.5\n")
    write(tmp_path / "_temporary", "x\n9.5\n")
    (tmp_path / "later" / "loop").symlink_to(tmp_path)
    schema, frame = load(tmp_path)
    assert frame["number:x"].to_list() == [1.5, 2.5, 3.5] == read(tmp_path, schema)["number:x"].to_list()
    with pytest.raises(BroadloomError, match=r"0\.csv is empty"):
        load([tmp_path / "0.csv", tmp_path / "4.csv"])


def test_a_nested_object_may_be_null_or_ignored_as_a_whole():
    rows = [{"home": {"city": "ab"[i % 2], "plot": {"area": i / 4}}, "x": i / 4} for i in range(6)]
    schema, _ = load(rows)
    assert [field.name for field in schema.fields] == ["home.city", "home.plot.area", "x"]
    assert plain(read({"home": None, "x": 1}, schema).to_series(1)) == [None]
    assert list(load(pd.DataFrame(rows), hints={"home": tables.Hint("ignore")})[0].fields_by_column) == ["x"]
    with pytest.raises(BroadloomError, match=r"no column 'home\.city'"):
        read({"x": 1}, schema)


def test_a_model_that_read_objects_as_text_still_gets_their_text():
    schema, frame = load({"home": ["{'city': 'York'}", "{'city': 'Bath'}"]})
    assert_frame_equal(read([{"home": {"city": "York"}}, {"home": {"city": "Bath"}}], schema), frame)


def test_a_table_survives_pickling_and_is_decided_alike_when_streamed(tmp_path):
    rows = random_rows(random.Random(3), list(TYPES), 200)
    for index, contain in enumerate(CONTAINERS.values()):
        table = tables.open_table(contain(rows, tmp_path / str(index)))
        schema, frame = tables.load(table, tables.Request("y"))
        copy = pickle.loads(pickle.dumps(table))
        assert tables.infer_schema_streaming(copy, tables.Request("y"), batch_bytes=20_000) == schema
        assert_frame_equal(read(copy, schema, labels=True, batch_bytes=20_000), frame)


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_what_pandas_writes_as_json(orient, tmp_path):
    frame = pd.DataFrame({"x": [0.5, None, 2.5], "city": ["York", "Bath", "York"]})
    frame["day"] = pd.to_datetime(["2024-03-04", "2024-03-05", "2024-04-01"])
    schema, typed = load(frame)
    for options in ({"date_format": "iso"}, {"date_format": "iso", "indent": 2}):
        frame.to_json(tmp_path / "a.json", orient=orient, **options)
        assert_frame_equal(read(tmp_path / "a.json", schema), typed)
    in_milliseconds = frame.assign(day=frame["day"].dt.as_unit("ms").astype("int64"))
    assert_frame_equal(read(write(tmp_path, in_milliseconds.to_json(orient=orient), "a.json"), schema), typed)
    assert_frame_equal(read(frame.to_dict(), schema), typed)


def test_tfrecord_shards_with_an_optional_feature_zlib_and_an_empty_example(tmp_path, caplog):
    write(tmp_path, tfrecord(map(example, [{}, {"x": 0.1}])), "0.tfrecord")
    write(tmp_path, zlib.compress(tfrecord(map(example, [{"x": 0.2, "w": 3}, {"x": 0.3, "w": 5}]))), "1.tfrecord")
    write(tmp_path, "", "2.tfrecord")
    schema, frame = load(tmp_path)
    assert plain(frame["number:x"]) == [None, 0.1, 0.2, 0.3] and plain(frame["number:w"]) == [None, None, 3, 5]
    assert_frame_equal(read(tmp_path / "0.tfrecord", schema), frame[:2])
    assert "has a value for 'w'" in caplog.text
    with pytest.raises(BroadloomError, match="cut off"):
        load(write(tmp_path, zlib.compress(tfrecord([example({"x": i / 7}) for i in range(999)]))[:-99], "cut"))


FORMATS = {
    "SequenceExample": tfrecord([example({"x": 1}) + message(2, message(1, message(1, b"steps")))]),
    "ARFF": "% made up\n\n@RELATION houses\n@attribute x numeric\n@attribute y {a,b}\n@data\n1,a\n2,b\n",
    "LIBSVM": "+1 1:0.5 7:1\n-1 2:0.25 3:1 9:2\n",
    "XML or HTML": "<?xml version='1.0'?>\n<rows/>\n",
    "bzip2": b"BZh91AY&SY",
}


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats_are_refused_by_name(name, tmp_path):
    with pytest.raises(BroadloomError, match=name):
        load(write(tmp_path, FORMATS[name]))


def test_a_model_given_as_data_is_refused_by_name():
    with pytest.raises(BroadloomError, match="is a Broadloom model"):
        load(os.path.join(os.path.dirname(__file__), "..", "formats", "v1", "columns.blm"))


def test_parquet_types_that_polars_lacks(tmp_path, capfd, monkeypatch):
    when = pd.date_range("2024-01-01 09:00", periods=3, freq="7h", tz="+05:30")
    columns = {
        "wide": pa.array([decimal.Decimal(text) for text in ("1.5", "2.25", "4")], pa.decimal256(60, 20)),
        "doc": pa.array([json.dumps({"a": n}) for n in (1, 1, 2)], pa.json_()),
        "x": [0.5, 1.5, 2.5],
    }
    for table in (pa.table(columns), pa.table(columns | {"when": when})):
        pq.write_table(table, path := tmp_path / f"{table.num_columns}.parquet")
        for source in (path, table):
            schema, frame = load(source)
            assert frame["number:wide"].to_list() == [1.5, 2.25, 4] and "category:doc" in frame.columns
    assert frame["date:when"].to_list() == [moment.timestamp() for moment in when]
    assert_frame_equal(read(table.to_pandas().assign(when=when.tz_localize(None)), schema), frame)
    assert "panic" not in capfd.readouterr().err

    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)  # as without PyArrow
    assert load(tmp_path / "3.parquet", hints={"wide": tables.Hint("ignore")})[1].height == 3
    with pytest.raises(BroadloomError, match=r"Column 'wide' of .* holds decimals"):
        load(tmp_path / "3.parquet")


@pytest.mark.parametrize("frequency", ["Q", "M", "W", "W-WED", "D"])
def test_pandas_periods_are_their_first_days(frequency, tmp_path):
    frame = pd.DataFrame({"when": pd.period_range("2021-01-06", periods=9, freq=frequency)})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (frame, tmp_path / "a.parquet", tmp_path / "a.csv"):
        assert load(source)[1]["date:when"].to_list() == [period.start_time.timestamp() for period in frame["when"]]
