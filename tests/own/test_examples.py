"""Each example, on a small made-up table of the same shape as its public data."""

import datetime
import importlib.util
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def figure(text, pattern):
    return float(re.search(pattern + r" +(-?[\d,.]*\d)", text)[1].replace(",", ""))


def pictures():
    return sorted(path.stem for path in Path().glob("*.png"))


def test_iris(rng, capsys):
    centers = np.array([[5.0, 3.4, 1.5, 0.2], [5.9, 2.8, 4.3, 1.3], [6.6, 3.0, 5.6, 2.0]])
    for name, rows in (("iris_training.csv", 60), ("iris_test.csv", 15)):
        species = np.arange(rows) % 3
        table = np.column_stack([centers[species] + rng.normal(0, 0.15, (rows, 4)), species])
        np.savetxt(name, table, "%.1f,%.1f,%.1f,%.1f,%d", header=f"{rows},4,setosa,versicolor,virginica", comments="")
    example("iris").main(Path())
    output = capsys.readouterr().out
    assert figure(output, "test accuracy:") > 90
    assert re.findall(r"\]: (\w+)", output) == ["setosa", "versicolor", "virginica"]
    assert pictures() == ["iris_accuracy", "iris_loss"]


def test_babyweight(rng, capsys):
    for name in ("train.csv", "eval.csv"):
        weeks, twins = rng.integers(30, 43, 600), rng.random(600) < 0.3
        weight = (0.4 * weeks - 8 - twins + rng.normal(0, 0.3, 600)).round(2)
        sex, plurality = rng.choice(["True", "False", "Unknown"], 600), np.where(twins, "Twins(2)", "Single(1)")
        columns = [weight, sex, rng.integers(15, 45, 600), plurality, weeks, np.arange(600) // 2 * 7**19]
        pl.DataFrame(dict(zip("abcdef", columns, strict=True))).write_csv(name, include_header=False)
    example("babyweight").main(Path())
    output = capsys.readouterr().out
    assert figure(output, "rows: test RMSE") < 0.4 and figure(output, "mean: test RMSE") > 1
    assert figure(output, r"Single\(1\):") - figure(output, r"Twins\(2\):") == pytest.approx(1, abs=0.3)


def test_weekly_sales(rng, capsys):
    Path("stores.csv").write_bytes(b"Store,Type,Size\r1,A,1000\r2,B,2000")
    dates = pl.DataFrame({"Date": [datetime.date(2010, 2, 5) + datetime.timedelta(weeks=n) for n in range(110)]})
    weeks = pl.DataFrame({"Store": [1, 2]}).join(dates, how="cross").with_columns(IsHoliday=pl.col("Date").dt.day() < 3)
    measures = {name: rng.uniform(1, 9, 220) for name in ("Temperature", "Fuel_Price", "Unemployment")}
    weeks.with_columns(**measures, MarkDown1=None).write_csv("features.csv", null_value="NA")
    sales = weeks.join(pl.DataFrame({"Dept": [1, 2, 3]}), how="cross")
    sales = sales.with_columns(Weekly_Sales=1000 * pl.col("Store") * pl.col("Dept") + rng.normal(0, 50, 660))
    sales.write_csv("train.csv")
    module = example("weekly_sales")
    module.main(Path())
    assert figure(capsys.readouterr().out, "with last year +test MAE") < 400 and pictures() == ["weekly_sales"]
    history = module.joined(Path()).filter(Store=1, Dept=2).sort("Date")
    assert history["Last_Year"].to_list() == history["Weekly_Sales"].shift(52).to_list()


def test_credit_default(rng, capsys):
    x = rng.normal(size=(400, 23))
    table = pl.DataFrame(x).with_row_index("ID").with_columns(default=1 * (2 * x[:, 0] + rng.logistic(size=400) > 1))
    table.write_csv("credit.csv")
    example("credit_default").main(Path("credit.csv"))
    output = capsys.readouterr().out
    assert figure(output, "zeros.*AUC") == 0.5 and figure(output, "glorot.*AUC") > 0.7
    assert figure(output, "25%.*training,") < figure(output, " 0%.*training,")
    assert pictures() == ["credit_dropout", "credit_initializers"]


def test_eggholder(rng, capsys):
    example("eggholder").main()
    assert "random starts: -959.64 at (512.00, 404.23)" in capsys.readouterr().out and pictures() == ["eggholder"]
