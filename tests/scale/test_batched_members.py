import jax
import numpy as np
from made_up import clicks

import broadloom as bl
from broadloom.runtime import devices


def test_members_batched_as_on_a_gpu_learn_what_separate_ones_do(monkeypatch, caplog):
    rows = clicks(1000)  # few enough for a twin, which takes more steps than the member that it follows
    deep = [bl.numeric("visits"), bl.embedding(bl.vocabulary("site")), bl.embedding(bl.hashed("user", 5000), 2)]
    options = {"model": bl.DNN(deep, hidden=[8], dropout=0.1), "epochs": 3}
    separate = bl.train(rows, "click", device="cpu", **options)
    monkeypatch.setattr(devices, "gpu", lambda choice: jax.devices("cpu")[0])
    batched = bl.train(rows, "click", **options)
    assert "Training on the GPU" in caplog.text
    np.testing.assert_allclose(batched.predict_proba(rows), separate.predict_proba(rows), atol=1e-3)


def test_the_default_model_trains_batched(monkeypatch):
    monkeypatch.setattr(devices, "gpu", lambda choice: jax.devices("cpu")[0])
    scores = bl.train(clicks(600).drop("user"), "click", effort="fast", hidden=[8]).evaluate(clicks(2000, seed=1))
    assert scores.metrics["log_loss"] < 0.92 * scores.baseline["log_loss"]
