"""Predict credit card default: what the initial weights do, and what dropout does against overfitting.

    python examples/credit_default.py FILE

FILE is Yeh and Lien's "Default of Credit Card Clients" (https://archive.ics.uci.edu/dataset/350) as a CSV with one
header line and the default in its last column. Plots go to the current folder.
"""

import sys
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

import broadloom as bl
from broadloom.nn import Dense, Dropout, Input, Sequential

TRAINING_ROWS = 2000  # few enough for 1,300 weights to memorise


def fit(train, valid, epochs, initializer="glorot", dropout=0.0):
    *features, target = train.columns
    network = Sequential(
        Input([bl.numeric(name) for name in features]),
        Dense(32, "relu", initializer),
        Dropout(dropout),
        Dense(16, "relu", initializer),
        Dropout(dropout),
        Dense(1, "sigmoid", initializer),
    )
    options = {"optimizer": "adam", "learning_rate": 0.001, "schedule": "constant", "batch_size": 32}
    return bl.train(train, target, model=network, valid=valid, epochs=epochs, **options).history


def plot(path, curves, **settings):
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for label, (history, metric, style) in curves.items():
        axes.plot([entry["epoch"] for entry in history], [entry[metric] for entry in history], style, label=label)
    axes.set(xlabel="epoch", **settings)
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(frameon=False)
    figure.savefig(path)


def main(path):
    rows = pl.read_csv(path / "train.csv*" if path.is_dir() else path, infer_schema_length=None)
    rows = rows.drop("ID", strict=False).sample(fraction=1, shuffle=True, seed=0)
    size = min(TRAINING_ROWS, rows.height // 2)
    train, valid = rows[:size], rows[size : 6 * size]

    curves = {}
    for initializer in ("zeros", "ones", "normal", "glorot"):
        history = fit(train, valid, 20, initializer)
        curves[initializer] = history, "valid_log_loss", "-"
        loss, auc = history[-1]["valid_log_loss"], history[-1]["valid_auc"]
        print(f"{initializer:7} validation log loss {loss:6.3f}, AUC {auc:.3f}")
    plot("credit_initializers.png", curves, ylabel="validation log loss", yscale="log")

    curves = {}
    for rate, colour in ((0.0, "C0"), (0.25, "C1")):
        history = fit(train, valid, 100, dropout=rate)
        curves[f"training, dropout {rate:.0%}"] = history, "log_loss", f"{colour}--"
        curves[f"validation, dropout {rate:.0%}"] = history, "valid_log_loss", f"{colour}-"
        seen, unseen = history[-1]["log_loss"], history[-1]["valid_log_loss"]
        print(f"dropout {rate:3.0%}: log loss {seen:.3f} in training, {unseen:.3f} in validation")
    plot("credit_dropout.png", curves, ylabel="log loss")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
