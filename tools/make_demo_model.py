"""Train the demo's model in real Caffe, on digits drawn with Pillow.

    .oracles/caffe/bin/python tools/make_demo_model.py

An image is 28 x 28 and grey, white on black, with values from 0 to 255. The network's first layer scales them.
"""

import math
import tempfile
from pathlib import Path

import caffe
import numpy as np
from caffe.proto import caffe_pb2
from PIL import Image, ImageDraw

FOLDER = Path(__file__).resolve().parent.parent / "src" / "regraft" / "demo_model"
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SIDE, BATCH, STEPS = 28, 32, 900

INPUT = 'layer {{ name: "{0}" type: "Input" top: "{0}" input_param {{ shape {{ {1} }} }} }}\n'
BODY = """\
layer { name: "unit" type: "Power" bottom: "data" top: "unit" power_param { scale: 0.00390625 } }
layer {
  name: "conv1" type: "Convolution" bottom: "unit" top: "conv1"
  convolution_param { num_output: 8 kernel_size: 5 bias_term: false weight_filler { type: "msra" } }
}
layer { name: "bn1" type: "BatchNorm" bottom: "conv1" top: "conv1" batch_norm_param { moving_average_fraction: 0.95 } }
layer { name: "scale1" type: "Scale" bottom: "conv1" top: "conv1" scale_param { bias_term: true } }
layer { name: "relu1" type: "ReLU" bottom: "conv1" top: "conv1" }
layer {
  name: "pool1" type: "Pooling" bottom: "conv1" top: "pool1"
  pooling_param { pool: MAX kernel_size: 3 stride: 2 }
}
layer {
  name: "conv2" type: "Convolution" bottom: "pool1" top: "conv2"
  convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "msra" } }
}
layer { name: "relu2" type: "ReLU" bottom: "conv2" top: "conv2" }
layer {
  name: "pool2" type: "Pooling" bottom: "conv2" top: "pool2"
  pooling_param { pool: MAX kernel_size: 2 stride: 2 }
}
layer {
  name: "fc1" type: "InnerProduct" bottom: "pool2" top: "fc1"
  inner_product_param { num_output: 48 weight_filler { type: "xavier" } }
}
layer { name: "relu3" type: "ReLU" bottom: "fc1" top: "fc1" }
layer { name: "drop" type: "Dropout" bottom: "fc1" top: "fc1" dropout_param { dropout_ratio: 0.25 } }
layer {
  name: "fc2" type: "InnerProduct" bottom: "fc1" top: "fc2"
  inner_product_param { num_output: 10 weight_filler { type: "xavier" } }
}
"""
SOFTMAX = 'layer { name: "prob" type: "Softmax" bottom: "fc2" top: "prob" }\n'
LOSS = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc2" bottom: "label" top: "loss" }\n'


def arc(x, y, width, height, start, end):
    angles = np.radians(np.linspace(start, end, 14))
    return [(x + width * math.cos(angle), y + height * math.sin(angle)) for angle in angles]


# Each digit as pen strokes, from -1 to 1 with y pointing down.
STROKES = [
    [arc(0, 0, 0.6, 1, 0, 360)],
    [[(-0.3, -0.65), (0.1, -1), (0.1, 1)]],
    [[*arc(0, -0.5, 0.55, 0.5, 190, 390), (-0.6, 1), (0.65, 1)]],
    [arc(0, -0.52, 0.5, 0.48, 200, 450), arc(0, 0.48, 0.58, 0.52, -90, 160)],
    [[(0.3, 1), (0.3, -1), (-0.7, 0.4), (0.7, 0.4)]],
    [[(0.55, -1), (-0.4, -1), *arc(0, 0.38, 0.6, 0.62, -135, 150)]],
    [arc(0.4, 0.4, 0.95, 1.4, 270, 180), arc(0, 0.45, 0.55, 0.55, 0, 360)],
    [[(-0.6, -1), (0.6, -1), (-0.2, 1)]],
    [arc(0, -0.54, 0.46, 0.46, 0, 360), arc(0, 0.46, 0.58, 0.54, 0, 360)],
    [arc(0, -0.45, 0.55, 0.55, 0, 360), arc(-0.4, -0.4, 0.95, 1.4, 0, 90)],
]


def draw(digit, random):
    """Drawn at four times the size, with an unsteady hand."""
    image = Image.new("L", (4 * SIDE, 4 * SIDE))
    warp = np.diag(random.uniform(28, 42, 2)) + random.normal(0, 5, (2, 2))
    centre, pen = 2 * SIDE + random.normal(0, 5, 2), random.randint(6, 14)
    for stroke in STROKES[digit]:
        points = (stroke + random.normal(0, 0.035, (len(stroke), 2))) @ warp + centre
        ImageDraw.Draw(image).line([tuple(point) for point in points], fill=255, width=pen, joint="curve")
    return image.resize((SIDE, SIDE), Image.BILINEAR)


def examples(count, random):
    digits = random.randint(0, 10, count)
    return np.stack([np.asarray(draw(digit, random), np.float32)[None] for digit in digits]), digits


def data_layer(batch):
    return 'name: "digits"\n' + INPUT.format("data", f"dim: {batch} dim: 1 dim: {SIDE} dim: {SIDE}")


def train(folder, random):
    (folder / "train.prototxt").write_text(data_layer(BATCH) + INPUT.format("label", f"dim: {BATCH}") + BODY + LOSS)
    settings = caffe_pb2.SolverParameter(
        train_net=str(folder / "train.prototxt"), type="Adam", base_lr=0.002, momentum=0.9, lr_policy="poly", power=1
    )
    settings.max_iter, settings.random_seed, settings.solver_mode = STEPS, 1, settings.CPU
    (folder / "solver.prototxt").write_text(str(settings))
    solver = caffe.get_solver(str(folder / "solver.prototxt"))
    for _ in range(STEPS):
        solver.net.blobs["data"].data[...], solver.net.blobs["label"].data[...] = examples(BATCH, random)
        solver.step(1)
    solver.net.save(str(folder / "trained.caffemodel"))
    return folder / "trained.caffemodel"


def main():
    random = np.random.RandomState(0)
    (FOLDER / "deploy.prototxt").write_text(data_layer(1) + BODY + SOFTMAX)
    (FOLDER / "labels.txt").write_text("\n".join(LABELS) + "\n")
    with tempfile.TemporaryDirectory() as folder:
        net = caffe.Net(str(FOLDER / "deploy.prototxt"), caffe.TEST, weights=str(train(Path(folder), random)))
    net.save(str(FOLDER / "digits.caffemodel"))

    images, digits = examples(500, random)
    right = np.mean([net.forward(data=x[None])["prob"].argmax() == digit for x, digit in zip(images, digits)])
    print(f"{right:.1%} of {len(digits)} new drawings are read correctly")

    image = draw(7, random)
    image.save(FOLDER / "digit.png")
    net.forward(data=np.asarray(image, np.float32)[None, None])
    np.savez_compressed(FOLDER / "answer.npz", **{name: blob.data for name, blob in net.blobs.items()})


if __name__ == "__main__":
    main()
