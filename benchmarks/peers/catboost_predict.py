"""CatBoost at its defaults, for predicting.py and serving.py.

python catboost_predict.py train DATA TARGET MODEL
python catboost_predict.py rows MODEL ROWS.json
python catboost_predict.py file MODEL DATA OUT
"""

import json
import sys
from pathlib import Path

import catboost
import pandas as pd

sys.path.append(str(Path(__file__).resolve().parents[1]))
from harness import microseconds


def train(data, target, path):
    x = pd.read_csv(data, na_values=[" "])
    y = x.pop(target)
    text = [name for name in x if not pd.api.types.is_numeric_dtype(x[name])]
    model = catboost.CatBoostClassifier(cat_features=text, verbose=0, allow_writing_files=False)
    model.fit(x.fillna(dict.fromkeys(text, "")), y).save_model(path)


def load(path):
    model = catboost.CatBoostClassifier().load_model(path)
    return model, [model.feature_names_[i] for i in model.get_cat_feature_indices()]


def rows(path, given):
    model, text = load(path)
    blanks = dict.fromkeys(text, "")
    records = json.loads(Path(given).read_text())
    lists = [[blanks.get(n) if row[n] is None else row[n] for n in model.feature_names_] for row in records]
    frames = [pd.DataFrame([row], columns=model.feature_names_) for row in lists]  # building them is not timed
    found = {
        name: microseconds(lambda row: model.predict_proba(row, thread_count=1), each)
        for name, each in (("frame", frames), ("list", lists))
    }
    print(json.dumps(found))


def file(path, data, out):
    model, text = load(path)
    x = pd.read_csv(data, usecols=model.feature_names_, dtype=dict.fromkeys(text, "category"), na_values=[" "])
    for name in text:
        x[name] = x[name].cat.add_categories("").fillna("")
    probabilities = model.predict_proba(x)
    found = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in model.classes_])
    found.insert(0, "prediction", model.classes_[probabilities.argmax(axis=1)])
    found.to_csv(out, index=False)


if __name__ == "__main__":
    {"train": train, "rows": rows, "file": file}[sys.argv[1]](*sys.argv[2:])
