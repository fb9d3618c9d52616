"""Keras 3 on JAX, 32-16 with dropout: python keras_dnn.py TRAIN TEST TARGET EPOCHS [CATEGORIES].

The last line holds its steady rows a second, its test error, and the seconds that testing added.
"""

import json
import os
import sys
import tempfile
import time

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
import pandas as pd


def main(train_path, test_path, target, epochs, categories=""):
    def read(path):
        frame = pd.read_csv(path)
        return frame.pop(target), pd.get_dummies(
            frame, columns=categories.split(",") if categories else [], dtype=float
        )

    labels, frame = read(train_path)
    classes, y = np.unique(labels, return_inverse=True)
    center, spread = frame.mean(), frame.std()
    keras.utils.set_random_seed(0)
    hidden = [layer for units in (32, 16) for layer in (keras.layers.Dense(units, "relu"), keras.layers.Dropout(0.25))]
    binary = len(classes) == 2
    model = keras.Sequential(
        [keras.Input((frame.shape[1],)), *hidden, keras.layers.Dense(1 if binary else len(classes))]
    )
    loss = (keras.losses.BinaryCrossentropy if binary else keras.losses.SparseCategoricalCrossentropy)(from_logits=True)
    model.compile("adam", loss, steps_per_execution=64)
    ends = []
    stamps = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: ends.append(time.perf_counter()))
    x = ((frame - center) / spread).to_numpy(np.float32)
    model.fit(x, y, batch_size=32, epochs=int(epochs), verbose=0, callbacks=[stamps])
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.keras")

    trained = time.perf_counter()
    from sklearn.metrics import roc_auc_score

    labels, test = read(test_path)
    test = (test.reindex(columns=frame.columns, fill_value=0.0) - center) / spread
    logits = model.predict(test.to_numpy(np.float32), batch_size=4096, verbose=0)
    error = 1 - (roc_auc_score(labels, logits[:, 0]) if binary else np.mean(classes[logits.argmax(1)] == labels))
    rate = len(x) / np.median(np.diff(ends))
    print(json.dumps({"rate": rate, "error": error, "testing": time.perf_counter() - trained}))


if __name__ == "__main__":
    main(*sys.argv[1:])
