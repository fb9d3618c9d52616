"""Write what TensorFlow 2.15 computes for small made-up cases, which tests/own/test_tensorflow.py then expects.

.peers/tensorflow/bin/python benchmarks/peers/tensorflow_meanings.py tests/own/tensorflow.json
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

fc, keras = tf.feature_column, tf.keras
rng = np.random.default_rng(0)
WORDS = ["a", "b", "c"]
TABLE = [[1.0, 2.0], [3.0, 5.0], [7.0, 11.0]]


def dense(column, **features):
    return keras.layers.DenseFeatures([column])({name: tf.constant(cells) for name, cells in features.items()})


def columns():
    x, edges = [-1.0, 0.0, 0.5, 1.0, 9.99, 10.0, 50.0], [0.0, 1.0, 10.0]
    cells, amounts = [["a", "b", "b"], ["c", "", ""], ["", "", ""]], [[0.5, 2.0, 1.0], [3.0, -1.0, -1.0], [-1.0] * 3]
    words = fc.categorical_column_with_vocabulary_list("w", WORDS)
    weighted = fc.weighted_categorical_column(words, "n")
    features = {"w": tf.constant(cells), "n": tf.sparse.from_dense(np.maximum(amounts, 0).astype(np.float32))}
    found = {"x": x, "edges": edges, "words": WORDS, "table": TABLE}
    found["cells"] = ["|".join(filter(None, cell)) for cell in cells]
    found["amounts"] = ["|".join(str(n) for n in cell if n > 0) for cell in amounts]
    found["buckets"] = dense(fc.bucketized_column(fc.numeric_column("x"), edges), x=x)
    found["vocabulary"] = dense(fc.indicator_column(words), w=["c", "new", "a", ""])
    for name, source in (("plain", words), ("weighted", weighted)):
        made = {"indicator": fc.indicator_column(source)}
        for combiner in ("sum", "mean", "sqrtn"):
            made[combiner] = fc.embedding_column(source, 2, combiner, tf.constant_initializer(TABLE))
        found[name] = {kind: keras.layers.DenseFeatures([column])(features) for kind, column in made.items()}
    return found


def losses():
    output, logits = rng.normal(0, 2, (6, 1)).round(2), rng.normal(0, 2, (6, 3)).round(2)
    labels, weights = np.array([[0], [1], [1], [0], [1], [0]]), np.array([1, 2, 0.5, 0, 3, 1])
    cases = {
        "mse": (keras.losses.MeanSquaredError(), output),
        "mae": (keras.losses.MeanAbsoluteError(), output),
        "huber": (keras.losses.Huber(), output),
        "poisson": (keras.losses.Poisson(), np.exp(output)),
        "binary_cross_entropy": (keras.losses.BinaryCrossentropy(from_logits=True), output),
        "softmax_cross_entropy": (keras.losses.SparseCategoricalCrossentropy(from_logits=True), logits),
    }
    values = {name: [loss(labels, given), loss(labels, given, weights)] for name, (loss, given) in cases.items()}
    return {"output": output, "logits": logits, "labels": labels, "weights": weights, "values": values}


def layers():
    x, norm = rng.normal(1, 2, (4, 3)).round(2).astype(np.float32), keras.layers.BatchNormalization(momentum=0.9)
    dropped = keras.layers.Dropout(0.25, seed=0)(np.ones((500, 500), np.float32), training=True).numpy()
    kinds = {"uniform": "RandomUniform", "normal": "RandomNormal", "truncated_normal": "TruncatedNormal"}
    kinds |= {"glorot_uniform": "GlorotUniform", "glorot_normal": "GlorotNormal"}
    kinds |= {"he_uniform": "HeUniform", "he_normal": "HeNormal"}
    drawn = {name: getattr(keras.initializers, kind)(seed=0)((800, 200)).numpy() for name, kind in kinds.items()}
    return {
        "x": x,
        "layer_norm": keras.layers.LayerNormalization()(x),
        "batch_norm": [norm(x, training=True), norm(x)],
        "penalty": keras.regularizers.L1L2(0.1, 0.01)(x),
        "dropout": {"kept": dropped.max(), "share": (dropped == 0).mean()},
        "initializers": {name: {"variance": values.var(), "most": values.max()} for name, values in drawn.items()},
    }


def optimizers():
    """Ten steps of a LinearClassifier on one batch, in which each of four ids occurs ten times."""
    x = np.arange(40) % 4 + 0.5
    labels = (np.arange(40) // 4 < np.array([1, 9, 6, 4])[np.arange(40) % 4]).astype(int)
    column, legacy = fc.bucketized_column(fc.numeric_column("x"), [1.0, 2.0, 3.0]), keras.optimizers.legacy
    cases = {
        "adagrad": lambda: legacy.Adagrad(0.5),
        "ftrl": lambda: legacy.Ftrl(0.5),
        "ftrl_l1_l2": lambda: legacy.Ftrl(0.5, l1_regularization_strength=0.3, l2_regularization_strength=0.1),
    }
    found = {"x": x, "labels": labels}
    for name, optimizer in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            model = tf.estimator.LinearClassifier([column], folder, optimizer=optimizer)
            model.train(lambda: tf.data.Dataset.from_tensors(({"x": x}, labels)).repeat(10))
            rows = model.predict(lambda: tf.data.Dataset.from_tensors({"x": x[:4]}))
            found[name] = [row["logits"][0] for row in rows]
    return found


if __name__ == "__main__":
    found = {part.__name__: part() for part in (columns, losses, layers, optimizers)} | {"version": tf.__version__}
    lines = (
        f'"{name}": {json.dumps(part, default=lambda array: np.asarray(array).tolist())}'
        for name, part in found.items()
    )
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
