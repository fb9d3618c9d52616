import polars as pl
import pytest
from made_up import houses

import broadloom as bl


@pytest.fixture(scope="session")
def prices():
    """A wide-and-deep model of the made-up house prices."""
    city, size = bl.vocabulary("city"), bl.bucketized("area", [80, 120, 160])
    wide = [bl.crossed([city, size], 1000), bl.hashed("tags", 100, separator="|"), bl.numeric("rooms")]
    model = bl.WideDeep(wide=wide, deep=[bl.numeric("area"), city, *bl.date("listed", ["trend"])], hidden=[8])
    return bl.train(houses(2000), "price", model=model, epochs=15, learning_rate=0.02)


@pytest.fixture(scope="session")
def sales():
    return bl.train(houses(1500), "sold", ignore="price", model="linear", epochs=10)


@pytest.fixture(scope="session")
def awkward_rows():
    """Three classes, with names and values that a page, a plot or a terminal could take for markup."""
    rows = houses(600)
    marks = {"Leeds": "<script>alert(1)</script>", "York": "$x_{$", "Bath": "[bold]", "Hull": "_\x1b[31m東京"}
    size = rows["area"].to_numpy() + 40 * (rows["city"] == "Bath").to_numpy()
    labels = pl.Series(["</svg><img src=x>", "$a^$", "_[/red]"]).gather((size > 100) * 1 + (size > 160))
    return pl.DataFrame({"<i>$y$": labels, "$\\frac$": rows["area"], "<script>": rows["city"].replace(marks)})


@pytest.fixture(scope="session")
def awkward(awkward_rows):
    return bl.train(awkward_rows, "<i>$y$", effort="fast")


@pytest.fixture(scope="session")
def saved(prices, tmp_path_factory):
    """A folder with the price model, its training rows and some test rows."""
    folder = tmp_path_factory.mktemp("prices")
    prices.save(folder / "model.blm")
    houses(2000).write_csv(folder / "train.csv")
    houses(200, seed=1).write_csv(folder / "test.csv")
    return folder
