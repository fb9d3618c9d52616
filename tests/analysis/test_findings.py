import zipfile
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from made_up import houses
from scipy import stats
from sklearn.datasets import load_iris, load_wine

import broadloom as bl
from broadloom import tables
from broadloom.explain import sample
from broadloom.prediction.batches import open_rows
from broadloom.profile.leaks import leaks
from broadloom.report import findings
from broadloom.report.drift import chi_squared_p_value, drift
from broadloom.report.overfitting import judge_overfitting

PRICE, SOLD, AREA = pl.col("price"), pl.col("sold") == "yes", pl.col("area")
NOISE = pl.Series(np.random.default_rng(1).normal(size=1000))


def leaking(frame, target):
    return [columns for columns, _ in leaks(*tables.load(tables.open_table(frame), tables.Request(target)))]


@pytest.mark.parametrize(
    ("target", "added", "expected"),
    [
        ("price", {}, []),
        ("sold", {}, []),
        ("price", {"copy": PRICE}, [["copy"]]),
        ("price", {"copy": PRICE.log()}, [["copy"]]),
        ("price", {"copy": PRICE + 1000 * NOISE}, [["copy"]]),
        ("price", {"guess": PRICE + 20_000 * NOISE}, []),
        ("price", {"land": 50_000 * NOISE, "house": PRICE - 50_000 * NOISE}, [["land", "house"]]),
        ("price", {"start": 1e8 * NOISE, "end": 1e8 * NOISE + PRICE}, [["start", "end"]]),
        ("price", {"rate": PRICE / AREA}, [["area", "rate"]]),
        ("sold", {"state": pl.when(SOLD).then(pl.lit("gone")).otherwise(pl.lit("open"))}, [["state"]]),
        ("sold", {"state": SOLD ^ (NOISE > 2.4)}, [["state"]]),
        ("sold", {"paid": pl.when(SOLD).then(PRICE).otherwise(0)}, [["paid"]]),
        ("sold", {"closed": pl.when(SOLD).then(pl.col("listed"))}, [["closed"]]),
        ("city", {"code": pl.col("city").rank("dense") * 7}, [["code"]]),
    ],
)
def test_leaks_name_their_columns(target, added, expected):
    assert leaking(houses(1000).with_columns(**added), target) == expected


def test_strong_honest_columns_and_chance_are_no_leaks():
    for table in (load_iris(), load_wine()):
        assert leaking(pl.DataFrame(table.data).with_columns(y=table.target_names[table.target]), "y") == []
    rng = np.random.default_rng(0)
    for count in (20, 30, 60):
        noise = pl.DataFrame(rng.normal(size=(count, 200)))
        assert leaking(noise.with_columns(y=rng.normal(size=count)), "y") == []
        assert leaking(noise.with_columns(y=rng.choice(["a", "b"], count)), "y") == []


def test_a_leak_of_a_rare_class_is_found():
    fraud = np.arange(60_000) % 2000 == 0
    assert leaking(houses(100)[np.arange(60_000) % 100].with_columns(y=fraud, refund=fraud * 9.5), "y") == [["refund"]]


def test_train_flags_a_leak_keeps_the_column_and_stores_no_rows(cli, tmp_path):
    frame = houses(300).select("area", "price", copy=PRICE, user=pl.format("user{}", pl.int_range(300) // 2))
    frame.with_columns(note=pl.lit("SECRET")).write_csv(tmp_path / "rows.csv")
    (tmp_path / "spec.toml").write_text('wide = [{numeric = "copy"}, {hashed = "user", buckets = 50}]')
    options = ["--target", "price", "--spec", tmp_path / "spec.toml", "--epochs", 2, "--out"]
    status, _, notices = cli("train", tmp_path / "rows.csv", *options, tmp_path / "a.blm")
    assert status == 0
    assert "Possible leak: 'copy' alone gives 'price' almost exactly" in notices
    report = bl.load(tmp_path / "a.blm").report(frame, examples=0)
    assert report.findings[0].columns == ("copy",)
    assert "copy" in report.importance
    document = zipfile.ZipFile(tmp_path / "a.blm").read("document.json").decode()
    assert "SECRET" not in document
    assert "user1" not in str(bl.load(tmp_path / "a.blm").profile)
    cli("train", tmp_path / "rows.csv", *options, tmp_path / "b.blm")
    assert (tmp_path / "a.blm").read_bytes() == (tmp_path / "b.blm").read_bytes()


def drifted(model, frame):
    return drift(model, sample.sample(model, open_rows(model, frame)))


def test_fresh_rows_do_not_drift(prices):
    fresh = houses(3000, seed=3)
    for start, count in [(0, 3000), *((i * 100, size) for i, size in enumerate([1, 3, 10, 30, 100] * 5))]:
        assert drifted(prices, fresh.slice(start, count)) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (AREA * 10.76, "The median of 'area' is 1,3"),
        (pl.when(pl.col("rooms") > 3).then(AREA), "'area' is missing in 5"),
        (pl.col("city").replace("York", "Derby"), "'city' is a rare or new value in 2"),
        (PRICE * 2, "The median of 'price'"),
    ],
)
def test_drift_names_the_column_and_the_change(prices, change, words):
    (found,) = drifted(prices, houses(500, seed=3).with_columns(change))
    assert len(found.columns) == 1
    assert words in found.message


def test_the_chi_squared_test_is_scipys_but_forgives_one_row_in_a_rare_bin():
    two_bins = np.array([[300, 700], [45, 55]])
    assert chi_squared_p_value(*two_bins) == pytest.approx(stats.chi2_contingency(two_bins).pvalue)
    many_rows = np.array([[30_000, 50_000, 20_000], [30_400, 49_700, 19_900]])
    assert chi_squared_p_value(*many_rows) == pytest.approx(stats.chi2_contingency(many_rows).pvalue, rel=0.02)
    one_odd_row = np.array([[1000, 1000, 0], [2, 2, 1]])
    assert stats.chi2_contingency(one_odd_row).pvalue < 1e-9 < 0.5 < chi_squared_p_value(*one_odd_row)


def test_training_rows_among_the_test_rows_are_found_beyond_chance(prices):
    def overlap(test, train):
        return findings.overlap(prices, sample.sample(prices, open_rows(prices, test)), open_rows(prices, train))

    train, test = houses(2000), houses(450, seed=1)
    assert overlap(test, train) == []
    assert "50 of these 500 rows (10.0%)" in overlap(pl.concat([test, train[:50]]), train)[0].message
    # Drawn from few distinct rows, most test rows have a twin by chance; all of them having one is no chance.
    draws = np.random.default_rng(0).integers(1000, size=2000)
    assert overlap(train[draws[1000:]], train[draws[:1000]]) == []
    assert overlap(train[draws[:500]], train[draws[:1000]]) != []


@pytest.mark.parametrize(
    ("valid", "kept", "verdict", "harmed"),
    [
        ([3, 2, 1], 3, "No sign", False),
        ([2, 1, 2], 2, "set in after epoch 2", False),
        ([2, 1, 2], 3, "100% higher", True),
    ],
)
def test_the_verdict_on_overfitting(prices, valid, kept, verdict, harmed):
    history = tuple({"epoch": i, "loss": 1 / i, "valid_loss": loss} for i, loss in enumerate(valid, 1))
    found = judge_overfitting(replace(prices, record=replace(prices.record, history=history, epoch=kept)))
    assert verdict in found.verdict
    assert found.is_harmful == harmed
