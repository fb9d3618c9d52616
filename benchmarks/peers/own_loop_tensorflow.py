"""The loop of own_loop.py with an eager tf.GradientTape. Its argument is the case as JSON."""

import json
import sys

import numpy as np
import tensorflow as tf
from own_loop import made_up, report

case = json.loads(sys.argv[1])
tf.keras.utils.set_random_seed(0)
batches = tf.data.Dataset.from_tensor_slices(made_up(case)).shuffle(case["rows"]).batch(case["batch"])
hidden = [tf.keras.layers.Dense(width, "relu") for width in case["widths"][1:-1]]
network = tf.keras.Sequential([*hidden, tf.keras.layers.Dense(3)])
legacy = tf.keras.optimizers.legacy  # its fused updates are the quicker ones when run eagerly
optimizer = (legacy.Adam if case["optimizer"] == "adam" else legacy.SGD)(0.01)


def epoch():
    total = right = 0
    for x, labels in batches:
        with tf.GradientTape() as tape:
            logits = network(x, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        variables = network.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        total += loss.numpy() * len(labels)
        right += np.count_nonzero(logits.numpy().argmax(1) == labels.numpy())
    return total / case["rows"], right / case["rows"]


report(case, epoch)
