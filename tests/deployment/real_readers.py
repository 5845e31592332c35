"""Run ONNX files in another reader: `real_readers.py READER INPUT.npy MODEL...`. Prints its version and the results."""

import json
import sys

import numpy as np


def opencv(paths, x):
    import cv2

    yield cv2.__version__
    for path in paths:
        net = cv2.dnn.readNetFromONNX(path)
        net.setInput(x)
        yield net.forward().tolist()


def openvino(paths, x):
    import openvino

    yield openvino.__version__
    core = openvino.Core()
    for path in paths:
        yield core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0].tolist()


def onnxruntime(paths, x):
    import onnxruntime

    yield onnxruntime.__version__
    for path in paths:
        yield onnxruntime.InferenceSession(path).run(None, {"x": x})[0].tolist()


if __name__ == "__main__":
    reader = {each.__name__: each for each in (opencv, openvino, onnxruntime)}[sys.argv[1]]
    print(json.dumps(list(reader(sys.argv[3:], np.load(sys.argv[2])))))
