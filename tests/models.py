"""Small ONNX files, written with ONNX's own library, whose results are plain arithmetic."""

import numpy as np
import onnx
import onnx.parser


def save_onnx(path, text, weights=None, opset=18, ir_version=8, **options):
    """`text` is a graph in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>\n{text}')
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, format="protobuf", **options)
    return path


W = np.arange(1200, dtype=np.float32).reshape(3, 400) / 100 - 5


def dense(path, **options):
    """y = relu(x @ W)"""
    text = "dense (float[N, 3] x) => (float[N, 400] y) { h = MatMul(x, w)\n y = Relu(h) }"
    return save_onnx(path, text, {"w": W}, **options)


def echo(path, shape, dtype="float"):
    """y = x, to see what a network is fed."""
    return save_onnx(path, f"echo ({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ y = Identity(x) }}")
