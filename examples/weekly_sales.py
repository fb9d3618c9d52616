"""Forecast Walmart's weekly sales by store and department, with a model function of your own.

    pip install equinox
    python examples/weekly_sales.py FOLDER

FOLDER holds train.csv (or .csv.gz), features.csv and stores.csv from Walmart's Kaggle competition of 2014,
https://www.kaggle.com/c/walmart-recruiting-store-sales-forecasting. A plot goes to the current folder.
"""

import sys
from datetime import timedelta
from pathlib import Path

import equinox as eqx
import jax
import polars as pl
from matplotlib.figure import Figure

import broadloom as bl

HORIZON, YEAR = timedelta(weeks=26), timedelta(weeks=52)
COLUMNS = [
    *map(bl.numeric, ["Size", "Temperature", "Fuel_Price", "Unemployment"]),
    *bl.date("Date", ["day_of_year"]),
    bl.indicator(bl.vocabulary("Type")),
    bl.indicator(bl.vocabulary("IsHoliday")),
    bl.embedding(bl.vocabulary("Store"), dim=8),
    bl.embedding(bl.vocabulary("Dept"), dim=8),
    bl.embedding(bl.date_part("Date", "week"), dim=4),
]


class SalesNet(eqx.Module):
    """Two hidden layers, and a straight line beside them."""

    hidden: eqx.nn.MLP
    line: eqx.nn.Linear

    def __init__(self, inputs, *, key):
        first, second = jax.random.split(key)
        self.hidden = eqx.nn.MLP(inputs, 1, width_size=64, depth=2, key=first)
        self.line = eqx.nn.Linear(inputs, 1, key=second)

    def __call__(self, row):
        return self.hidden(row) + self.line(row)


def joined(folder):
    sales = pl.read_csv(next(folder.glob("train.csv*")), try_parse_dates=True, infer_schema_length=None)
    features = pl.read_csv(folder / "features.csv", try_parse_dates=True, null_values="NA", infer_schema_length=None)
    stores = pl.read_csv((folder / "stores.csv").read_text().encode())  # its lines end in a bare CR
    # A year is longer than the horizon, so this figure is known when the forecast is made.
    last_year = sales.select("Store", "Dept", pl.col("Date") + YEAR, Last_Year="Weekly_Sales")
    return (
        sales.join(features.drop("IsHoliday"), ["Store", "Date"], "left", maintain_order="left")
        .join(stores, "Store", "left", maintain_order="left")
        .join(last_year, ["Store", "Dept", "Date"], "left", maintain_order="left")
    )


def fit(rows, columns, loss):
    inputs = len(bl.fit_columns(columns, rows).names)
    network = bl.nn.Sequential([bl.nn.Input(columns), SalesNet(inputs, key=jax.random.key(0))])
    return bl.train(rows, "Weekly_Sales", model=network, loss=loss, epochs=10, split="none")


def main(folder):
    rows = joined(folder)
    is_past = pl.col("Date") <= rows["Date"].max() - HORIZON
    past, future = rows.filter(is_past), rows.filter(~is_past)
    print(f"{past.height:,} rows to train on, and {future.height:,} from {future['Date'].min()} on to test")

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()

    def show(name, forecast, **style):
        weekly = future.select("Date", total=forecast).group_by("Date").sum().sort("Date")
        axes.plot(weekly["Date"], weekly["total"] / 1e6, label=name, **style)

    show("actual", future["Weekly_Sales"], color="black")
    for name, columns, loss in [
        ("MSE", COLUMNS, "mse"),
        ("MAE", COLUMNS, "mae"),
        ("MAE, with last year", [*COLUMNS, bl.numeric("Last_Year")], "mae"),
    ]:
        model = fit(past, columns, loss)
        scores = model.evaluate(future).metrics
        print(f"{name:20} test MAE {scores['mae']:6,.0f}   RMSE {scores['rmse']:6,.0f}")
        show(name, pl.Series(model.predict(future)))
    misses = future["Last_Year"].fill_null(0) - future["Weekly_Sales"]
    print(f"{'last year, no model':20} test MAE {misses.abs().mean():6,.0f}   RMSE {(misses**2).mean() ** 0.5:6,.0f}")

    axes.set_ylabel("sales of all stores, $ million")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig("weekly_sales.png")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
