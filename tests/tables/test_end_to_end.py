"""How rows are read, seen from a trained model. The rows are made up, except in the last tests."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from table_helpers import write

import broadloom as bl
from broadloom.cli import main

RAW = Path(os.environ.get("BROADLOOM_DATA", Path(__file__).parents[3] / "shared" / "data")) / "raw"
needs_real_files = pytest.mark.skipif(not RAW.is_dir(), reason="set BROADLOOM_DATA to the folder of public tables")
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


def test_a_new_blank_is_not_a_zero(model):
    blank, young, old = (model.predict(ROW | {"age": age})[0] for age in (None, 30, 50))
    assert young < blank < old


def test_a_row_has_one_answer_however_it_arrives(model, saved, tmp_path, capfd):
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


@needs_real_files
def test_the_credit_workbook_and_csv_hold_the_same_rows():
    from table_helpers import load

    book = load(RAW / "credit_card_clients.xls.gz", "default payment next month")[1]
    text = load(RAW / "UCI_Credit_Card.csv.gz", "default.payment.next.month")[1]
    assert book.equals(text)
