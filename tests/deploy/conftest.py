import numpy as np
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom.tasks import Regression
from broadloom.tasks.base import OutputSpec


@pytest.fixture(scope="session")
def rich():
    """Made-up houses with a column of every kind, and missing values."""
    rng = np.random.default_rng(1)
    frame = houses(600)
    words = np.array(["quiet", "Sunny", "none", "café", "road", "large", "small", "near", "park", "old"])
    weights = ["0.5", "2", "1", "3"]
    tag_weights = ["|".join(weights[: len(tags.split("|"))]) if tags else None for tags in frame["tags"]]
    return frame.with_columns(
        area=pl.when(pl.int_range(600) % 17 > 0).then("area"),
        zone=pl.Series(rng.integers(0, 30, 600), dtype=pl.Float64).replace(0, None),
        agent=pl.Series([f"Agent {n}" for n in rng.integers(0, 40, 600)]),
        tag_weights=pl.Series(tag_weights),
        notes=pl.Series([", ".join(rng.choice(words, 6)) for _ in range(600)]),
    )


@pytest.fixture(scope="session")
def default_classifier():
    return bl.train(houses(600).drop("price"), "sold", effort="fast")


@pytest.fixture(scope="session")
def linear_regressor():
    return bl.train(houses().drop("sold"), "price", model="linear", epochs=5)


@pytest.fixture
def task_with_other_outputs(monkeypatch):
    """Makes regression stand for a task that `deploy` has never met. It gives a range of 10% around its `estimate`."""

    def named_outputs(self, outputs, threshold=None, name_classes=None):
        factors = outputs.__array_namespace__().asarray([[0.9, 1.1]])
        return {"range": outputs[:, None] * factors, "estimate": outputs}

    specs = (OutputSpec("range", float, size=2), OutputSpec("estimate", float))
    monkeypatch.setattr(Regression, "output_specs", specs)
    monkeypatch.setattr(Regression, "named_outputs", named_outputs)
