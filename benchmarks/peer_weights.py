"""TensorFlow's side of `benchmarks.weights`: `make PREFIX COUNTxSIZE...`, `list PREFIX` or `convert PREFIX OUT`."""

import sys

import numpy as np
import tensorflow as tf


def make(prefix, *groups):
    tf.compat.v1.enable_eager_execution()
    sizes = [int(group.split("x")[1]) for group in groups for _ in range(int(group.split("x")[0]))]
    random = np.random.default_rng(0)
    names = [f"block_{number // 10}/layer_{number % 10}/kernel" for number in range(len(sizes))]
    tensors = [tf.constant(random.random(size, np.float32)) for size in sizes]
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=tensors)


def listing(prefix):
    print("\n".join(f"{name} {shape}" for name, shape in tf.train.list_variables(prefix)))


def convert(prefix, output):
    from safetensors.numpy import save_file

    reader = tf.train.load_checkpoint(prefix)
    save_file({name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}, output)


{"make": make, "list": listing, "convert": convert}[sys.argv[1]](*sys.argv[2:])
