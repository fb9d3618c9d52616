"""Made-up tables, and the models that are frozen on them. Each scene has a folder in each format version."""

import equinox as eqx
import jax
import numpy as np
import polars as pl
from made_up import houses

import broadloom as bl

WORDS = ["roof", "view", "quiet", "damp", "bright", "cellar", "garden", "noisy", "school", "tram", "oak", "attic"]


class Net(eqx.Module):
    body: eqx.nn.MLP

    def __init__(self, inputs, key):
        self.body = eqx.nn.MLP(inputs, 1, width_size=4, depth=1, key=key)

    def __call__(self, row):
        return self.body(row)


def own_networks():
    rows = houses(160).select("area", "rooms", "city", "price")
    inputs = bl.nn.Input([bl.numeric("area"), bl.embedding(bl.vocabulary("city"), 2, initializer="uniform")])
    layers = [
        inputs,
        bl.nn.Dense(5, kernel_initializer=bl.nn.initializers.TruncatedNormal(0.3), bias_initializer="ones", l2=1e-4),
        bl.nn.BatchNorm(),
        bl.nn.Activation("tanh"),
        bl.nn.Dropout(0.1),
        bl.nn.Dense(1, kernel_initializer="normal"),
    ]
    looked_up = [bl.nn.Embedding(8, 3), bl.nn.Dense(1)]
    return rows, {
        "layers": {"target": "price", "model": bl.nn.Sequential(layers), "epochs": 4},
        "embedding": {"target": "price", "model": bl.nn.Sequential(looked_up), "ignore": ["area", "city"], "epochs": 4},
        "equinox": {"target": "price", "model": Net(2, jax.random.key(0)), "ignore": ["city"], "epochs": 4},
    }


def text():
    rng = np.random.default_rng(0)
    notes = [" ".join(rng.choice(WORDS, rng.integers(3, 9))).capitalize() + "." for _ in range(240)]
    rating = ["low" if "damp" in note else "high" if "view" in note else "fair" for note in notes]
    rows = pl.DataFrame({"note": notes, "area": houses(240)["area"], "rating": rating})
    return rows, {
        "auto": {"target": "rating", "effort": "fast", "hidden": [4]},
        "linear": {"target": "rating", "model": "linear", "epochs": 3},
    }


def split_by_time():
    rng, shops, weeks = np.random.default_rng(0), 14, 110
    dates = np.datetime64("2022-01-03") + np.arange(weeks) * np.timedelta64(7, "D")
    means = rng.lognormal(3, 1, (shops, 1)) * (1.5 + np.sin(np.arange(weeks) / 8.3))
    rows = pl.DataFrame(
        {
            "shop": np.repeat([f"shop {i}" for i in range(shops)], weeks),
            "week": np.tile(dates, shops),
            "sales": rng.poisson(means).ravel(),
        }
    )
    timed = {"target": "sales", "task": "regression", "time_column": "week", "hidden": [4]}
    return rows, {
        "auto": timed | {"effort": "fast"},
        "poisson": timed | {"effort": "fast", "loss": "poisson"},
        "wide_deep": timed | {"model": "wide-deep", "epochs": 2},
    }


def spelt_cells():
    rng, count = np.random.default_rng(0), 120
    share, weight, fee = rng.integers(1, 90, count), rng.uniform(1, 30, count), rng.uniform(900, 4000, count)
    days = np.datetime64("2023-01-01") + rng.integers(0, 500, count)
    rows = pl.DataFrame(
        {
            "share": [f"{each}%" for each in share],
            "weight": [f"{each:.1f} kg" for each in weight],
            "fee": [f"${each:,.2f}" for each in fee],
            "age": ["withheld" if i == 2 else str(20 + i % 47) for i in range(count)],
            "signed": [day.item().strftime("%d/%m/%Y") for day in days],
            "zip": [f"{each:05d}" for each in rng.choice([501, 2134, 60601], count)],
            "member": rng.choice(["Yes", "yes", "No"], count),
            "cost": (3 * share + 2 * weight + fee / 50 + rng.normal(0, 3, count)).round(2),
        }
    )
    return rows, {
        "auto": {"target": "cost", "effort": "fast", "hidden": [4]},
        "linear": {"target": "cost", "model": "linear", "epochs": 20},
    }


SCENES = {scene.__name__: scene for scene in (own_networks, text, split_by_time, spelt_cells)}


def outputs(model, rows):
    """What a user can ask of a model for some rows, as plain values."""
    found = {"contributions": model.explain(rows).contributions.tolist()}
    if model.classes:
        return found | {"probabilities": model.predict_proba(rows).tolist()}
    return found | {"predictions": model.predict(rows).tolist(), "intervals": model.predict_interval(rows).tolist()}
