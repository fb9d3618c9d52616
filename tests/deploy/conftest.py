import numpy as np
import polars as pl
import pytest
from made_up import houses

import broadloom as bl


@pytest.fixture(scope="session")
def rich():
    """Made-up houses with a column of every kind, and blanks."""
    rng = np.random.default_rng(1)
    frame = houses(600)
    words = np.array(["quiet", "Sunny", "none", "café", "road", "large", "small", "near", "park", "old"])
    return frame.with_columns(
        area=pl.when(pl.int_range(600) % 17 > 0).then("area"),
        zone=pl.Series(rng.integers(0, 30, 600), dtype=pl.Float64).replace(0, None),
        agent=pl.Series([f"Agent {n}" for n in rng.integers(0, 40, 600)]),
        shares=pl.Series([tags and "|".join(["0.5", "2", "1", "3"][: tags.count("|") + 1]) for tags in frame["tags"]]),
        notes=pl.Series([", ".join(rng.choice(words, 6)) for _ in range(600)]),
    )


@pytest.fixture(scope="session")
def default_classifier():
    return bl.train(houses(600).drop("price"), "sold", effort="fast")


@pytest.fixture(scope="session")
def linear_regressor():
    return bl.train(houses().drop("sold"), "price", model="linear", epochs=5)
