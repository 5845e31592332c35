"""MobileNetV2 with random weights, in float and in int8: `make_tflite_models.py FOLDER`, with TensorFlow 2."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras

keras.utils.set_random_seed(0)
images = np.random.RandomState(0).randn(4, 1, 224, 224, 3).astype("f4")
net = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
for layer in net.layers:  # with Keras's first statistics the activations vanish, so they are taken from the images
    if isinstance(layer, keras.layers.BatchNormalization):
        layer.momentum = 0.0
net(images[:, 0], training=True)
traced = tf.function(net).get_concrete_function(tf.TensorSpec([1, 224, 224, 3], name="image"))
for name in ("float", "int8"):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], net)
    if name == "int8":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image] for image in images)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    Path(sys.argv[1], f"{name}.tflite").write_bytes(converter.convert())
