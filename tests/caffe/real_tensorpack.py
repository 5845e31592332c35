"""Build the net `tensorpack` of fixtures/nets.py from real tensorpack's layers: WEIGHTS.npz X.npy RESULT.npz."""

import sys

import numpy as np
import tensorflow as tf
from tensorpack import BatchNorm, Conv2D, Conv2DTranspose, FullyConnected, PReLU, SmartInit, TowerContext


def network(x):
    """Blobs by Caffe's names, with channels last."""
    blobs = {"conv": BatchNorm("bn2", BatchNorm("bn1", Conv2D("conv", x, 4, 3)))}
    blobs["scale3"] = BatchNorm("bn3", blobs["conv"], center=False)
    blobs["zero_factor"] = BatchNorm("zero_factor", x, center=False, scale=False, epsilon=0.01)
    blobs["prelu"] = y = PReLU("prelu", blobs["scale3"])
    blobs["deconv"] = Conv2DTranspose("deconv", y, 3, (3, 2), 2, padding="valid")
    blobs["unstored"] = Conv2DTranspose("unstored", x, 1, 4, 2, padding="valid")
    blobs["no_bias"] = FullyConnected("no_bias", y, 3, use_bias=False)
    blobs["turned_spatial"] = FullyConnected("turned_spatial", y, 3)
    blobs["turned_flat"] = FullyConnected("turned_flat", blobs["turned_spatial"], 3)
    blobs["after_pooling"] = FullyConnected("after_pooling", tf.reduce_mean(y, [1, 2]), 3)
    channels_first = tf.transpose(y, [0, 3, 1, 2])
    blobs["after_flatten"] = FullyConnected("after_flatten", channels_first, 3)
    blobs["axis2"] = tf.reshape(FullyConnected("axis2", tf.reshape(channels_first, [8, 20]), 4), [2, 4, 4])
    return blobs


weights, given, result = sys.argv[1:]
with TowerContext("", is_training=False):
    wanted = network(tf.constant(np.load(given).transpose(0, 2, 3, 1)))
with tf.Session() as session:
    SmartInit(weights).init(session)  # no initialiser is run, so a variable that the file lacks is an error
    found = session.run(wanted)
np.savez(result, **{name: x.transpose(0, 3, 1, 2) if x.ndim == 4 else x for name, x in found.items()})
