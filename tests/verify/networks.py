"""Small ONNX networks whose faults are plain from their text."""

import numpy as np

from tests.models import save_onnx


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def two_layers(path, middle="a = Relu(h)", end="y = Identity(z)", outputs="float[1, 8] y", **changed):
    """y = end(middle(x @ w + b) @ v + c)"""
    text = f"""net (float[1, 12] x) => ({outputs}) {{
        h = Gemm(x, w, b)
        {middle}
        z = Gemm(a, v, c)
        {end}
    }}"""
    weights = {"w": normal(12, 32, scale=0.3), "b": normal(32, seed=1), "v": normal(32, 8, seed=2, scale=0.2)}
    return save_onnx(path, text, weights | {"c": normal(8, seed=3)} | changed)


def convolution(path, end="y = Identity(h)", shape="1, 3, 12, 12", **changed):
    text = f"""net (float[{shape}] x) => (float[N, C, H, W] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, first)
        r = Relu(a)
        h = Conv<pads = [1, 1, 1, 1]>(r, second)
        {end}
    }}"""
    return save_onnx(path, text, {"first": normal(6, 3, 3, 3), "second": normal(6, 6, 3, 3, seed=1)} | changed)


def chaotic(path, depth, shuffled=False, transposed=None):
    """tanh layers with a gain that multiplies any rounding. `shuffled` sums each product in another order."""
    lines, weights = [], {"order": np.random.default_rng(0).permutation(48) if shuffled else np.arange(48)}
    for layer in range(depth):
        w = normal(48, 48, seed=layer, scale=4 / 48**0.5)
        weights[f"w{layer}"] = (w.T if layer == transposed else w)[weights["order"]]
        lines += [f"g{layer} = Gather<axis = 1>(x{layer}, order)", f"h{layer} = MatMul(g{layer}, w{layer})"]
        lines += [f"x{layer + 1} = Tanh(h{layer})"]
    return save_onnx(path, f"net (float[1, 48] x0) => (float[1, 48] x{depth}) {{ {' '.join(lines)} }}", weights)


def stack(path, changes=None, strided=None):
    """Seven convolutions with ReLUs. `changes` maps a layer's number to a function of its kernel."""
    lines, weights = [], {}
    for layer in range(7):
        kernel, stride = normal(6, 6, 3, 3, seed=layer, scale=0.2), 2 if layer == strided else 1
        weights[f"w{layer}"] = (changes or {}).get(layer, np.asarray)(kernel)
        settings = f"pads = [1, 1, 1, 1], strides = [{stride}, {stride}]"
        lines += [f"conv{layer} = Conv<{settings}>({f'relu{layer - 1}' if layer else 'x'}, w{layer})"]
        lines += [f"relu{layer} = Relu(conv{layer})"]
    return save_onnx(path, f"net (float[1, 6, 12, 12] x) => (float[1, 6, H, W] relu6) {{ {' '.join(lines)} }}", weights)
