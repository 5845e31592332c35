"""Export ResNet-50 as PyTorch source, and run it beside the same network written directly in PyTorch.

One source is Caffe's ResNet-50 and the other slim's, both with random weights. Exporting is timed as a whole process:
the median of three. Forward passes are timed in one process, in eval mode without gradients, with PyTorch's default
threads. The two networks run alternately, and each figure is a median. The direct network is given the
exported one's weights, and their results must agree.

Chains of narrow residual blocks show how the time to export grows with their number.
"""

import json

import numpy as np
import onnx

from benchmarks import measure, slim_graphs
from tools import oracles

FOLDER = measure.SCRATCH / "torch"
PEER = measure.HERE / "peer_torch.py"


def resnet50():
    """With the layer names of the published model."""
    lines = ['input: "data" input_shape { dim: [1, 3, 224, 224] }']

    def add(kind, name, bottoms, top=None, settings=""):
        wires = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
        lines.append(f'layer {{ name: "{name}" type: "{kind}" {wires} top: "{top or name}" {settings} }}')
        return top or name

    def convolve(x, name, width, size, stride=1, relu=True):
        geometry = f"num_output: {width} kernel_size: {size} stride: {stride} pad: {size // 2} bias_term: false"
        add("Convolution", name, [x], settings=f'convolution_param {{ {geometry} weight_filler {{ type: "msra" }} }}')
        suffix = name.removeprefix("res") if name.startswith("res") else f"_{name}"
        add("BatchNorm", f"bn{suffix}", [name], name, "batch_norm_param { eps: 1 }")  # its variances are zeros
        add("Scale", f"scale{suffix}", [name], name, "scale_param { bias_term: true filler { value: 0.7 } }")
        return add("ReLU", f"{name}_relu", [name], name) if relu else name

    x = convolve("data", "conv1", 64, 7, 2)
    x = add("Pooling", "pool1", [x], settings="pooling_param { kernel_size: 3 stride: 2 }")
    for stage, (depth, width) in enumerate([(3, 64), (4, 128), (6, 256), (3, 512)], 2):
        for letter in "abcdef"[:depth]:
            unit, stride = f"res{stage}{letter}", 2 if letter == "a" and stage > 2 else 1
            shortcut = convolve(x, f"{unit}_branch1", 4 * width, 1, stride, relu=False) if letter == "a" else x
            y = convolve(convolve(x, f"{unit}_branch2a", width, 1, stride), f"{unit}_branch2b", width, 3)
            add("Eltwise", unit, [shortcut, convolve(y, f"{unit}_branch2c", 4 * width, 1, relu=False)])
            x = add("ReLU", f"{unit}_relu", [unit], unit)
    x = add("Pooling", "pool5", [x], settings="pooling_param { pool: AVE kernel_size: 7 }")
    dense = 'inner_product_param { num_output: 1000 weight_filler { type: "xavier" } }'
    add("InnerProduct", "fc1000", [x], settings=dense)
    return "\n".join(lines)


def residual_chain(blocks):
    lines, stored = [], {}
    for n in range(blocks):
        stored |= {f"{name}{n}": np.full((4, 4, 3, 3), n, np.float32) for name in "uv"}
        lines.append(f"""a{n} = Conv <pads = [1, 1, 1, 1]> (x{n}, u{n})  r{n} = Relu(a{n})
            b{n} = Conv <pads = [1, 1, 1, 1]> (r{n}, v{n})  s{n} = Add(x{n}, b{n})  x{n + 1} = Relu(s{n})""")
    graph = f"net (float[1, 4, 8, 8] x0) => (float[1, 4, 8, 8] x{blocks}) {{ {' '.join(lines)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in stored.items())
    return model


def growth():
    rows, source = [], FOLDER / "chain.onnx"
    for blocks in (1, 30, 100, 300):
        onnx.save(residual_chain(blocks), source)
        rows.append([blocks, measure.regraft("convert", source, "-o", FOLDER / "chain.py")])
    measure.table(["residual blocks", "export"], rows)


def caffe_files():
    prototxt, weights = FOLDER / "resnet50.prototxt", FOLDER / "resnet50.caffemodel"
    if not weights.exists():
        prototxt.write_text(resnet50())
        oracles.run("caffe", measure.HERE / "peer_caffe.py", "make", prototxt, weights)
    return prototxt, weights


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    exports, passes = [], []
    for source, files in {"Caffe": caffe_files(), "slim": [slim_graphs.frozen("resnet50")]}.items():
        net = FOLDER / f"{source.lower()}_resnet50.py"
        cost = measure.regraft("convert", *files, "-o", net)
        exports.append([f"ResNet-50 from {source}", cost, net.read_text().count("\n")])
        for batch, (ours, direct) in json.loads(oracles.run("torch", PEER, source, net)).items():
            figures = measure.milliseconds(ours), measure.milliseconds(direct), f"{ours / direct:.2f}"
            passes.append([f"from {source}, batch {batch}", *figures])
    measure.table(["export", "regraft", "lines"], exports)
    print()
    measure.table(["forward pass", "exported", "written directly", "ratio"], passes)
    print()
    growth()


if __name__ == "__main__":
    main()
