import json
import time
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from made_up import houses
from scipy import stats
from sklearn import metrics

import broadloom as bl
from broadloom import tasks
from broadloom.api.training import run_training
from broadloom.arrays import leaves
from broadloom.explain import sample
from broadloom.explain.structure import structure
from broadloom.options import Options
from broadloom.prediction.batches import open_rows
from broadloom.report import confidence, scores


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
    parts = (sample.RowSample(every.frame[i::20], every.outputs[i::20], 600, "") for i in range(20))
    found = [scores.score(model, part).estimates for part in parts]
    for metric in found[0]:
        values, widths = (
            [each[metric].value for each in found],
            [each[metric].high - each[metric].low for each in found],
        )
        assert np.mean(widths) == pytest.approx(3.92 * np.std(values, ddof=1), rel=0.45)
        assert sum(each[metric].low <= np.mean(values) <= each[metric].high for each in found) >= 16


def test_wilsons_interval_and_the_bootstrap_equal_scipys():
    for right, rows in [(0, 7), (12, 40), (999, 1000)]:
        expected = stats.binomtest(right, rows).proportion_ci(method="wilson")
        assert confidence.wilson_interval(right / rows, rows) == pytest.approx(tuple(expected), abs=1e-4)
    values = np.random.default_rng(0).exponential(size=300)
    resampled = confidence.GroupBootstrap(np.arange(300), np.ones(300)).means(values)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert confidence.percentile_interval(resampled) == pytest.approx(tuple(expected), abs=0.015)


class Bias(bl.metrics.Metric):
    name, title, meaning = "bias", "bias", "the mean error"

    def _add(self, predictions, labels, weights):
        self._mean.update(predictions - labels, weights)


def test_any_metric_of_a_task_gets_a_confidence_interval(prices, monkeypatch):
    monkeypatch.setattr(tasks.Regression, "metric_types", (*tasks.Regression.metric_types, Bias))
    test = houses(1000, seed=1)
    bias = prices.report(test, examples=0).scores["bias"]
    expected = stats.ttest_1samp(prices.predict(test) - test["price"].to_numpy(), 0).confidence_interval()
    assert (bias.low + bias.high) / 2 == pytest.approx(np.mean(expected))
    assert bias.high - bias.low == pytest.approx(expected.high - expected.low, rel=0.4)


def frauds(rate, seed, rare="yes", usual="no"):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=8000)
    risk = 1.5 * x + rng.logistic(size=8000)
    return pl.DataFrame({"x": x, "y": np.where(risk > np.quantile(risk, 1 - rate), rare, usual)})


@pytest.mark.parametrize(("rate", "rare", "usual"), [(0.005, "yes", "no"), (0.07, "yes", "no"), (0.02, "no", "yes")])
def test_a_rare_class_leads_with_its_ranking_and_gets_thresholds_where_its_scores_are(rate, rare, usual):
    model = bl.train(frauds(rate, 0, rare, usual), "y", model="linear", epochs=5, learning_rate=0.1)
    test = frauds(rate, 1, rare, usual)
    report = model.report(test, examples=0)
    is_rare = (test["y"] == rare).to_numpy()
    probabilities = model.predict_proba(test)[:, model.classes.index(rare)]

    found = report.classification.rare_class
    assert (found.label, found.base_rate) == (rare, pytest.approx(rate))
    assert found.average_precision == pytest.approx(metrics.average_precision_score(is_rare, probabilities))
    top = np.argsort(-probabilities)[: round(found.budget * test.height)]
    assert found.recall_at_budget == pytest.approx(is_rare[top].sum() / is_rare.sum())
    assert "AUC" in report.summary[2]
    assert "is right for" not in str(report)
    assert [tile.title for tile in report.presentation.tiles(report)][:2] == ["AUC", "average precision"]

    lines = [line for line in report.classification.thresholds if line["threshold"] != 0.5]
    assert len(lines) >= 6
    for line in lines:  # a threshold from the table does, as the model's own, what the table says
        flagged = model.using(threshold=line["threshold"]).predict(test) == rare
        assert line["recall"] == pytest.approx(metrics.recall_score(is_rare, flagged))
        assert line["lift"] == pytest.approx(metrics.precision_score(is_rare, flagged) / rate)
    assert "undefined" not in report.to_html()

    axes = bl.plots.calibration(report).axes[0]
    predicted, observed = np.transpose(report.classification.calibration)
    across = (axes.transScale + axes.transLimits).transform(np.column_stack([predicted, observed]))[:, 0]
    assert np.ptp(across) > 0.5
    assert observed.min() > 0


def test_imbalanced_classes_lead_with_balanced_accuracy():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    rows = pl.DataFrame({"x": x, "y": np.array(list("abc"))[np.digitize(x + rng.normal(0, 0.3, 4000), [1.5, 2.3])]})
    model = bl.train(rows, "y", model="linear", epochs=10, learning_rate=0.1)
    report = model.report(rows, examples=0)
    expected = metrics.balanced_accuracy_score(rows["y"], model.predict(rows))
    assert report.classification.balanced_accuracy == pytest.approx((expected, 1 / 3))
    assert f"balanced accuracy, the mean recall of the classes, is {expected:.1%}" in report.summary[1]
    assert report.classification.rare_class.label == "c"
    assert len({line["share"] for line in report.classification.thresholds}) >= 6


def test_balanced_classes_lead_with_accuracy_and_the_json_keeps_its_keys(sales):
    report = sales.report(houses(500, seed=1), examples=0)
    assert "it is right for" in report.summary[1]
    values = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (values["regression"], values["classification"]["rare_class"]) == (None, None)
    assert [line["threshold"] for line in values["classification"]["thresholds"]] == [i / 10 for i in range(1, 10)]
    assert values["classification"]["curves"][0]["share"] in values["columns"][0]["shares"]
    assert values["columns"][0]["blanks"] == 0
    assert not {"presentation", "diagnostics"} & set(values)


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
