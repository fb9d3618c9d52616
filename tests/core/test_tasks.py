"""Tasks and losses against scikit-learn and closed forms, and tasks with more than one label a row."""

from contextlib import closing
from dataclasses import dataclass, replace

import jax
import numpy as np
import onnxruntime
import polars as pl
import pytest
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import PoissonRegressor

import broadloom as bl
from broadloom import tables, tasks
from broadloom.architectures.wide_deep import WideDeepNetwork
from broadloom.columns import DatasetStats, Encoder
from broadloom.columns.copies import CopyFinder
from broadloom.options import Options
from broadloom.storage import stored
from broadloom.tasks import Labels, Loss, LossArguments, Regression
from broadloom.training.callbacks import Callbacks, ProgressBar
from broadloom.training.checkpoint import Checkpoint
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.early_stopping import EarlyStopping
from broadloom.training.interruption import Interruption
from broadloom.training.member import InitialWeights
from broadloom.training.rows.encoding import RowEncoder, RowLayout
from broadloom.training.rows.shards import Shard, with_positions
from broadloom.training.rows.split import Split
from broadloom.training.single_network import fit_replicas
from broadloom.training.strategy import LocalStrategy
from broadloom.training.time_limit import TimeLimit

ROWS = 400


def fitted(labels, task_name, **options):
    """The task of these labels, with made-up weights, and the rows' statistics."""
    rng = np.random.default_rng(0)
    table = tables.open_table({"x": rng.normal(size=len(labels)), "w": rng.uniform(0.5, 2, len(labels)), "y": labels})
    stats = DatasetStats.of(*tables.load(table, tables.Request("y", task_name, "w")))
    return tasks.fit_task(stats, Options.parse(options)), stats


def mean_loss(task, logits, stats):
    labels = Labels(task.encode_labels(stats.labels)[:, None], stats.weights)
    return task.loss_in_label_units(task.loss.total(logits, labels, task.loss_arguments) / stats.weights.sum())


def huber(actual, predicted, sample_weight):
    error = np.abs(actual - predicted)
    return np.average(np.where(error < 2, error**2 / 2, 2 * (error - 1)), weights=sample_weight)


def poisson(actual, predicted, sample_weight):
    return np.average(predicted - actual * np.log(predicted), weights=sample_weight)


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"loss": "mse"}, metrics.mean_squared_error),
        ({"loss": "mae"}, metrics.mean_absolute_error),
        ({"loss": "huber", "huber_delta": 2}, huber),
        (
            {"loss": "quantile", "quantile": 0.8},
            lambda *pair, **more: metrics.mean_pinball_loss(*pair, alpha=0.8, **more),
        ),
        ({"loss": "poisson"}, poisson),
    ],
    ids=lambda each: each["loss"] if isinstance(each, dict) else "",
)
def test_a_regression_loss_is_the_usual_one_whatever_the_scaling(options, reference):
    rng = np.random.default_rng(1)
    task, stats = fitted(rng.poisson(30, ROWS) * 1.0, "regression", **options)
    logits = rng.normal(0, 0.3, (ROWS, 1))
    predictions = task.outputs(logits)
    expected = reference(stats.labels, predictions, sample_weight=stats.weights)
    assert mean_loss(task, logits, stats) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(task.logits(predictions), logits, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"loss": "mae"}, {"loss": "quantile", "quantile": 0.8}, {"loss": "poisson"}])
def test_the_baseline_is_the_best_constant(options):
    task, stats = fitted(np.random.default_rng(1).lognormal(3, 1, ROWS), "regression", **options)
    (baseline,) = task.baseline
    losses = [mean_loss(task, task.logits(np.full(ROWS, factor * baseline)), stats) for factor in (0.95, 1, 1.05)]
    assert np.argmin(losses) == 1
    assert task.outputs(task.baseline_logits[None]) == pytest.approx([baseline])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_classification_loss_is_the_log_loss(n_classes):
    rng = np.random.default_rng(1)
    task, stats = fitted(rng.choice(list("abcd")[:n_classes], ROWS), None)
    logits = rng.normal(size=(ROWS, task.n_outputs))
    probabilities = task.outputs(logits)
    expected = metrics.log_loss(stats.labels, probabilities, sample_weight=stats.weights)
    assert mean_loss(task, logits, stats) == pytest.approx(expected)
    transposed = replace(task, loss=task.loss.for_transposed_logits())
    assert mean_loss(transposed, logits, stats) == pytest.approx(expected)
    np.testing.assert_allclose(task.outputs(task.logits(probabilities)), probabilities)
    np.testing.assert_allclose(task.outputs(task.baseline_logits[None])[0], task.baseline, rtol=1e-5)


def test_class_weights_name_a_number_however_it_is_written():
    labels = np.tile([0.0, 0.0, 0.0, 1.0], ROWS // 4)
    for given in ({0: 1, 1: 9}, {"0.0": 1, "1.0": 9}, "1=9"):
        lighter, heavier = fitted(labels, None, class_weights=given)[0].class_weights
        assert heavier / lighter == pytest.approx(9)


def test_linear_models_in_closed_form_agree_with_scikit_learn():
    rng = np.random.default_rng(2)
    x, ones = rng.normal(size=(4000, 3)), np.ones(4000)
    counts = rng.poisson(np.exp(1 + x @ [0.5, -0.3, 0])) * 1.0
    task, _ = fitted(counts, "regression", loss="poisson")
    kernel, bias = task.fit_linear(x, task.encode_labels(counts), ones)
    expected = PoissonRegressor(alpha=0).fit(x, counts).predict(x)
    np.testing.assert_allclose(task.outputs(x @ kernel + bias), expected, rtol=0.01)

    classes = np.argmax(x + rng.gumbel(size=x.shape), axis=1)
    task = fitted(classes, "multiclass")[0].with_baseline_of(classes, ones)
    kernel, bias = task.fit_linear(x, classes, ones)
    expected = LinearDiscriminantAnalysis().fit(x, classes).predict_proba(x)
    np.testing.assert_allclose(task.outputs(x @ kernel + bias), expected, atol=0.01)


def test_early_stopping_waits_lowers_the_rate_and_then_stops():
    states = [EarlyStopping()]
    for loss in [1.0, 0.9, 0.89999, 0.95, 0.91, 0.92, 0.8, 0.85, 0.85, 0.85, 0.85]:
        states.append(states[-1].update(loss, patience=4))
    assert [state.plateaus for state in states[1:]] == [0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 3]
    assert (states[-1].best_loss, states[7].rate_factor) == (0.8, 0.25)
    assert [state.should_stop(lowers_rate_first=False) for state in states].index(True) == 6
    assert [state.should_stop(lowers_rate_first=True) for state in states].index(True) == 11


@stored("WithExposure")
@dataclass(frozen=True)
class WithExposure(Regression):
    def offsets(self, inputs):
        years = inputs.stack([inputs.numbers("number:years")], inputs.xp.float64)
        return inputs.xp.log(inputs.xp.where(years > 0, years, 1.0))


def test_an_offset_enters_training_scores_and_every_way_to_predict(monkeypatch, tmp_path):
    monkeypatch.setitem(tasks.TASKS, "regression", WithExposure)
    rng = np.random.default_rng(0)
    years, risk = rng.uniform(0.1, 5, 6000), rng.normal(size=6000)
    expected = 4 * years * np.exp(0.5 * risk)
    rows = pl.DataFrame({"years": years, "risk": risk, "claims": rng.poisson(expected)})
    bl.train(rows, "claims", model="linear", loss="poisson").save(tmp_path / "model.blm")

    model = bl.load(tmp_path / "model.blm")
    np.testing.assert_allclose(model.predict(rows), expected, rtol=0.1)  # no linear model could without the offset
    assert model.predict(rows.row(3, named=True)) == pytest.approx(model.predict(rows)[3], rel=1e-5)
    assert model.validation.metrics["rmse"] == pytest.approx(np.sqrt(expected.mean()), rel=0.15)

    model.export(tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"years": years, "risk": risk})
    np.testing.assert_allclose(exported, model.predict(rows), rtol=1e-4)


def test_an_offset_gets_its_part_in_the_explanations_of_a_wide_table(monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "regression", WithExposure)
    rng = np.random.default_rng(0)
    years = rng.uniform(0.1, 5, 6000)
    noise = {f"noise{index}": rng.normal(size=6000) for index in range(14)}
    rows = pl.DataFrame({"years": years, **noise, "claims": rng.poisson(4 * years)})
    model = bl.train(rows, "claims", model="linear", loss="poisson")

    one_year = {"years": 1.0, **dict.fromkeys(noise, 0.0)}
    why = model.explain(one_year | {"years": 3.0}, background=one_year)
    assert why.contributions[0, why.columns.index("years")] == pytest.approx(4 * (3 - 1), rel=0.1)


@dataclass(frozen=True)
class SquaredErrors(Loss):
    def per_label(self, logits, labels, arguments):
        return (logits - labels) ** 2


@dataclass(frozen=True)
class SquaredErrorsWithinGroups(SquaredErrors):
    """Only the differences between the rows of a group count."""

    def total(self, logits, labels, arguments):
        errors = (logits - labels.values)[:, 0]
        pairs = (labels.groups[:, None] == labels.groups) * labels.weights[:, None] * labels.weights
        return (pairs * (errors[:, None] - errors) ** 2).sum()


@dataclass(frozen=True)
class NumbersInColumns(Regression):
    columns: tuple[str, ...] = ()
    metric_types = ()

    label_columns = property(lambda self: self.columns)
    n_outputs = property(lambda self: len(self.columns))
    baseline_logits = property(lambda self: np.zeros(len(self.columns), np.float32))
    loss_arguments = LossArguments()

    def outputs(self, logits):
        return logits

    def loss_in_label_units(self, mean_loss):
        return mean_loss

    def metrics(self):
        return {}


def slopes_of(x, labels, loss, groups=None):
    """Train a linear model of x on these label columns, through the loop that every model uses."""
    table = tables.open_table({"x": x, "g": groups or ["a", "b"] * (len(x) // 2), "y": x})
    schema, frame = tables.load(table, tables.Request("y"))
    frame = frame.hstack([pl.Series(name, values) for name, values in labels.items()])
    split = Split(CopyFinder(), validation="none")
    stats = DatasetStats.of(schema, frame)
    split = split.by_group(schema.field("g", "category"), stats) if groups else split
    stats = DatasetStats.of(
        schema, split.with_folds(split.with_copy_ids(with_positions(frame, 0), 0), np.random.default_rng(0))
    )

    task = NumbersInColumns("y", loss, (0.0,), columns=tuple(labels))
    encoder = Encoder.fit(stats, [], [bl.numeric("x", "none")], task.n_outputs)
    row_encoder = RowEncoder(encoder, RowLayout.of(encoder, task, stats), task)
    control = RunControl(TimeLimit(0), Checkpoint(None, {}), Callbacks(), ProgressBar(False), Interruption(False))
    with closing(LocalStrategy(Shard(frame, schema, 10**9, seed=0), "cpu")) as strategy:
        strategy.encode(schema, split, row_encoder, frame.height)
        data = TrainingData(strategy, row_encoder, loss, stats, frame.height, split, refits=False, memory=10**9)
        trained = fit_replicas(WideDeepNetwork(), [InitialWeights()], Options(epochs=60), data, control)
    return trained.members[0].params["wide"]["kernel"][0]


def test_a_row_that_lacks_one_label_still_teaches_the_other():
    x = np.random.default_rng(0).normal(size=ROWS)
    is_even = np.arange(ROWS) % 2 == 0
    labels = {"first": np.where(is_even, 2 * x, np.nan), "second": np.where(is_even, np.nan, -x)}
    assert slopes_of(x, labels, SquaredErrors()) == pytest.approx([2, -1], abs=0.02)


def test_an_unknown_label_gives_no_gradient():
    values = np.array([[1.0, np.nan]], np.float32)
    labels = Labels(values, np.ones(1, np.float32), mask=~np.isnan(values))
    gradient = jax.grad(lambda logits: SquaredErrors().total(logits, labels, LossArguments()))(np.zeros((1, 2)))
    assert gradient.tolist() == [[-2, 0]]


def test_a_loss_can_compare_the_rows_of_a_group():
    rng = np.random.default_rng(0)
    group = np.arange(ROWS) % 8
    x = group + rng.normal(size=ROWS)
    labels = {"score": x - 3.0 * group}  # it rises with x within a group, and falls with x across them
    names = [f"g{number}" for number in group]
    assert slopes_of(x, labels, SquaredErrorsWithinGroups(), names) == pytest.approx([1], abs=0.05)
    assert slopes_of(x, labels, SquaredErrors(), names)[0] < 0
