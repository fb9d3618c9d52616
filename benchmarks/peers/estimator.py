"""tf.estimator on one job of benchmarks/training.py: python estimator.py JOB TRAIN TEST.

It gets scaled inputs and targets, batches cut from large shuffled blocks, and writes no summaries.
The last line holds its steady rows a second, its test error, and the seconds that testing added.
"""

import json
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import tensorflow as tf

fc, legacy = tf.feature_column, tf.keras.optimizers.legacy


def babyweight(path):
    names = ["y", "is_male", "mother_age", "plurality", "gestation_weeks", "key"]
    frame = pd.read_csv(path, names=names, dtype={"is_male": str}).drop(columns="key")
    return frame.assign(age=frame.mother_age, weeks=frame.gestation_weeks), ["age", "weeks"]


def walmart(path):
    frame = pd.read_csv(path, dtype={"IsHoliday": str}, parse_dates=["Date"]).rename(columns={"Weekly_Sales": "y"})
    numbers = ["Temperature", "Fuel_Price", "CPI", "Unemployment", "Size"]
    frame["week"] = (frame.Date.dt.dayofyear - 1) // 7
    return frame[["y", "Type", "IsHoliday", "Store", "Dept", "week", *numbers]].copy(), numbers


def clicks(path):
    frame = pd.read_csv(path).rename(columns={"click": "y"})
    numbers = [name for name in frame if name.startswith("n")]
    frame[numbers] = np.log1p(frame[numbers])
    return frame, numbers


def build(job, frame, numbers, **common):
    def vocabulary(name):
        return fc.categorical_column_with_vocabulary_list(name, sorted(frame[name].unique().tolist()))

    deep = [fc.numeric_column(name) for name in numbers]
    if job == "walmart":
        deep += [fc.indicator_column(vocabulary(name)) for name in ("Type", "IsHoliday")]
        deep += [
            fc.embedding_column(fc.categorical_column_with_identity(name, 100), 8) for name in ("Store", "Dept", "week")
        ]
        head = tf.estimator.RegressionHead(loss_fn=lambda labels, logits: tf.abs(labels - logits))
        return tf.estimator.DNNEstimator(head, [200, 100], deep, optimizer=lambda: legacy.Adam(0.001), **common)
    if job == "clicks":
        wide = [fc.categorical_column_with_hash_bucket(name, 100_000) for name in frame if name.startswith("c")]
        deep += [fc.embedding_column(column, 8) for column in wide]
        kind, hidden = tf.estimator.DNNLinearCombinedClassifier, [128, 64]
    else:
        weeks = [20, 24, 28, 30, 32, *range(34, 43)]
        wide = [vocabulary("is_male"), vocabulary("plurality")]
        wide += [fc.bucketized_column(fc.numeric_column("mother_age"), list(range(15, 45, 3)))]
        wide += [fc.bucketized_column(fc.numeric_column("gestation_weeks"), weeks)]
        deep += [fc.embedding_column(fc.crossed_column(wide, 20_000), 3)]
        kind, hidden = tf.estimator.DNNLinearCombinedRegressor, [64, 32]
    return kind(
        linear_feature_columns=wide,
        linear_optimizer=lambda: legacy.Ftrl(0.1),
        dnn_feature_columns=deep,
        dnn_hidden_units=hidden,
        dnn_optimizer=lambda: legacy.Adagrad(0.05),
        **common,
    )


def feed(frame, batch, epochs, shuffle):
    arrays = {n: c.to_numpy({"f": np.float32, "i": np.int64}.get(c.dtype.kind, object)) for n, c in frame.items()}
    signature = {n: tf.TensorSpec([None], tf.string if a.dtype == object else a.dtype) for n, a in arrays.items()}

    def blocks():
        rng = np.random.default_rng(0)
        for _ in range(epochs):
            order = rng.permutation(len(frame)) if shuffle else np.arange(len(frame))
            for start in range(0, len(order), 256 * batch):
                yield {name: array[order[start : start + 256 * batch]] for name, array in arrays.items()}

    def make():
        batches = tf.data.Dataset.from_generator(blocks, output_signature=signature).prefetch(2).rebatch(batch)
        return batches.map(lambda rows: ({n: v for n, v in rows.items() if n != "y"}, rows["y"])).prefetch(16)

    return make


class Stamps(tf.estimator.SessionRunHook):
    def __init__(self):
        self.times = []

    def after_run(self, context, values):
        self.times.append(time.perf_counter())


def main(job, train_path, test_path):
    read = {"babyweight": babyweight, "walmart": walmart, "clicks": clicks}[job]
    batch, epochs = (128 if job == "babyweight" else 256), (1 if job == "clicks" else 20)
    frame, numbers = read(train_path)
    scaled = numbers if job == "clicks" else [*numbers, "y"]
    center, spread = frame[scaled].mean(), frame[scaled].std()
    frame[scaled] = (frame[scaled] - center) / spread
    with tempfile.TemporaryDirectory() as folder:
        config = tf.estimator.RunConfig(
            folder, 0, save_summary_steps=0, log_step_count_steps=None, checkpoint_save_graph_def=False
        )
        model, stamps = build(job, frame, numbers, config=config), Stamps()
        model.train(feed(frame, batch, epochs, True), hooks=[stamps])
        trained = time.perf_counter()
        test, _ = read(test_path)
        test[scaled] = (test[scaled] - center) / spread
        loss = float(model.evaluate(feed(test, 4096, 1, False))["average_loss"])
    error = loss if job == "clicks" else spread["y"] * (loss if job == "walmart" else loss**0.5)
    times = stamps.times[len(stamps.times) // 10 :]
    rate = batch * (len(times) - 1) / (times[-1] - times[0])
    print(json.dumps({"rate": rate, "error": error, "testing": time.perf_counter() - trained}))


if __name__ == "__main__":
    main(*sys.argv[1:])
