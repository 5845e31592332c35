"""One engine's forward pass at batch 1: `peer_forward.py ENGINE MODEL`. Prints the median time and the result."""

import json
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np


def tensorflow(path):
    import tensorflow as tf

    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(path).read_bytes()), name="")
        return tf.compat.v1.Session().make_callable("output:0", ["input:0"])


def openvino(path):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape([1, 224, 224, 3])
    # Its default on some processors is bfloat16, which is another computation.
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda x: compiled(x)[0]


def interpreter(path):
    import tensorflow as tf

    lite = tf.lite.Interpreter(path)
    lite.allocate_tensors()
    first, last = lite.get_input_details()[0]["index"], lite.get_output_details()[0]["index"]

    def forward(x):
        lite.set_tensor(first, x)
        lite.invoke()
        return lite.get_tensor(last)

    return forward


def onnxruntime(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def regraft(path):
    import regraft

    model = regraft.load(path)
    return lambda x: model.run({"input": x})["output"]


if __name__ == "__main__":
    engines = {engine.__name__: engine for engine in (tensorflow, interpreter, openvino, onnxruntime, regraft)}
    forward = engines[sys.argv[1]](sys.argv[2])
    image = np.random.RandomState(0).randn(1, 224, 224, 3).astype("f4")
    times = timeit.repeat(lambda: forward(image), number=1, repeat=45)
    print(json.dumps({"seconds": statistics.median(times[5:]), "result": forward(image).ravel().tolist()}))
