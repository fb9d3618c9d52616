"""Classify irises with a training loop of your own.

    python examples/iris.py FOLDER

FOLDER holds iris_training.csv and iris_test.csv: Fisher's and Anderson's flowers, as the TensorFlow authors split
them. Both are at https://storage.googleapis.com/download.tensorflow.org/data/. Plots go to the current folder.
"""

import sys
from pathlib import Path

import broadloom as bl

MEASURES = ["sepal_length", "sepal_width", "petal_length", "petal_width"]
SPECIES = ["setosa", "versicolor", "virginica"]
LAYOUT = {"names": [*MEASURES, "species"], "skip_rows": 1}  # the first line holds counts, not column names


def main(folder):
    rows = bl.Dataset(folder / "iris_training.csv", "species", class_names=SPECIES, **LAYOUT)
    batches = rows.pack([bl.numeric(name) for name in MEASURES]).shuffle(seed=0).batch(32)

    network = bl.nn.Sequential([bl.nn.Dense(10, "relu"), bl.nn.Dense(10, "relu"), bl.nn.Dense(3)])
    network.summary(batches)
    trainer = bl.Trainer(network, batches, loss="cross_entropy", optimizer="sgd", learning_rate=0.05)

    history = []
    for epoch in range(1, 201):
        mean_loss, accuracy = bl.metrics.Mean(), bl.metrics.Accuracy()
        for x, labels in batches:
            loss, probabilities = trainer.step(x, labels)
            mean_loss.update(loss, len(labels))
            accuracy.update(probabilities, labels)
        history.append({"loss": mean_loss.result(), "accuracy": accuracy.result()})
        if epoch % 50 == 0:
            print(f"epoch {epoch}: loss {mean_loss.result():.3f}, accuracy {accuracy.result():.1%}")
    for metric in ("loss", "accuracy"):
        bl.plots.history(history, metric).savefig(f"iris_{metric}.png")

    model = trainer.to_model(history)
    print(f"test accuracy: {model.evaluate(folder / 'iris_test.csv', **LAYOUT).metrics['accuracy']:.1%}")

    flowers = [[5.1, 3.3, 1.7, 0.5], [5.9, 3.0, 4.2, 1.5], [6.9, 3.1, 5.4, 2.1]]
    new = [dict(zip(MEASURES, flower, strict=True)) for flower in flowers]
    for flower, species, chances in zip(flowers, model.predict(new), model.predict_proba(new), strict=True):
        print(f"{flower}: {species} ({chances.max():.1%})")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
