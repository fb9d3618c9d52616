import ast
import datetime
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import jax
import numpy as np
import optax
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom import tables
from broadloom.columns import DatasetStats, Encoder
from broadloom.columns.copies import CopyFinder
from broadloom.optimizers.sparse_updates import UsedRows, update_used_rows
from broadloom.optimizers.update_rule import UpdateRule
from broadloom.runtime import devices
from broadloom.tasks import Regression
from broadloom.tasks.regression_losses import SquaredError
from broadloom.training.rows.encoding import RowEncoder, RowLayout
from broadloom.training.rows.shards import with_positions
from broadloom.training.rows.split import Split, stratified_folds

TRAIN = houses(400)
BASE = {"model": "wide-deep", "hidden": [8], "epochs": 2, "ignore": ["tags", "listed", "sold"]}


@cache
def usual():
    return bl.train(TRAIN, "price", **BASE).predict(TRAIN)


@pytest.mark.parametrize(
    "option",
    [
        {"hidden": [6, 4]}, {"activation": "tanh"}, {"dropout": 0.3}, {"batch_norm": True},
        {"initializer": "he_normal"}, {"loss": "mae"}, {"epochs": 3}, {"batch_size": 16}, {"optimizer": "sgd"},
        {"learning_rate": 0.02},
        {"wide_optimizer": "adagrad", "wide_learning_rate": 0.1}, {"wide_learning_rate": 0.3},
        {"weight_decay": 3.0},
        {"l1": 0.5}, {"l2": 5.0}, {"schedule": "constant"}, {"seed": 1}, {"sample": 300},
        {"weight": "rooms"}, {"categorical": ["rooms"]},
    ],
    ids=lambda option: next(iter(option)),
)  # fmt: skip
def test_every_option_changes_the_model(option):
    assert not np.allclose(bl.train(TRAIN, "price", **BASE | option).predict(TRAIN), usual(), rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"model": "linear", "hidden": [4]}, "`hidden` does not apply to the linear model"),
        ({"model": "dnn", "l1": 0.1}, "`l1` needs the optimizer ftrl"),
        ({"model": "dnn", "dropout": 1}, "below 1"),
        ({"model": "dnn", "loss": "maee"}, "Did you mean 'mae'"),
        ({"model": "dnn", "epochs": 2, "patience": 2}, "needs early stopping"),
        ({"time_column": "listed", "group_column": "city"}, "only one of them"),
        ({"model": bl.Linear([bl.numeric("price")])}, "price"),
        ({"model": bl.Linear([bl.embedding(bl.vocabulary("city"))])}, "move the embedding"),
        ({"device": "gpu"}, "finds no GPU"),
    ],
)
def test_options_that_cannot_work_are_refused(options, words):
    if options.get("device") and jax.default_backend() != "cpu":
        pytest.skip("there is a GPU")
    with pytest.raises(bl.BroadloomError, match=words):
        bl.train(TRAIN, "price", **options)


def test_one_seed_gives_one_file_in_any_process(tmp_path):
    TRAIN.write_csv(tmp_path / "train.csv")
    command = [sys.executable, "-m", "broadloom", "train", "train.csv", "--target", "price", "--model", "wide-deep"]
    runs = [
        subprocess.Popen(
            [*command, "--epochs", "2", "--out", seed, flag], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed, flag in (("1", "--progress"), ("2", "--no-progress"))
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_another_number_of_rows_or_rate_compiles_nothing():
    usual()
    before = devices._compile.cache_info().misses
    bl.train(houses(333, seed=5), "price", **BASE, learning_rate=0.001)
    assert devices._compile.cache_info().misses == before


def test_early_stopping_restores_the_best_weights():
    rng = np.random.default_rng(0)
    train, valid = ({f"x{i}": rng.normal(size=200) for i in range(10)} | {"y": rng.normal(size=200)} for _ in range(2))
    model = bl.train(train, "y", model="dnn", valid=valid, patience=4)
    losses = [entry["valid_loss"] for entry in model.history]
    assert model.record.epoch == 1 + np.argmin(losses) < len(losses) < 40
    assert model.evaluate(valid).metrics["rmse"] ** 2 == pytest.approx(min(losses), rel=1e-4)
    assert model.validation.data == "the validation data"


def test_a_diverging_run_stops_and_saves_nothing(tmp_path, cli):
    TRAIN.write_csv(tmp_path / "train.csv")
    (out := tmp_path / "model.blm").write_text("earlier")
    options = ["--model", "dnn", "--optimizer", "sgd", "--learning-rate", "1e6"]
    status, _, notices = cli("train", tmp_path / "train.csv", "--target", "price", "--out", out, *options)
    assert (status, out.read_text()) == (2, "earlier")
    assert "diverged" in notices


def test_rows_without_a_target_are_left_out_and_counted(caplog):
    rows = pl.concat([TRAIN, TRAIN.head(7).with_columns(price=pl.lit(None, pl.Float64))])
    model = bl.train(rows, "price", **BASE)
    np.testing.assert_array_equal(model.predict(TRAIN), usual())
    assert model.evaluate(rows).rows == 400
    assert caplog.text.count("Left out 7 rows") == 2


def test_every_fold_gets_its_share_of_each_class():
    labels = np.random.default_rng(0).permutation(np.repeat([0.0, 1.0, 2.0], [800, 160, 40]))
    folds = stratified_folds(pl.Series(labels), 8, np.random.default_rng(0))
    assert {tuple(np.bincount(labels[folds == fold].astype(int))) for fold in range(8)} == {(100, 20, 5)}


def weekly_sales():
    """Each shop's weeks in order. The last eight weeks have a promotion that doubles sales."""
    shops, weeks = (each.ravel() for each in np.mgrid[:10, :80])
    days = [datetime.date(2023, 1, 2) + datetime.timedelta(weeks=int(week)) for week in weeks]
    offer = np.where((weeks >= 72) & (shops % 2 == 0), "double", "none")
    sales = (100.5 + shops) * (1 + (offer == "double"))
    return pl.DataFrame({"shop": [f"shop {s}" for s in shops], "day": days, "offer": offer, "sales": sales})


@pytest.mark.parametrize(("order", "name"), [(["shop", "day"], "linear"), (["day"], "dnn")])
def test_rows_in_date_order_validate_on_the_latest_and_then_learn_from_it(order, name):
    rows = weekly_sales().sort(order)
    model = bl.train(rows, "sales", model=name)
    assert model.validation.data == "the latest rows by day, from 2024-05-06"
    assert model.validation.metrics["rmse"] > 30
    assert model.evaluate(rows.filter(offer="double")).metrics["mae"] < 15


def test_shuffled_rows_split_at_random_unless_told():
    rows, options = weekly_sales(), {"model": "linear", "epochs": 1}
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
    assert "at random" in bl.train(shuffled, "sales", **options).validation.data
    assert "at random" in bl.train(rows, "sales", split="random", **options).validation.data
    assert "latest" in bl.train(shuffled, "sales", time_column="day", **options).validation.data
    hidden = bl.train(shuffled, "sales", time_column="day", ignore=["day"], **options)
    assert "latest" in hidden.validation.data
    assert [field.name for field in hidden.schema.fields] == ["shop", "offer"]
    counted = rows.drop("day").with_row_index("step")
    assert bl.train(counted, "sales", time_column="step", **options).validation.data.endswith("step, from 700")


def test_a_group_is_never_on_both_sides():
    rng = np.random.default_rng(0)
    people = rng.integers(64, size=1000)
    rows = {"person": [f"p{i}" for i in people], "y": rng.normal(size=64)[people]}
    assert bl.train(rows, "y", model="linear", epochs=10).validation.metrics["r2"] > 0.9
    assert bl.train(rows, "y", model="linear", epochs=10, group_column="person").validation.metrics["r2"] < 0.05


def test_columns_learn_nothing_from_the_validation_rows():
    rows = {"id": [f"n{i}" for i in range(12_000)], "y": np.random.default_rng(0).normal(size=12_000)}
    model = bl.train(rows, "y", model=bl.Linear([bl.vocabulary("id")]), epochs=1, min_count=1)
    assert len(model.predictor.encoder.wide[0].source.known) == 12_000 - model.validation.rows == 10_500


@pytest.mark.parametrize("name", ["sgd", "adagrad", "adam", "adamw"])
def test_row_updates_equal_optax_on_the_touched_rows(name):
    rng = np.random.default_rng(0)
    settings = bl.Optimizer(name, 0.1, 0.2, initial_accumulator=0.1).settings
    reference = {
        "sgd": optax.sgd(0.1),
        "adagrad": optax.adagrad(0.1, 0.1, 0.0),
        "adam": optax.adam(0.1),
        "adamw": optax.adamw(0.1, weight_decay=0.2),
    }[name]
    start = rng.normal(size=(20, 3)).astype(np.float32)
    ids, rule = np.array([3, 7, 3, 3, 19, 7]), UpdateRule(name)
    step = jax.jit(
        lambda t, s, scratch, g: update_used_rows(rule.build(settings), t, s, scratch, UsedRows(ids, t[ids], g))
    )
    table, state, scratch = start, rule.init(settings, start), np.zeros(20, np.int32)
    expected, expected_state = start[[3, 7, 19]], reference.init(start[[3, 7, 19]])
    for gradients in rng.normal(size=(5, 6, 3)).astype(np.float32):
        table, state, scratch = step(table, state, scratch, gradients)
        summed = np.array([gradients[ids == row].sum(axis=0) for row in (3, 7, 19)])
        updates, expected_state = reference.update(summed, expected_state, expected)
        expected = expected + updates
    np.testing.assert_allclose(np.array(table)[[3, 7, 19]], expected, atol=1e-5)
    np.testing.assert_array_equal(np.delete(np.array(table), [3, 7, 19], 0), np.delete(start, [3, 7, 19], 0))


def test_one_very_long_cell_widens_no_other_row_and_keeps_its_weight():
    rng = np.random.default_rng(0)
    tags = [[f"t{i}" for i in rng.integers(20, size=3)] for _ in range(999)] + [["t1", "t2", "t2"] * 1000]
    tags[0] = ["t2"] * 50 + [f"rare{i}" for i in range(150)]
    column = bl.vocabulary("tags")
    schema, frame = tables.load(tables.open_table({"tags": tags, "y": rng.normal(size=1000)}), tables.Request("y"))
    stats = DatasetStats.of(schema, frame)
    encoder = Encoder.fit(stats, [], [column])
    task = Regression("y", SquaredError(), (0.0,))
    row_encoder = RowEncoder(encoder, RowLayout.of(encoder, task, stats), task)
    split = Split(CopyFinder())
    rows = np.concatenate(
        [
            row_encoder(piece)
            for piece in row_encoder.slices(split.with_folds(split.with_copy_ids(with_positions(frame, 0), 0), rng))
        ]
    )
    ids, weights = (row_encoder.layout.unpack(rows)[f"wide/1/0{end}"] for end in ("", "/weights"))
    assert weights.shape == (1000, 64)
    assert weights.sum(axis=1).tolist() == pytest.approx([200] + [3] * 998 + [3000])
    t2 = 2 + encoder.wide[0].source.known.items.index("t2")
    assert weights[0][ids[0] == t2] == pytest.approx(50 * 200 / 113)
    assert weights[-1][ids[-1] == t2].tolist() == [2000]


def test_a_linear_model_learns_from_long_cells():
    rng = np.random.default_rng(0)
    words = rng.zipf(1.3, (2000, 300)) % 500
    y = (words == 3).sum(axis=1) + rng.normal(size=2000)
    model = bl.train({"words": ["|".join(f"w{i}" for i in row) for row in words], "y": y}, "y", model="linear")
    assert model.validation.metrics["r2"] > 0.8


def test_a_network_learns_from_embeddings_that_start_at_zero():
    model = bl.DNN([bl.embedding(bl.hashed("city", 100))], hidden=[8])
    rows = houses().with_columns(y=pl.col("city") == "York")
    assert bl.train(rows, "y", model=model, epochs=20).validation.metrics["accuracy"] == 1


def test_large_and_small_tables_train_alike_and_l1_gives_zeros():
    rng = np.random.default_rng(0)
    ids = rng.integers(50, size=500)
    rows = {"id": ids, "y": (ids < 5) * 3 + rng.normal(0, 0.3, 500)}
    small, large = (
        bl.train(rows, "y", model=bl.Linear([bl.identity("id", size)]), l1=2, epochs=5, split="none")
        for size in (50, 200_000)
    )
    np.testing.assert_allclose(small.predict(rows), large.predict(rows), atol=1e-4)
    weights = large.predictor.members[0].lookup_tables["wide/1"][2:, 0]
    assert weights[:5].min() > 0.5
    assert np.count_nonzero(weights[5:50]) < 45 / 2
    assert not weights[50:].any()


def test_a_users_strict_jax_settings_change_nothing():
    script = "import broadloom as bl, made_up; print(bl.train(made_up.houses(), 'sold', model='dnn', epochs=2).history)"
    strict = {"JAX_ENABLE_X64": "1", "JAX_NUMPY_RANK_PROMOTION": "raise", "JAX_NUMPY_DTYPE_PROMOTION": "strict"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=os.environ | strict, text=True
    )
    usual = bl.train(houses(), "sold", model="dnn", epochs=2).history
    assert ast.literal_eval(printed)[-1] == pytest.approx(usual[-1], rel=1e-3)


def test_training_never_searches_the_loaded_libraries(monkeypatch):
    """threadpoolctl's search deadlocks with a thread that is loading one, as compiling does."""
    monkeypatch.setattr("threadpoolctl.ThreadpoolController._load_libraries", lambda _: pytest.fail("searched"))
    bl.train(houses(), "sold", effort="fast").report(houses(50))
