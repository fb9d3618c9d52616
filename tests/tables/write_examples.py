"""Write the made-up TFRecord fixtures beside this file. Run it in an environment that has TensorFlow."""

from pathlib import Path

import tensorflow as tf

for name, options in (("examples.tfrecord", ""), ("examples.tfrecord.gz", "GZIP")):
    with tf.io.TFRecordWriter(str(Path(__file__).with_name(name)), options) as writer:
        for i in range(12):
            example = tf.train.Example()
            feature = example.features.feature
            feature["x"].float_list.value.append(i / 4 - 1)
            feature["city"].bytes_list.value.append(["Orléans", "Paris"][i % 2].encode())
            feature["tags"].bytes_list.value.extend([b"a", b"b", b"c"][: i % 4])
            feature["label"].int64_list.value.append(i % 2)
            if i != 3:
                feature["count"].int64_list.value.append(i * i - 5)
            writer.write(example.SerializeToString())
