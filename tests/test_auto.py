"""The default model: its target encodings, its search for crosses, its optimizer, and what it makes of whole tables."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import optax
import polars as pl
import pytest
from encoded_labels import labelled_rows
from made_up import houses
from sklearn.metrics import log_loss

import broadloom as bl
from broadloom import storage
from broadloom.architectures.wide_deep import WideDeepNetwork
from broadloom.auto import config, kinds, scaling
from broadloom.auto.muon import Muon, ParamGroup, orthogonalize
from broadloom.auto.presets import EFFORT_NAMES, Round
from broadloom.auto.selection import EnsembleSelection
from broadloom.columns import target_encoding
from broadloom.columns.cross_search import Candidate, CrossSearch
from broadloom.nn import piecewise_linear
from broadloom.runtime import devices
from broadloom.tasks import Binary
from broadloom.training import loop


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("without", [None, 3])
def test_a_target_encoding_is_the_shrunk_mean_of_the_rows_that_it_may_see_if_they_are_enough(by_time, without):
    rng, transform = np.random.default_rng(0), target_encoding.TargetTransform(by_time=by_time)
    ids, folds = rng.integers(12, size=60), rng.integers(4, size=60)
    labels, weights = rng.normal(size=60), rng.random(60)
    totals = target_encoding.sum_by_fold(ids[:, None], folds, transform.signals(labels), weights, n_ids=12, n_folds=4)
    rows = np.bincount(4 * ids + folds, minlength=48).reshape(12, 4)
    sums = target_encoding.FoldSums(totals, rows, rows.sum(axis=0) / 60, min_count=3)
    visible = target_encoding.visible_folds(4, without, by_time)
    table = target_encoding.out_of_fold_encodings(sums, visible, transform, np.full(12, 2.0))
    for value, fold in np.ndindex(12, 5):
        seen = (ids == value) & (folds != without) & (folds < fold if by_time else folds != fold)
        if seen.sum() >= 3:
            expected = (labels * weights)[seen].sum() / (weights[seen].sum() + 2)
            assert table[value, fold, 0] == pytest.approx(expected, abs=1e-6)
        else:
            assert not table[value, fold].any()


@pytest.mark.parametrize("seed", range(5))
def test_the_bins_of_a_number_rise_from_0_to_1_one_after_another(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(np.where(rng.random(500) < seed / 5, 0, rng.normal(size=500)))
    found = piecewise_linear.encode_bins(x, 8, rng)(x[None])
    assert found[:, 0] == pytest.approx(0) and found[:, -1] == pytest.approx(1)
    assert (np.diff(found) >= 0).all() and (((found > 1e-9) & (found < 1 - 1e-9)).sum(axis=0) <= 1).all()


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_evens_out_the_singular_values_and_keeps_the_directions(shape):
    gradient = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    left, values, right = np.linalg.svd(gradient / np.linalg.norm(gradient), full_matrices=False)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert np.allclose(jax.jit(orthogonalize)(gradient), left * values @ right, atol=1e-3)
    assert values == pytest.approx(1, abs=0.35)


def test_muon_trains_each_group_as_it_is_told_and_agrees_with_optax():
    rng = np.random.default_rng(0)
    shapes = {"matrix": (8, 30), "vector": (5,), "constant": (3,)}
    params, gradients = ({name: rng.normal(size=shapes[name]).astype("f") for name in shapes} for _ in range(2))
    muon = Muon((ParamGroup("matrix", decay="shrink"),), (ParamGroup("vector", rate_factor=3.0),))
    ours = muon({"rate": 0.5, "learning_rate": 0.2, "shrink": 0.04})
    updates, _ = ours.update(gradients, ours.init(params), params)

    peer = optax.contrib.muon(0.1, ns_steps=4, weight_decay=0.2, consistent_rms=0.3)
    expected, _ = peer.update(gradients, peer.init(params), params)
    np.testing.assert_allclose(updates["matrix"], expected["matrix"], atol=1e-4)
    np.testing.assert_allclose(updates["vector"], -0.3 * np.sign(gradients["vector"]), atol=1e-4)
    assert updates["constant"] == 0


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_wide_and_deep_crosses_the_planted_pair_first(classes):
    rng = np.random.default_rng(0)
    ids = dict(zip("abcd", rng.integers(8, size=(4, 4000)), strict=True))
    y = rng.normal(size=8)[ids["a"]] + rng.normal(size=(8, 8))[ids["b"], ids["d"]] + rng.normal(0, 0.5, 4000)
    if classes:
        y = [f"class {rank * classes // len(y)}" for rank in y.argsort().argsort()]
    rows = pl.DataFrame({name: [f"{name}{i}" for i in values] for name, values in ids.items()} | {"y": y})
    encoder = bl.train(rows, "y", model="wide-deep", hidden=[4], epochs=1).predictor.encoder
    crosses = [set(column.label.split(" x ")) for column in encoder.wide if " x " in column.label]
    assert crosses[0] == {"b", "d"}
    assert not any("c" in pair for pair in crosses)


def test_the_search_finds_a_planted_cross_and_not_columns_that_merely_add_up():
    rng = np.random.default_rng(0)
    keys = [Candidate(bl.vocabulary(name), rng.integers(10, size=5000), 10) for name in "abcde"]
    added = sum(rng.normal(size=10)[key.ids] for key in keys) + rng.normal(size=5000)
    planted = added + rng.normal(0, 0.5, (10, 10))[keys[1].ids, keys[3].ids]
    found = [CrossSearch(y[None]).find([[key] for key in keys], [], 5) for y in (added, planted)]
    assert [[sorted(cell.name for cell in key.column.refs()) for key in some] for some in found] == [[], [["b", "d"]]]


def test_blending_drops_a_bad_member_and_undoes_overconfidence():
    rng, task = np.random.default_rng(0), Binary("y", Binary.default_loss, (0.5, 0.5), (0, 1))
    logits = rng.normal(0, 1.5, (20_000, 1))
    selection = EnsembleSelection(*labelled_rows(task, logits[:, 0] + rng.logistic(size=20_000) > 0))
    members = [task.outputs(logits + rng.normal(0, 0.5, logits.shape)) for _ in range(2)]
    assert sorted(selection.pick([task.outputs(-logits), *members], 4)) == [1, 1, 2, 2]
    assert selection.temperature(task.outputs(logits)) == 1
    assert selection.temperature(task.outputs(1.5 * logits)) == pytest.approx(1.5, rel=0.07)


def test_steps_grow_more_slowly_than_rows_but_meet_every_row():
    sizes = [100, 10**4, 10**6, 10**8]
    batches = {rows: scaling.default_batch_size(rows) for rows in sizes}
    seen = [scaling.scaled_to_table(config.SHORT, rows, rows, batch).steps * batch for rows, batch in batches.items()]
    passes = np.array(seen) / sizes
    assert (np.diff(passes) < 0).all() and passes[-1] >= 1


def visits(rows, seed):
    """Buying follows from shop and product together, and from one exact amount. The customer says nothing."""
    rng, pairs = np.random.default_rng(seed), np.random.default_rng(99).normal(0, 1.5, (20, 20))
    shop, product, amount = rng.integers(20, size=rows), rng.integers(20, size=rows), rng.integers(200, size=rows)
    chance = 1 / (1 + np.exp(-pairs[shop, product] - 3 * (amount % 10 == 7)))
    frame = {"shop": [f"s{i}" for i in shop], "product": [f"p{i}" for i in product], "amount": amount}
    frame |= {"customer": [f"c{i}" for i in rng.integers(rows // 3, size=rows)], "buys": rng.random(rows) < chance}
    return pl.DataFrame(frame), chance


@pytest.fixture(scope="module")
def shopping():
    return bl.train(visits(12_000, 0)[0], "buys", effort="fast")


def test_it_comes_near_the_best_possible_loss_and_says_how(shopping):
    test, chance = visits(12_000, 1)
    loss = shopping.evaluate(test).metrics["log_loss"]
    assert loss < log_loss(test["buys"], chance) + 0.04
    assert shopping.validation.metrics["log_loss"] == pytest.approx(loss, abs=0.04)
    choices = shopping.record.choices
    assert set(choices["crosses"][0].split(" x ")) == {"shop", "product"}
    assert {"amount", "customer"} <= set(choices["target encodings"])
    assert "epochs" in choices["members"][0] and "valid_auc" in shopping.history[-1]


def test_probabilities_mean_what_they_say(shopping):
    test, chance = visits(12_000, 1)
    said = shopping.predict_proba(test)[:, 1]
    for rows in np.array_split(np.argsort(said), 5):
        assert said[rows].mean() == pytest.approx(chance[rows].mean(), abs=0.04)


def test_the_file_holds_everything_and_one_row_agrees_with_many(shopping, tmp_path):
    rows = [*visits(99, 2)[0].drop("buys").to_dicts(), {"shop": "new", "product": None, "amount": 1e9, "customer": ""}]
    shopping.save(tmp_path / "model.blm")
    loaded = bl.load(tmp_path / "model.blm")
    alone = np.concatenate([loaded.predict_proba(row) for row in rows])
    assert np.allclose(alone, shopping.predict_proba(pl.DataFrame(rows)), atol=1e-5)


def test_no_member_is_given_target_encodings_of_its_own_or_its_validation_rows(monkeypatch):
    checked = []

    def run(network, specs, batch_size, data, *rest):
        encoded = data.layout.unpack(data.strategy.sample_outside(None, 10**6))
        [(name, group)] = data.encoder.lookup_tables.items()
        ids, folds = encoded[name][:, [c.label for c in group.columns].index("customer")], encoded["fold"][:, 0]
        for spec in specs:
            visible = (folds[:, None] != folds) & (folds != spec.valid_fold)
            # The counts are scaled to the whole table.
            expected = (visible & (ids[:, None] == ids)).sum(axis=1) / visible.mean(axis=1)
            assert np.allclose(np.expm1(spec.start.lookup_tables[name][ids, folds, -1]), expected, atol=1e-4)
            checked.append(spec.valid_fold)
        raise InterruptedError

    monkeypatch.setattr(loop, "train_members", run)
    with pytest.raises(InterruptedError):
        bl.train(visits(900, 0)[0], "buys", min_count=1)
    assert len(set(checked)) > 1


def test_a_forecast_uses_last_years_week_and_the_latest_rows():
    rng, weeks = np.random.default_rng(0), np.arange(156)
    sizes, seasons = rng.lognormal(5, 1, (30, 1)), rng.lognormal(0, 0.4, (30, 53))
    dates = np.datetime64("2021-01-04") + weeks * np.timedelta64(7, "D")
    week_of_year = (dates - dates.astype("M8[Y]")).astype(int) // 7
    sales = sizes * seasons[:, week_of_year] * rng.lognormal(0, 0.03, (30, 156))
    frame = pl.DataFrame({"shop": np.repeat([f"s{i}" for i in range(30)], 156), "date": np.tile(dates, 30)})
    frame, late = frame.with_columns(sales=sales.ravel()), np.tile(weeks >= 140, 30)
    model = bl.train(frame.filter(~late), "sales", loss="mae", effort="fast", min_count=1)
    without_seasons = np.abs(sales[:, 140:] - np.median(sales[:, :140], axis=1, keepdims=True)).mean()
    assert model.evaluate(frame.filter(late)).metrics["mae"] < 0.4 * without_seasons
    assert model.record.refitted and "latest rows" in model.record.split


SMALL = houses(100).select("area", "rooms", "city", "price")


def test_a_hundred_rows_are_enough_and_one_seed_gives_one_model():
    test = houses(500, seed=1)
    first, again, other = (bl.train(SMALL, "price", effort="fast", seed=seed) for seed in (0, 0, 1))
    assert first.evaluate(test).metrics["r2"] > 0.93
    assert (first.predict(test) == again.predict(test)).all() and (first.predict(test) != other.predict(test)).any()


def set_rounds(monkeypatch, name, rounds):
    effort = config.EFFORTS[name]
    monkeypatch.setitem(config.EFFORTS, name, replace(effort, plan=replace(effort.plan, rounds=tuple(rounds))))


class LinearKind(kinds.MemberKind):
    """A second kind of member, with another network and another optimizer."""

    @property
    def n_inputs(self):
        return len(self.data.encoder.inputs_of("deep"))

    def network(self, preset):
        return WideDeepNetwork(bl.nn.Sequential(bl.nn.Dense(self.data.task.n_outputs, kernel_initializer="zeros")))

    def optimizer(self, preset):
        return bl.Optimizer("adam", preset.learning_rate)

    def n_weights(self, preset):
        return self.n_inputs

    def step_cost(self, preset, batch_size):
        return self.n_inputs * batch_size


@pytest.mark.parametrize("options", [{}, {"time_limit": 600}])
def test_another_kind_of_member_is_tried_picked_and_saved(monkeypatch, tmp_path, options):
    monkeypatch.setitem(kinds.KINDS, "linear", LinearKind)
    linear = replace(config.LONG, name="toy", seed_key="toy", kind="linear", learning_rate=0.2)
    set_rounds(monkeypatch, "fast", [Round((config.STRICT, linear))])
    x = np.random.default_rng(0).uniform(-1, 1, (300, 3))
    rows = pl.DataFrame(x).with_columns(y=x @ [1.0, 2.0, -3.0])
    model = bl.train(rows, "y", effort="fast", **options)
    assert [line.split()[0] for line in model.record.choices["presets tried"]] == ["strict", "toy"]
    assert any(isinstance(member.network, WideDeepNetwork) for member in model.predictor.members)
    model.save(tmp_path / "model.blm")
    assert bl.load(tmp_path / "model.blm").evaluate(rows).metrics["r2"] > 0.99


def test_renaming_a_preset_changes_no_model(monkeypatch):
    predictions = []
    for preset in (config.SHORT, replace(config.SHORT, name="other"), replace(config.SHORT, seed_key="other")):
        set_rounds(monkeypatch, "fast", [Round((preset,))])
        predictions.append(bl.train(SMALL, "price", effort="fast").predict(SMALL))
    original, renamed, reseeded = predictions
    assert (original == renamed).all() and (original != reseeded).any()


def test_an_older_checkpoints_presets_keep_their_seeds():
    saved = storage.read(Path(__file__).with_name("formats") / "v2/auto/checkpoint.blc", "checkpoint")
    [first_round] = saved["decisions"]["effort"].rounds
    assert [preset.seed_key for preset in first_round.presets] == ["strict", "careful", "short", "medium"]


def test_effort_and_noise_decide_how_much_is_tried(monkeypatch):
    assert tuple(config.EFFORTS) == EFFORT_NAMES
    for name, effort in config.EFFORTS.items():  # the wide round would cost a compilation
        set_rounds(monkeypatch, name, effort.plan.rounds[:2])
    noise = SMALL.with_columns(price=np.random.default_rng(0).normal(2e5, 1e4, 100))
    fast, normal, best, noisy = (
        bl.train(data, "price", effort=effort)
        for data, effort in ((SMALL, "fast"), (SMALL, "normal"), (SMALL, "best"), (noise, "normal"))
    )
    assert [len(model.record.choices["presets tried"]) for model in (fast, normal, noisy)] == [4, 6, 4]
    assert len(fast.predictor.members) < len(normal.predictor.members) < len(best.predictor.members)
    assert noisy.predict(houses(500, seed=1)).std() < 4e3


def test_epochs_are_trained_in_full_and_reported_once():
    seen = []
    model = bl.train(SMALL, "price", epochs=7, callbacks=seen.append)
    assert [entry["epoch"] for entry in model.history] == [entry["epoch"] for entry in seen] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("options", [{"time_limit": 0.01}, {"callbacks": lambda entry: True}, {"split": "none"}])
def test_a_run_that_is_cut_short_or_not_validated_still_gives_a_whole_model(options):
    model = bl.train(SMALL, "price", **options)
    assert sum(member.weight for member in model.predictor.members) == pytest.approx(1)
    assert np.isfinite(model.predict(SMALL)).all()


def test_options_are_honoured_or_refused():
    model = bl.train(SMALL, "price", optimizer="adam", learning_rate=0.01, hidden=[8], epochs=60)
    assert model.record.optimizers["deep"] == {"name": "adam", "learning_rate": 0.01}
    assert len(model.predictor.members[0].params["deep"]["kernels"]["0"]) == 8
    assert model.evaluate(SMALL).metrics["r2"] > 0.9
    with pytest.raises(bl.BroadloomError, match="`batch_norm` does not apply to the auto model"):
        bl.train(SMALL, "price", batch_norm=True)


def test_one_telling_column_is_found_among_hundreds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 300))
    frame = pl.DataFrame(x).with_columns(y=x[:, 7] + rng.normal(0, 0.5, 400))
    assert bl.train(frame[:150], "y", effort="fast").evaluate(frame[150:]).metrics["r2"] > 0.6


def test_a_hundred_classes_of_a_large_category():
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=4000)
    frame = pl.DataFrame({"code": [f"c{code}" for code in codes], "label": [f"class {code % 100}" for code in codes]})
    model = bl.train(frame[:3000], "label", effort="fast")
    assert model.evaluate(frame[3000:]).metrics["accuracy"] > 0.95


def test_a_small_table_never_rules_a_class_out():
    x = np.linspace(-1, 1, 99) ** 3
    model = bl.train({"x": x, "y": np.where(x > 0, "up", "down")}, "y", effort="fast")
    probabilities = model.predict_proba({"x": [-1.0, 1.0]})
    assert 0.0049 < probabilities.min() < 0.05  # about half of one row in a hundred
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_more_rows_reuse_the_compilation_though_other_crosses_are_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(14_000, 6))
    late = np.arange(len(x)) >= 9000
    y = x[:, 0] * x[:, 1] + 3 * late * x[:, 2] * x[:, 3] + rng.normal(0, 3, len(x))
    rows, options = pl.DataFrame(x, list("abcdef")).with_columns(y=y), {"effort": "fast", "hidden": [4]}
    first, before = bl.train(rows[:9000], "y", **options), devices._compile.cache_info().misses
    assert "c x d" in {*bl.train(rows, "y", **options).record.choices["crosses"]} - {*first.record.choices["crosses"]}
    assert devices._compile.cache_info().misses == before


def test_a_greater_effort_never_skips_a_round_that_a_lesser_one_takes():
    normal, best = config.EFFORTS["normal"].plan, config.EFFORTS["best"].plan
    for lesser, greater in zip(normal.rounds[1:], best.rounds[1:], strict=True):
        for losses in np.random.default_rng(0).uniform(0.1, 1, (200, 6)).tolist():
            assert greater.is_due(losses[:4], losses[4:]) >= lesser.is_due(losses[:4], losses[4:])
