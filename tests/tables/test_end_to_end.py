"""How rows are read, seen from a trained model. The rows are made up."""

import io
import os
import random
import re
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from table_helpers import load, write

import broadloom as bl
from broadloom import limits
from broadloom.cli import main
from broadloom.errors import BroadloomError

FILLER = ["the", "a", "room", "with", "view", "near", "town", "and", "park", "door", "of", "street"]
BIG = 2**53


def listings(n, seed):
    """Each column moves the price by a known amount."""
    rng = np.random.default_rng(seed)
    age, code, big, lovely = rng.uniform(30, 50, n), rng.integers(1, 4, n), rng.integers(0, 2, n), rng.integers(0, 2, n)
    role = rng.choice(np.arange(117_001, 117_141, 7), n)
    stamp = rng.normal(size=n)
    words = [" ".join([*rng.choice(FILLER, 6), ["damp", "lovely"][flag]]) for flag in lovely]
    columns = {
        "age": age.round(1),
        "code": code,
        "serial": BIG + big,
        "f7": role,
        "stamp": 1e9 + stamp,
        "listed": [f"{day:02}/{month:02}/2024" for day, month in rng.integers(1, [29, 13], (n, 2))],
        "text": words,
        "w": 1.0,
        "price": age / 2 + 3 * (code == 2) + 4 * big + 5 * (role % 2) + 2 * stamp + 6 * lovely,
    }
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listings")
    listings(3000, 0).write_csv(folder / "train.csv")
    bl.train(folder / "train.csv", "price", model="linear", weight="w", split="random").save(folder / "model.blm")
    return folder / "model.blm"


@pytest.fixture(scope="module")
def model(saved):
    return bl.load(saved)


NEW = listings(200, 1).drop("w")
ROW = NEW.drop("price").row(0, named=True)


def test_text_codes_long_ids_and_large_values_are_all_learnt(model):
    assert model.evaluate(NEW).metrics["rmse"] < 1  # without any one of them, it would be above 1.4


def test_columns_are_matched_by_name(model):
    shuffled = NEW[:, ::-1].drop("price").with_columns(extra=pl.lit("x")).rename(str.upper)
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(NEW))
    with pytest.raises(ValueError, match="'code'"):
        model.predict(NEW.drop("code"))


def test_a_new_missing_value_is_not_a_zero(model):
    blank, young, old = (model.predict(ROW | {"age": age})[0] for age in (None, 30, 50))
    assert young < blank < old


def test_a_row_has_one_prediction_however_it_arrives(model, saved, tmp_path, capfd):
    row = ROW | {"age": None, "code": 2, "listed": "03/04/2024"}
    expected = model.predict(row | {"listed": "2024-04-03"})[0]
    with_a_blank = pd.DataFrame([row, row | {"code": None}])
    for source in (row, row | {"code": 2.0}, [row | {"code": "2"}], with_a_blank, with_a_blank.convert_dtypes()):
        assert model.predict(source)[0] == pytest.approx(expected, abs=1e-4)
    path = write(tmp_path, pl.DataFrame([row]).write_csv(separator=";", decimal_comma=True))
    assert main(["predict", str(saved), str(path)]) == 0
    assert pl.read_csv(io.StringIO(capfd.readouterr().out))["prediction"].to_list() == pytest.approx(
        [expected], abs=1e-4
    )


def test_each_row_alone_is_as_in_a_batch(model):
    rows = [*NEW.head(4).to_dicts(), dict.fromkeys(ROW)]
    together = model.predict(pl.DataFrame(rows))
    assert np.isfinite(together).all()
    np.testing.assert_allclose([model.predict(row)[0] for row in rows], together, atol=1e-4)


def test_predict_keeps_order_counts_oddities_and_spares_its_input(saved, tmp_path, capfd, caplog):
    path = tmp_path / "new.csv"
    NEW.head(3).with_columns(
        code=pl.Series([1, 9, 2]), age=pl.Series([40, 40, None]), ref=pl.Series(["007", "=A1", "-1"])
    ).write_csv(path)
    assert main(["predict", str(saved), str(path), "--keep", "ref"]) == 0
    assert pl.read_csv(io.StringIO(capfd.readouterr().out))["ref"].to_list() == ["007", "'=A1", "-1"]
    assert "'age' (1)" in caplog.text and "'code'" in caplog.text
    before = path.read_bytes()
    assert main(["predict", str(saved), str(path), "--out", str(path)]) == 2
    assert "also an input" in capfd.readouterr().err and path.read_bytes() == before


@pytest.mark.parametrize(("labels", "expected"), [(["no", "yes "], ["no", "yes"]), ([-1, 1], [-1, 1])])
def test_predictions_are_the_users_labels(labels, expected):
    x = np.random.default_rng(0).normal(size=300)
    trained = bl.train({"x": x, "y": [labels[int(value > 0)] for value in x]}, "y", model="linear")
    assert trained.predict({"x": [-2, 2]}).tolist() == expected


def test_an_inspected_spec_changes_nothing(saved, tmp_path):
    data, spec = saved.with_name("train.csv"), tmp_path / "spec.toml"
    assert main(["inspect", str(data), "--target", "price", "--out", str(spec)]) == 0
    inferred, declared = bl.inspect(data, "price")["columns"], bl.inspect(data, spec=spec)["columns"]
    assert [row | {"reason": ""} for row in declared] == [row | {"reason": ""} for row in inferred]


ODD_VALUES = ["-1", "0", "1e400", "nan", '""', '"x"', "true", "[]", "[[1]]", '["age"]', "{}", "{a = 1}", "2024-01-01"]


def test_damaged_specs_give_results_or_our_errors(tmp_path):
    lines = ["version = 1", 'target = "price"', 'task = "regression"', 'weight = "w"', 'ignore = ["text"]', "seed = 1"]
    lines += ["hidden = [4]", 'loss = "mae"', "sample = 20", 'wide = [{hashed = "code", buckets = 9}]']
    lines += ['columns.listed.format = "%d/%m/%Y"', 'columns.age.kind = "number"', 'columns.f7.separator = "|"']
    rng, rows, outcomes = random.Random(0), listings(30, 2), set()
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 150))):
        damaged = list(lines)
        name, _, value = damaged[at := rng.randrange(len(lines))].partition(" = ")
        cut = rng.randrange(len(value))
        damaged[at] = f"{name} = {rng.choice([rng.choice(ODD_VALUES), value[:cut] + value[cut + 1 :]])}"
        try:
            outcomes.add(bool(bl.inspect(rows, spec=write(tmp_path, "\n".join(damaged), "spec.toml"))))
        except BroadloomError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_a_model_file_with_damaged_bytes_is_refused_or_predicts_the_same(saved, model, tmp_path):
    content, expected = saved.read_bytes(), model.predict(NEW)
    rng, path, refusals = random.Random(0), tmp_path / "damaged.blm", 0
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 60))):
        at = rng.randrange(len(content))
        flipped = bytes([content[at] ^ (1 << rng.randrange(8))])
        path.write_bytes(content[:at] + rng.choice([b"", flipped + content[at + 1 :], flipped + content[at + 1 :]]))
        try:
            predictions = bl.load(path).predict(NEW)
        except BroadloomError:
            refusals += 1
        else:
            np.testing.assert_array_equal(predictions, expected)
    assert refusals


def test_an_edited_model_document_gives_results_or_our_errors(saved, tmp_path):
    """An edit with a valid checksum may describe another model, so its predictions cannot be checked."""
    with zipfile.ZipFile(saved) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    document = entries["document.json"].decode()
    values = list(re.finditer(r'(?<=: )(?:"[^"]*"|[-\w.]+|\[[^][{}]*\])', document))
    rng, path, outcomes = random.Random(0), tmp_path / "edited.blm", set()
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 75))):
        value, odd = rng.choice(values), rng.choice(["-1", "0", "2.5", "null", '"x"', "[]", "{}", "true", "[0]"])
        with zipfile.ZipFile(path, "w") as archive:
            changed = document[: value.start()] + odd + document[value.end() :]
            for name, content in (entries | {"document.json": changed}).items():
                archive.writestr(name, content)
        try:
            outcomes.add(len(bl.load(path).predict(NEW.head(3))) == 3)
        except BroadloomError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_limits_on_models(saved, monkeypatch):
    huge = bl.DNN([bl.embedding(bl.hashed("code", buckets=2**30), dim=64)])
    with pytest.raises(BroadloomError, match="limit"):
        bl.train(NEW, "price", model=huge)
    monkeypatch.setattr(limits, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(BroadloomError, match="past the limit"):
        bl.load(saved)


def test_a_workbook_with_codes_above_its_names_holds_the_same_rows_as_its_csv(tmp_path):
    """The layout of UCI's table of credit card clients."""
    rng = np.random.default_rng(0)
    amounts = {"LIMIT_BAL": rng.integers(1, 50, 200) * 10_000, "PAY_0": rng.integers(-2, 9, 200)}
    rows = pl.DataFrame({"ID": range(1, 201), **amounts, "default": rng.integers(0, 2, 200)})
    with xlsxwriter.Workbook(tmp_path / "clients.xlsx") as book:
        sheet = book.add_worksheet()
        for line, cells in enumerate([[None, "X1", "X2", "Y"], rows.columns, *rows.rows()]):
            sheet.write_row(line, 0, cells)
    from_workbook = load(tmp_path / "clients.xlsx", "default")[1]
    assert from_workbook.equals(load(write(tmp_path, rows.write_csv()), "default")[1])
    assert from_workbook["number:LIMIT_BAL"].to_list() == rows["LIMIT_BAL"].to_list()


def test_new_missing_values_get_one_notice_however_the_rows_arrive(caplog):
    rows = {"x": np.arange(100.0) / 7, "kind": ["a", "b"] * 50, "y": np.arange(100.0) / 3}
    model = bl.train(rows, "y", model="linear", epochs=1)
    new = [{"x": None, "kind": "a"}, {"x": float("nan"), "kind": None}, {"x": 2.0, "kind": "b"}]
    for source in (new, pl.DataFrame(new)):
        caplog.clear()
        model.predict(source)
        assert caplog.messages == ["Missing values in columns that had none in training: 'x' (2), 'kind' (1)."]
