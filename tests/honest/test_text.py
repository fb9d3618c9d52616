"""Text and lists in the default model."""

import numpy as np
import polars as pl
import pytest
from made_up import words
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

import broadloom as bl
from broadloom.columns import linear_scores


@pytest.mark.parametrize("logistic", [False, True])
def test_the_linear_models_agree_with_scikit_learn(logistic, monkeypatch):
    monkeypatch.setattr(linear_scores, "_TOLERANCE", 1e-5)
    rng = np.random.default_rng(0)
    x = sparse.csr_array((rng.random((300, 20)) < 0.2).astype(np.float32))
    y = x @ rng.normal(size=20) + rng.normal(size=300)
    y, weights = 1.0 * (y > 0) if logistic else y, rng.integers(3, size=(300, 2))
    found = linear_scores.fit_linear_models(x, y[:, None], np.zeros(1), weights, np.array([0.5, 4.0]), logistic)
    for fit, penalty in enumerate([0.5, 4.0]):
        peer = LogisticRegression(C=1 / penalty, tol=1e-8) if logistic else Ridge(penalty)
        expected = peer.set_params(fit_intercept=False).fit(x.toarray(), y, sample_weight=weights[:, fit]).coef_
        np.testing.assert_allclose(found[:, fit, 0], expected.ravel(), atol=2e-3)


@pytest.mark.parametrize(("length", "power"), [(30, 0), (100, 1)], ids=["even frequencies", "Zipf's frequencies"])
def test_one_word_among_many_decides(length, power):
    rng = np.random.default_rng(0)
    frequencies, refund = 1 / np.arange(1, 2001) ** power, rng.random(3000) < 0.2
    drawn = rng.choice(words(rng, 2000), (3000, length), p=frequencies / frequencies.sum())
    notes = [" ".join(row) + " refund" * int(flag) for row, flag in zip(drawn, refund, strict=True)]
    rows = pl.DataFrame({"note": notes, "y": rng.random(3000) < np.where(refund, 0.95, 0.05)})
    assert bl.train(rows[:1500], "y", effort="fast").evaluate(rows[1500:]).metrics["accuracy"] > 0.93


def test_values_that_add_up_are_learnt_as_well_as_by_the_linear_model():
    rng = np.random.default_rng(0)
    effects, lists = rng.normal(size=200), [rng.choice(200, rng.integers(1, 8), replace=False) for _ in range(4000)]
    y = [effects[each].sum() + rng.normal(0, 0.3) for each in lists]
    rows = pl.DataFrame({"tags": ["|".join(f"t{i}" for i in each) for each in lists], "y": y})
    default, linear = (bl.train(rows[:2500], "y", model=name).evaluate(rows[2500:]) for name in ("auto", "linear"))
    assert default.metrics["rmse"] < 1.05 * linear.metrics["rmse"]


def test_tables_have_a_row_for_each_recurring_word_and_no_more(caplog):
    rng = np.random.default_rng(0)
    vocabulary = words(rng, 3000)
    texts = {name: rng.choice(vocabulary, (500, 4)) for name in ("t0", "t1")}
    rows = pl.DataFrame({name: list(map(" ".join, drawn)) for name, drawn in texts.items()})
    model = bl.train(rows.with_columns(y=rng.normal(size=500)), "y", effort="fast")
    rows_with = [np.unique([w for row in drawn for w in set(row)], return_counts=True)[1] for drawn in texts.values()]
    assert len(model.predictor.members[0].lookup_tables["deep/8"]) == sum(2 + (count >= 3).sum() for count in rows_with)
    model.predict(rows)
    assert "Unseen" not in caplog.text
