"""Make model.pb, the source of docs/guides/porting-guide.md, in TensorFlow 1. Its weights are random."""

from pathlib import Path

import numpy as np
import tensorflow as tf

image = tf.placeholder(tf.float32, [None, 16, 16, 3], "image")
x = tf.layers.conv2d(image, 8, 3, strides=2, padding="same", use_bias=False, name="conv1")
x = tf.nn.relu(tf.layers.batch_normalization(x, name="bn1"), "relu1")
x = tf.layers.conv2d(x, 12, 3, padding="same", use_bias=False, name="conv2")
x = tf.nn.relu(tf.layers.batch_normalization(x, name="bn2"), "relu2")
tf.identity(tf.layers.dense(tf.reduce_mean(x, [1, 2], name="pool"), 10, name="fc"), "logits")

random = np.random.RandomState(0)
with tf.Session() as session:
    for variable in tf.global_variables():
        positive = "variance" in variable.name or "gamma" in variable.name
        shape = variable.shape.as_list()
        variable.load(random.uniform(0.5, 1.5, shape) if positive else random.normal(0, 0.2, shape), session)
    frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["logits"])
Path(__file__).with_name("model.pb").write_bytes(frozen.SerializeToString())
