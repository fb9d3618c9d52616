"""Training settles how a column is written, and prediction replays that. All rows are made up."""

import datetime
import json

import numpy as np
import onnxruntime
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

INCOMES = np.random.default_rng(0).integers(1000, 99_000, 600).tolist()
GROUPED = [f"{income:,}" for income in INCOMES]


def seconds(*parts):
    return datetime.datetime(*parts, tzinfo=datetime.UTC).timestamp()


def values(schema, cells):
    """What a schema of one column makes of these cells, which must be the same for each cell alone."""
    (field,) = schema.fields
    together = plain(read({field.name: cells}, schema)[field.key])
    assert together == [plain(read([{field.name: cell}], schema)[field.key])[0] for cell in cells]
    return together


def trained(cells, name="x", **hint):
    return load({name: cells}, hints={name: Hint(**hint)})[0]


def as_file(folder, columns, separator=","):
    return write(folder, pl.DataFrame(columns).write_csv(separator=separator))


# Decimal marks


@pytest.mark.parametrize("odd_column", ["income", "rooms", "y"])
def test_one_odd_cell_leaves_the_others_alone(odd_column, tmp_path):
    clean = {"income": GROUPED, "rooms": [str(1 + i % 5) for i in range(600)], "y": GROUPED}
    odd = clean | {odd_column: [*clean[odd_column][:-1], "12,50"]}
    schema, expected = load(clean, "y")
    for source in (odd, as_file(tmp_path, odd)):
        for frame in (load(source, "y")[1], read(source, schema, labels=True, batch_bytes=2000)):
            assert_frame_equal(frame[:-1], expected[:-1])
            assert 12.5 in frame.row(-1)
    assert expected[LABEL].to_list() == INCOMES


def test_one_odd_cell_changes_no_columns_kind():
    assert column([*(f"{i}.5 kg" for i in range(60)), "3 lb"])[1] == [*np.arange(60) + 0.5, None]
    assert column([*map(str, range(900, 1200, 3)), "0950"])[1] == [*range(900, 1200, 3), 950]
    assert column([*map(str, [10001, 94110] * 50), "02134"])[1][-1] == "02134"
    assert values(trained([*["Yes", "No"] * 9, "maybe"]), [True, 0, "Maybe"]) == ["Yes", "No", "maybe"]


def test_thousands_of_a_whole_column_stay_thousands_beside_decimal_commas(tmp_path):
    schema, expected = load({"income": GROUPED, "rate": [2.5, 1.5] * 300})
    assert_frame_equal(read(as_file(tmp_path, {"income": GROUPED, "rate": ["2,5", "1,5"] * 300}), schema), expected)


def test_a_column_that_mixes_both_marks_is_refused_by_its_cell():
    with pytest.raises(BroadloomError, match=f"comma in '{GROUPED[0]}' marks decimals or thousands"):
        load({"x": GROUPED + ["12,50"] * 12})


def in_german(columns):
    return {name: [cell.translate(str.maketrans(",.", ".,")) for cell in cells] for name, cells in columns.items()}


@pytest.mark.parametrize("decimals", [3, 2])
def test_a_german_export_is_read_as_a_whole(decimals, tmp_path):
    american = {"income": GROUPED, "rate": [f"{1 + i / 400:.{decimals}f}" for i in range(600)]}
    schema, expected = load(as_file(tmp_path, american))
    assert expected["number:income"].to_list() == INCOMES
    assert_frame_equal(read(as_file(tmp_path, in_german(american), ";"), schema, batch_bytes=700), expected)


def test_an_american_export_after_german_training(tmp_path):
    american = {"income": GROUPED, "rate": [f"{1 + i / 8}" for i in range(600)]}
    schema, expected = load(as_file(tmp_path, in_german(american), ";"))
    assert expected["number:income"].to_list() == INCOMES
    assert_frame_equal(read(as_file(tmp_path, american), schema, batch_bytes=700), expected)
    with pytest.raises(BroadloomError, match=r"point in .* marks decimals or thousands"):
        load(as_file(tmp_path, in_german({"income": GROUPED, "rooms": ["2", "3"] * 300}), ";"))


def test_a_float_among_text_is_never_taken_for_thousands():
    assert values(trained(["1.234,5", "2.000", "0,5"]), [1.125, "1.125", "0,25", True]) == [1.125, 1125, 0.25, 1]
    assert values(trained(["1.125", "a", "b"]), [1.125, "a"]) == ["1.125", "a"]


def test_one_list_among_single_values_leaves_them_alone():
    assert values(trained(["a|b", "c", "c"], kind="category"), ["a|b", "c", ["c", "d"]])[:2] == ["a|b", "c"]
    assert values(trained(["a,b", "c"], separator=","), ["a,b", ["c", "a,b"]]) == [["a", "b"], ["c", "a,b"]]
    assert values(trained([0.5, 2]), [np.float32(0.1), "3", datetime.timedelta(minutes=1)]) == [0.1, 3, 60]


def test_weights_keep_their_decimal_mark(tmp_path):
    rows = {"w": ["1,250", "0,5", "2,75", "1,5"], "y": [0, 1, 0, 1]}
    schema, frame = load(as_file(tmp_path, rows, ";"), "y", weight="w")
    assert frame[WEIGHT][0] == 1.25 == read({"w": "1,250", "y": 0}, schema, labels=True)[WEIGHT][0]


# Percentages, currencies and truth


def test_a_percentage_is_one_number_however_it_is_written():
    written = trained(["5%", "12.5%", "40%"])
    assert values(written, ["12%", "12.3 %", 0.12, "0.12", 12, "150%"]) == [0.12, 0.123, 0.12, 0.12, 0.12, 1.5]
    assert read({"x": list(range(1, 41))}, written).to_series().to_list() == [i / 100 for i in range(1, 41)]
    assert values(trained([0.05, 0.125, 0.4]), ["12%", 0.12]) == [0.12, 0.12]
    assert values(trained([5, 12.5, 40]), ["12%", 12]) == [12, 12]
    assert values(trained([3.5, 5.25, 7.5]), ["4%", "18.5%"]) == [4, 18.5]
    growth = trained([0.02, 1.25, 1.5, 2.5])
    assert values(growth, ["12%", "180%"]) == [0.12, 1.8]
    assert read({"x": [f"{i}%" for i in range(1, 251)]}, growth).to_series().to_list() == [
        i / 100 for i in range(1, 251)
    ]
    assert column(["5%", "12", "40%", "0.3"])[1] == [0.05, 0.12, 0.4, 0.3]


def test_another_currency_is_not_the_same_amount():
    schema = trained(["$3", "$4.50", "$1,200"])
    assert values(schema, ["US$ 3", "3 USD", 3]) == [3, 3, 3]
    with pytest.raises(BroadloomError, match=r"numbers in \$.*'3 €'"):
        read({"x": "3 €"}, schema)


def test_true_and_one_are_the_same():
    later = [True, "TRUE", 1, 1.0, "yes", False, "0", "f", None]
    assert values(trained([True, False]), later) == ["true"] * 5 + ["false"] * 3 + [None]
    assert values(trained(["Yes", "No"]), later) == ["Yes"] * 5 + ["No"] * 3 + [None]
    assert values(trained([0, 1, 1]), later) == [1] * 5 + [0] * 3 + [None]
    assert values(trained([0.5, 7]), [True, "true", 2.5, "2.5"]) == [1, 1, 2.5, 2.5]
    assert values(trained(["F", "M"]), [False, "0"]) == ["false", "0"]
    assert column(["True", "True", "1", "0", "False", "False"], kind="category")[1] == ["True"] * 3 + ["False"] * 3
    schema, _ = load({"y": [True, False]}, "y")
    assert read({"y": [1, 0]}, schema, labels=True)[LABEL].to_list() == [1, 0]


# Dates and times


def test_one_odd_date_leaves_the_others_alone(tmp_path, caplog):
    days = [f"{day:02}/03/2024" for day in range(1, 29)]
    schema, frame = load({"x": [*days, "03/30/2024"]})
    assert frame["date:x"].to_list() == [seconds(2024, 3, day) for day in [*range(1, 29), 30]]
    assert values(schema, ["04/03/2024", "03/30/2024"]) == [seconds(2024, 3, 4), seconds(2024, 3, 30)]
    assert read(as_file(tmp_path, {"x": ["04/03/2024"] * 50 + ["03/30/2024"]}), schema)[0].item() == seconds(2024, 3, 4)
    assert "'03/30/2024' is not written as in training" in caplog.text
    with pytest.raises(BroadloomError, match=r"day first \('13/03/2024'\) and with the month first \('03/30/2024'\)"):
        read(as_file(tmp_path, {"x": days + ["03/30/2024"] * 10}), schema)


@pytest.mark.parametrize(
    ("name", "first", "last"), [("x", 1930, 2010), ("x", 1925, 1960), ("x", 1995, 2024), ("maturity", 2020, 2060)]
)
def test_two_digit_years_stay_in_one_run(name, first, last):
    years = range(first, last + 1)
    written = [f"25/06/{year % 100:02}" for year in years]
    expected = [seconds(year, 6, 25) for year in years]
    assert column(written, name)[1] == expected == column(written, name, format="%d/%m/%y")[1]
    assert values(trained([f"25/06/{year}" for year in years], name), written[::10]) == expected[::10]


def test_an_ambiguous_date_that_a_sample_misses_is_refused(monkeypatch):
    monkeypatch.setattr("broadloom.tables.inference.training_rows._MEMORY_SAMPLE_ROWS", 20)
    monkeypatch.setattr("broadloom.tables.inference.training_rows._MIN_SAMPLED_ROWS", 100)
    with pytest.raises(BroadloomError, match="'03/04/2024' has the day or the month first"):
        load({"x": ["2024-01-01", "2024-02-05"] * 2000 + ["03/04/2024"]})


def test_day_numbers_and_timestamps_in_a_column_of_dates():
    later = [45355, "45355.5", 20240304, 1709510400, 1709510400000]
    noon = seconds(2024, 3, 4, 12)
    assert values(trained(["2024-01-01", "2024-02-03"]), later) == [noon - 43200, noon, *[noon - 43200] * 3]


@pytest.mark.parametrize("batch_bytes", [500, 1 << 20])
def test_a_compact_date_among_timestamps_is_a_date_in_any_batch(batch_bytes, tmp_path):
    path = as_file(tmp_path, {"x": [1709510400000] * 300 + [20240304] * 100})
    found = read(path, trained(["2024-01-01", "2024-02-03"]), batch_bytes=batch_bytes)["date:x"]
    assert found.to_list() == [seconds(2024, 3, 4)] * 400


@pytest.mark.parametrize("form", ["%YQ%q", "%Y-Q%q", "Q%q %Y", "%b-%y", "%Y %b", "%Y%m", "%YM%m", "%m/%Y", "%B %Y"])
def test_quarters_and_months_are_dates(form, tmp_path):
    periods = pd.period_range("2015-01", periods=40, freq="Q" if "q" in form else "M")
    path = as_file(tmp_path, {"x": list(periods.strftime(form))})
    expected = [period.start_time.timestamp() for period in periods]
    assert load(path)[1]["date:x"].to_list() == expected
    assert read(path, trained(periods.to_timestamp()))["date:x"].to_list() == expected


def test_days_of_a_month_are_not_taken_for_years():
    assert column([f"Mar-{day:02}" for day in range(1, 32)] * 2)[0].kind == "category"
    with pytest.raises(BroadloomError, match="should hold dates"):
        read({"x": "Mar-14"}, trained(["2024-03-01", "2024-03-15"]))


def test_a_time_means_the_same_with_and_without_its_zone():
    aware = pd.Series(pd.date_range("2024-01-01 09:00", periods=24, freq="15D", tz="America/New_York"))
    naive = aware.dt.tz_localize(None)
    for training in (aware, aware.astype(str)):
        schema, expected = load({"x": training})
        assert expected.to_series().to_list() == [moment.timestamp() for moment in aware]
        for later in (
            naive,
            naive.astype(str),
            aware.dt.tz_convert("Asia/Tokyo"),
            aware.dt.tz_convert("UTC").astype(str),
        ):
            assert_frame_equal(read({"x": later}, schema), expected)
    schema, expected = load({"x": naive})
    for later in (aware, aware.astype(str)):
        assert_frame_equal(read({"x": later}, schema), expected)
    assert values(trained(naive, zone="UTC"), ["2024-03-04T14:00+02:00"]) == [seconds(2024, 3, 4, 12)]


def test_a_time_without_a_zone_is_refused_where_training_had_many():
    schema = trained([f"2024-03-04T12:00:00{offset}" for offset in ("+01:00", "-08:00", "+09:00")])
    with pytest.raises(BroadloomError, match=r"dates with a time zone.*'2024-03-04 12:00'"):
        read({"x": "2024-03-04 12:00"}, schema)


def test_durations_and_times_of_day_are_seconds():
    later = [datetime.timedelta(hours=25.5), "1 days 01:30:00", "1 day, 1:30:00", "25:30", "P1DT1H30M", 91_800]
    for training in (pd.to_timedelta([1, 50], "h"), ["0 days 01:00:00", "2 days 02:00:00"], ["1:00", "50:00"]):
        assert values(trained(training), later) == [91_800] * 6
    assert values(trained(["1 days", "2 days", "5 days"]), [datetime.timedelta(days=3), "3 days", 3]) == [3] * 3
    later = [datetime.time(13, 30), "1:30 PM", "13:30"]
    assert values(trained([datetime.time(8), datetime.time(17)]), later) == [48_600] * 3
    assert values(trained(["8:00", "13:30"], kind="category"), later) == ["13:30:00"] * 3


@pytest.mark.parametrize("number", [91_800_000, "91800000", 1.0625, "1.0625"])
def test_milliseconds_and_days_are_refused_among_durations(number):
    schema = trained(pd.to_timedelta([1, 50], "h"))
    with pytest.raises(bl.BroadloomError, match=f"{number} is too far from them to be seconds"):
        values(schema, [number])
    assert values(schema, ["9000:00:00", "0:00:01", "0", "91800"]) == [9000 * 3600, 1, 0, 91_800]


@pytest.mark.parametrize("per_second", [10**3, 10**6, 10**9])
def test_counts_near_1970_have_the_unit_of_their_column(per_second, tmp_path):
    instants = [86_400 * day for day in (*range(-7000, 7000, 200), -30, -1, 1, 30)]
    counts = as_file(tmp_path, {"x": [instant * per_second for instant in instants]})
    later = trained(["1950-03-04", "1999-05-06"])
    assert read(counts, later)["date:x"].to_list() == instants
    assert load(counts, hints={"x": Hint(kind="date")})[1]["date:x"].to_list() == instants


# Markers and amounts


@pytest.mark.parametrize(
    ("marker", "spread", "share"), [(-9999, 5, 0.15), (-999, 5, 0.001), (99999, 300, 0.1), (-9999, 20_000, 0.1)]
)
def test_a_marker_is_no_measurement(marker, spread, share, caplog):
    real = np.random.default_rng(0).normal(0, spread, 1000).round(1)
    marked = np.where(np.arange(1000) < 1000 * share, marker, real)
    schema, frame = load({"x": marked, "y": marked}, "y")
    expected = [None if value == marker else value for value in marked]
    assert plain(frame[LABEL]) == expected == plain(frame["number:x"]) and f"{marker} is read as missing" in caplog.text
    assert plain(read({"y": [marker, 1]}, load({"y": real / spread}, "y")[0], labels=True)[LABEL]) == [None, 1]
    assert column(marked, markers=[])[1] == marked.tolist()
    assert np.isnan(tables.read_rows([{"x": marker}], schema)["number:x"]).all()


def test_a_marker_with_a_percent_sign_is_missing_too():
    rows = {"x": ["12%", "30%", "7%", "-9999%"] * 10}
    schema, frame = load(rows)
    assert plain(frame["number:x"]) == [0.12, 0.3, 0.07, None] * 10
    stored = json.loads(json.dumps(schema.to_dict()))
    migrations._schema_to_3(stored)
    assert read(rows, tables.Schema.from_dict(stored))["number:x"][3] == -99.99  # as an older model learnt it


def test_minus_one_is_a_marker_only_among_amounts_to_predict():
    amounts = [*np.arange(100) + 0.5, *[-1] * 20]
    frame = load({"x": amounts, "y": amounts}, "y")[1]
    assert plain(frame[LABEL]) == [*amounts[:100], *[None] * 20] and frame["number:x"].to_list() == amounts
    assert load({"y": [-1, 0, 1, 2] * 20}, "y", task="regression")[1][LABEL].min() == -1


def test_prices_caps_and_class_codes_are_no_markers():
    for real in ([9, 19, 49, 999] * 20, [*range(0, 41_000, 100), 99_999, 99_999, 99_999], [*range(-120, 50), -99]):
        assert column(real, "amount")[1] == real
    assert load({"y": [1, 2, 999] * 9}, "y")[0].target.classes == (1, 2, 999)
    assert load({"y": [0, 1, -9999] * 9}, "y")[0].target.classes == (0, 1)
    assert column([-1, 3, 5], markers=[-1])[1] == [None, 3, 5]


def test_amounts_that_recur_keep_their_order():
    rng = np.random.default_rng(0)
    levels = rng.choice(np.arange(20_000, 99_000), 200, replace=False)
    amounts = levels[np.minimum(rng.geometric(0.02, 4000), 199)]
    assert load({"x": amounts})[1]["number:x"].to_list() == amounts.tolist()


def test_an_exported_graph_replays_markers_percentages_and_truth(tmp_path):
    rng = np.random.default_rng(0)
    depth, share, member = rng.normal(size=200).round(2), rng.integers(1, 40, 200), rng.integers(0, 2, 200)
    rows = {
        "depth": np.where(np.arange(200) % 9, depth, -9999),
        "share": [f"{each}%" for each in share],
        "member": np.array(["No", "Yes"])[member],
        "y": depth + share / 10 + member,
    }
    model = bl.train(rows, "y", model="linear", epochs=5, progress=False)
    model.export(tmp_path / "model.onnx")
    feed = {"depth": np.array([-9999, 1.0]), "share": np.array([0.12, 30]), "member": np.array(["1", "FALSE"], object)}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    expected = model.predict({"depth": [None, 1], "share": ["12%", "30%"], "member": ["Yes", "No"]})
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_version_1_schema_reads_as_it_was_trained():
    fields = [
        {"name": "share", "kind": "number", "strays": ["withheld"]},
        {"name": "dose", "kind": "number"},
        {"name": "when", "kind": "date", "order": "day-first"},
        {"name": "member", "kind": "category", "spellings": ["No", "Yes"]},
    ]
    content = json.loads(json.dumps({"schema": {"fields": fields}}))
    migrations._schema_to_2(content["schema"])
    rows = {
        "share": ["12%", "withheld", "-9999"],
        "dose": np.full(3, 0.7, np.float32),
        "when": ["2024-03-04T14:00+02:00", "25/06/45", "2024-03-04"],
        "member": ["yes", "1", "No"],
    }
    frame = read(rows, tables.Schema.from_dict(content["schema"]))
    assert plain(frame["number:share"]) == [12, None, -9999] and frame["number:dose"][0] == float(np.float32(0.7))
    assert frame["date:when"].to_list() == [seconds(2024, 3, 4, 12), seconds(2045, 6, 25), seconds(2024, 3, 4)]
    assert frame["category:member"].to_list() == ["Yes", "1", "No"]
