"""Train CatBoost at its defaults on a table of shapes.py: python catboost_shapes.py DATA."""

import sys

import catboost
import pandas as pd

rows = pd.read_csv(sys.argv[1])
labels, lists = rows.pop("y"), ["items"] if "items" in rows else []
rows = rows.assign(**{name: rows[name].str.replace("|", " ") for name in lists})
categories = [name for name in rows.select_dtypes(exclude=float) if name not in lists]
kind = catboost.CatBoostRegressor if labels.dtype == float else catboost.CatBoostClassifier
kind(cat_features=categories, text_features=lists, verbose=0, allow_writing_files=False).fit(rows, labels)
