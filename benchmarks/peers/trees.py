"""Gradient-boosted trees on one table, for suite.py: python trees.py PEER TRAIN TEST ABOUT_JSON.

`catboost` and `lightgbm` run at their defaults, and `lightgbm-l1` as tuned for the Walmart sales.
The seconds cover fitting alone.
"""

import json
import sys
import time

import catboost
import lightgbm
import pandas as pd
from sklearn import metrics


def prepared(cells, codes):
    """Numbers as floats, a date as its seconds and calendar parts, and all else as text."""
    for name, column in cells.items():
        numbers, given = pd.to_numeric(column, errors="coerce"), column.dropna()
        if name not in codes and numbers.count() == (given != "NA").sum():
            yield name, numbers.astype(float)
        elif given.str.match(r"\d{4}-\d\d-\d\d").all():
            dates = pd.to_datetime(column, format="ISO8601")
            yield name, (dates - dates.min()).dt.total_seconds()
            for part in ("month", "day", "dayofweek", "hour"):
                yield f"{name}_{part}", getattr(dates.dt, part).astype(float)
        else:
            yield name, column.fillna("missing").astype(object)


def main(peer, train, test, about):
    about = json.loads(about)
    train, test = (pd.read_csv(path, dtype=str, keep_default_na=False, na_values="") for path in (train, test))
    cells, rows, number = pd.concat([train, test], ignore_index=True), len(train), about["task"] == "regression"
    labels = cells.pop(about["target"])
    y = labels.astype(float).to_numpy() if number else pd.factorize(labels, sort=True)[0]
    x = pd.DataFrame(dict(prepared(cells, about["categorical"])))
    text, kind = list(x.select_dtypes(exclude=float)), "Regressor" if number else "Classifier"
    if peer == "catboost":
        model = getattr(catboost, f"CatBoost{kind}")(cat_features=text, verbose=0, allow_writing_files=False)
    else:
        x, settings = x.astype(dict.fromkeys(text, "category")), {}
        if peer == "lightgbm-l1":
            x["week"] = pd.to_datetime(cells[about["time_column"]]).dt.isocalendar().week.astype(float)
            settings = {"objective": "l1", "n_estimators": 1500, "num_leaves": 255}
        model = getattr(lightgbm, f"LGBM{kind}")(verbose=-1, **settings)
    start = time.perf_counter()
    model.fit(x[:rows], y[:rows])
    found, truth = {"seconds": time.perf_counter() - start}, y[rows:]
    if number:
        predicted = model.predict(x[rows:])
        found["rmse"] = metrics.root_mean_squared_error(truth, predicted)
        found["mae"] = metrics.mean_absolute_error(truth, predicted)
    else:
        shares = model.predict_proba(x[rows:])
        found["log_loss"] = metrics.log_loss(truth, shares, labels=range(shares.shape[1]))
        found["auc"] = metrics.roc_auc_score(truth, shares[:, 1]) if about["task"] == "binary" else None
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
