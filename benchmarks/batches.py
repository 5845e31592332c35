"""`batch`, whole process: one job against two, and 40 models against 400.

Each model is a Caffe network of 60 convolution, BatchNorm and ReLU blocks, with 5 MiB of random weights, written as
ONNX. The copies are hard links, so they are all in the page cache.
"""

import shutil

import numpy as np

from benchmarks import measure
from regraft.compat.tensorpack import get_caffe_pb

FOLDER = measure.SCRATCH / "batches"
BLOCKS, WIDTH = 60, 48


def make_model():
    pb, random = get_caffe_pb(), np.random.default_rng(0)
    net = pb.NetParameter()
    net.layer.add(name="data", type="Input", top=["x0"]).input_param.shape.add(dim=[1, WIDTH, 32, 32])
    shapes = {}
    for i in range(1, BLOCKS + 1):
        conv = net.layer.add(name=f"conv{i}", type="Convolution", bottom=[f"x{i - 1}"], top=[f"x{i}"])
        conv.convolution_param.MergeFrom(pb.ConvolutionParameter(num_output=WIDTH, kernel_size=[3], pad=[1]))
        for kind in ("BatchNorm", "ReLU"):
            net.layer.add(name=f"{kind}{i}", type=kind, bottom=conv.top, top=conv.top)
        shapes |= {conv.name: [(WIDTH, WIDTH, 3, 3), (WIDTH,)], f"BatchNorm{i}": [(WIDTH,), (WIDTH,), (1,)]}
    (FOLDER / "deploy.prototxt").write_text(str(net))
    for layer in net.layer:
        for shape in shapes.get(layer.name, ()):
            layer.blobs.add(shape=pb.BlobShape(dim=shape), data=random.random(shape).ravel())
    (FOLDER / "net.caffemodel").write_bytes(net.SerializeToString())


def make_zoo(count):
    zoo = FOLDER / f"zoo-{count}"
    for index in range(0 if zoo.exists() else count):
        (zoo / str(index)).mkdir(parents=True)
        for name in ("deploy.prototxt", "net.caffemodel"):
            (zoo / str(index) / name).hardlink_to(FOLDER / name)
    return zoo


def seconds(count, jobs, repeats):
    out = FOLDER / "out"
    words = ["batch", make_zoo(count), "-o", out, "--to", "onnx", "--jobs", jobs]
    cost = measure.regraft(*words, repeats=repeats, before=lambda: shutil.rmtree(out, ignore_errors=True))
    shutil.rmtree(out)
    return cost.seconds


def main():
    if not FOLDER.exists():
        FOLDER.mkdir(parents=True)
        make_model()
    one, two, many = seconds(40, 1, 3), seconds(40, 2, 3), seconds(400, 2, 1)
    rows = [
        ["40 models, one job", f"{one:.1f} s", ""],
        ["40 models, two jobs", f"{two:.1f} s", f"{one / two:.2f} times as fast"],
        ["400 models, two jobs", f"{many:.1f} s", f"{many / two:.1f} times as long as 40"],
    ]
    measure.table(["job", "time", "ratio"], rows)


if __name__ == "__main__":
    main()
