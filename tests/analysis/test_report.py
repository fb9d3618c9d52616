import json
import time
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from made_up import houses
from sklearn import metrics

import broadloom as bl
from broadloom.api.training import run_training
from broadloom.arrays import leaves
from broadloom.explain import sample
from broadloom.explain.structure import structure
from broadloom.options import Options
from broadloom.prediction.batches import open_rows
from broadloom.report import scores


def test_classification_figures_equal_scikit_learns(sales):
    test = houses(600, seed=1).with_columns(w=np.random.default_rng(0).uniform(0.2, 3, 600))
    model = replace(sales, schema=replace(sales.schema, weight="w")).using(threshold=0.35)
    report, chance, y, w = model.report(test), model.predict_proba(test)[:, 1], test["sold"] == "yes", test["w"]
    assert {name: s.value for name, s in report.scores.items()} == pytest.approx(model.evaluate(test).metrics)
    found = report.classification
    np.testing.assert_allclose(found.confusion, metrics.confusion_matrix(y, chance >= 0.35, sample_weight=w))
    assert found.curves[0].auc == pytest.approx(metrics.roc_auc_score(y, chance, sample_weight=w))
    assert found.curves[0].average_precision == pytest.approx(
        metrics.average_precision_score(y, chance, sample_weight=w)
    )
    assert 0.35 in [line["threshold"] for line in found.thresholds]
    for line in found.thresholds:
        flagged = chance >= line["threshold"]
        assert line["precision"] == pytest.approx(metrics.precision_score(y, flagged, sample_weight=w))
        assert line["recall"] == pytest.approx(metrics.recall_score(y, flagged, sample_weight=w))


@pytest.mark.parametrize("name", ["prices", "sales"])
def test_confidence_intervals_are_as_wide_as_fresh_samples_vary(name, request):
    model = request.getfixturevalue(name)
    every = sample.sample(model, open_rows(model, houses(12_000, seed=1)))
    parts = (sample.Rows(every.frame[i::20], every.answers[i::20], 600, "") for i in range(20))
    found = [scores.scores(model, part)[0] for part in parts]
    for metric in found[0]:
        values, widths = (
            [each[metric].value for each in found],
            [each[metric].high - each[metric].low for each in found],
        )
        assert np.mean(widths) == pytest.approx(3.92 * np.std(values, ddof=1), rel=0.45)
        assert sum(each[metric].low <= np.mean(values) <= each[metric].high for each in found) >= 16


def test_drivers_are_the_planted_causes(prices):
    report = prices.report(houses(500, seed=1))
    assert list(report.importance)[:3] == ["area", "city", "tags"]
    assert report.importance["area"] == pytest.approx(2000 * 160 / 3, rel=0.15)  # the mean gap of two uniform draws
    area, city = report.dependence[:2]
    assert np.polyfit(area.values, area.means[0], 1)[0] == pytest.approx(2000, rel=0.05)
    by_city = dict(zip(city.names, city.means[0], strict=True))
    assert by_city["Bath"] - by_city["Hull"] == pytest.approx(160_000, rel=0.05)
    assert report.findings == []


def test_wide_weights_have_readable_names_and_the_users_units(prices):
    weights = {each.name: each.weight for each in prices.report(houses(500, seed=1), examples=0).weights}
    row = houses(1).row(0, named=True)
    bare, garden = prices.predict([row | {"tags": None}, row | {"tags": "garden"}])
    assert weights["tags=garden"] == pytest.approx(garden - bare, rel=1e-3)
    assert any(name.startswith("city=") and " x area in [" in name for name in weights)


def test_slices_and_worst_misses_find_the_spoilt_rows(prices):
    spoilt = pl.col("price") + 50_000 * (pl.col("city") == "York") + 10**5 * (pl.int_range(500) == 41)
    report = prices.report(test := houses(500, seed=1).with_columns(spoilt))
    worst = report.slices[0]
    assert (worst.name, worst.rows) == ("city = York", (test["city"] == "York").sum())
    assert worst.actual - worst.predicted == pytest.approx(50_000, rel=0.15)
    example = report.examples["worst"][0]
    assert (example.row, example.actual) == (42, test["price"][41])
    assert example.baseline + sum(amount for _, amount in example.reasons) == pytest.approx(
        example.prediction, rel=1e-5
    )


def test_a_useless_model_is_called_so(sales):
    shuffled = houses(500, seed=1).with_columns(pl.col("sold").shuffle(seed=0))
    assert [finding.kind for finding in sales.report(shuffled, examples=0).findings] == ["baseline"]


def test_the_structure_counts_every_parameter(prices, awkward):
    found, (member,) = prices.report(houses(5), examples=0).structure, prices.predictor.members
    assert [(step.name, step.width) for step in found.deep] == [("Inputs", 7), ("Dense", 8), ("Dense", 1)]
    arrays = [*leaves(member.params).values(), *member.lookup_tables.values()]
    assert found.parameters == sum(step.parameters for step in found.wide + found.deep) == sum(a.size for a in arrays)
    found = structure(awkward)
    largest = max(awkward.predictor.members, key=lambda member: member.weight)
    trained = [array for name, array in leaves(largest.params).items() if name.split("/")[1] not in ("lines", "output")]
    assert sum(step.parameters for step in found.deep) == sum(array.size for array in trained)


def test_large_data_is_sampled_and_the_report_says_so(prices):
    report = prices.report(houses(200, seed=1)[np.arange(60_000) % 200], examples=0)
    assert (report.rows, report.total_rows) == (50_000, 60_000)
    assert "a random sample of 50,000 rows of the given table (out of 60,000)" in str(report)


@pytest.mark.parametrize("name", ["prices", "sales"])
def test_odd_data_still_gives_a_report(name, request):
    model, target = request.getfixturevalue(name), request.getfixturevalue(name).target.name
    unlabelled = model.report(houses(30).drop(target), examples=1)
    assert not unlabelled.scores
    assert list(unlabelled.examples) == ["random"]
    assert 'id="evaluation"' not in unlabelled.to_html()
    blank = houses(1).with_columns(pl.lit(None).alias(column) for column in ("area", "city", "listed", "tags"))
    lone = replace(model, record=type(model.record)("own")).report(blank)
    assert 'id="evaluation"' in lone.to_html()
    json.dumps(lone.to_dict(), allow_nan=False)
    with pytest.raises(bl.BroadloomError, match="no rows"):
        model.report(houses(3).clear())


@pytest.mark.parametrize("repeats", [1, 40], ids=["short cells", "cells that training merges"])
def test_a_training_report_scores_the_validation_rows(repeats):
    data = pl.concat([houses(300)] * 2).with_columns(tags=pl.col("tags").repeat_by(repeats).list.join("|"))
    options = Options.parse({"target": "sold", "ignore": "price", "model": "linear", "epochs": 3})
    fitted = run_training(data, options, time.time())
    report = fitted.report()
    assert report.rows == fitted.model.validation.rows == 76  # both copies of an eighth of the rows
    assert {name: s.value for name, s in report.scores.items()} == pytest.approx(fitted.model.validation.metrics)
    assert all(data["sold"][each.row - 1] == each.actual for each in report.examples["random"])


def test_the_commands(cli, saved, tmp_path):
    model, train, test, page = saved / "model.blm", saved / "train.csv", saved / "test.csv", tmp_path / "r.html"
    status, out, _ = cli("report", model, train, "--train", train, "--new", test, "--examples", 0, "--out", page)
    assert status == 0
    assert "Training rows: 2,000 of these 2,000 rows" in out
    assert "New rows (20 drawn from 200)" in page.read_text()
    assert "Worst misses" not in page.read_text()
    assert json.loads(cli("report", model, test, "--json")[1])["scores"]["r2"]["low"] > 0.95
    assert cli("report", model, test)[0] == cli("report", model, test, "--out", test)[0] == 2
    assert cli("train", train, "--target", "sold", "--out", page, "--report", page)[0] == 2


def test_train_draws_its_loss_and_writes_events_and_a_report(cli, saved, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = [
        "--target",
        "sold",
        "--ignore",
        "price",
        "--model",
        "linear",
        "--epochs",
        4,
        "--valid",
        saved / "test.csv",
    ]
    outputs = ["--out", tmp_path / "m.blm", "--log-dir", tmp_path / "logs", "--report", tmp_path / "r.html"]
    notices = cli("train", saved / "train.csv", *options, *outputs, "--verbose")[2]
    history = bl.load(tmp_path / "m.blm").history
    curve = next(line for line in notices.splitlines() if line.startswith("Training loss")).split()[3]
    assert (len(curve), curve[0]) == (4, "█")
    events = reader.EventAccumulator(str(tmp_path / "logs")).Reload()
    for name in ("loss", "valid_auc"):
        assert [event.step for event in events.Scalars(name)] == [1, 2, 3, 4]
        assert [event.value for event in events.Scalars(name)] == pytest.approx([entry[name] for entry in history])
    assert "On 200 validation rows" in (tmp_path / "r.html").read_text()
