"""Freeze slim's ResNet-50 and a MobileNet v1 of slim's layers, with random weights: `make_slim_graphs.py FOLDER`."""

import sys

import numpy as np
import tensorflow as tf
from tensorflow.contrib import slim
from tensorflow.contrib.slim.nets import resnet_v1

MOBILENET = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]


def resnet50(x):
    with slim.arg_scope(resnet_v1.resnet_arg_scope()):
        return resnet_v1.resnet_v1_50(x, 1000, is_training=False)[0]


def mobilenet(x):
    options = {"normalizer_fn": slim.batch_norm, "normalizer_params": {"is_training": False, "scale": True}}
    with slim.arg_scope([slim.conv2d, slim.separable_conv2d], activation_fn=tf.nn.relu6, **options):
        x = slim.conv2d(x, 32, 3, 2)
        for channels, stride in MOBILENET:
            x = slim.conv2d(slim.separable_conv2d(x, None, 3, depth_multiplier=1, stride=stride), channels, 1)
    return slim.conv2d(slim.avg_pool2d(x, 7), 1001, 1, activation_fn=None)


for network in (resnet50, mobilenet):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        tf.squeeze(network(tf.placeholder(tf.float32, [None, 224, 224, 3], "input")), [1, 2], "output")
        session.run(tf.global_variables_initializer())
        random = np.random.RandomState(0)
        for variable in tf.global_variables():
            if variable.shape.ndims == 1:  # unequal values, so that no converter can merge or drop them
                about = 0.7 if "gamma" in variable.name else 1 if "variance" in variable.name else 0
                variable.load(about + random.uniform(-0.1, 0.1, variable.shape.as_list()))
        frozen = tf.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["output"])
        tf.train.write_graph(frozen, sys.argv[1], network.__name__ + ".pb", as_text=False)
