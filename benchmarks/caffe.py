"""Full-size VGG-16 with random weights (528 MiB), beside pycaffe and OpenCV 4.

Converting is timed as a whole process, from a warm file cache: the median of three runs. A forward pass on one image
is timed within a process that has loaded the model and run it once, with each engine's default threads: the median of
nine. Every result is checked against Caffe's.
"""

import numpy as np

import regraft
from benchmarks import measure
from tools import oracles

FOLDER = measure.SCRATCH / "caffe"
PROTOTXT, WEIGHTS, IMAGE = FOLDER / "vgg16.prototxt", FOLDER / "vgg16.caffemodel", FOLDER / "image.npy"
PEER = measure.HERE / "peer_caffe.py"


def vgg16():
    lines, last = ['input: "data" input_shape { dim: [1, 3, 224, 224] }'], "data"

    def add(kind, name, settings="", in_place=False):
        nonlocal last
        top = last if in_place else name
        lines.append(f'layer {{ name: "{name}" type: "{kind}" bottom: "{last}" top: "{top}" {settings} }}')
        last = top

    filler = 'weight_filler { type: "msra" }'
    for block, (depth, width) in enumerate([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)], 1):
        for n in range(1, depth + 1):
            settings = f"convolution_param {{ num_output: {width} kernel_size: 3 pad: 1 {filler} }}"
            add("Convolution", f"conv{block}_{n}", settings)
            add("ReLU", f"relu{block}_{n}", in_place=True)
        add("Pooling", f"pool{block}", "pooling_param { kernel_size: 2 stride: 2 }")
    for n, width in ((6, 4096), (7, 4096), (8, 1000)):
        add("InnerProduct", f"fc{n}", f"inner_product_param {{ num_output: {width} {filler} }}")
        if n < 8:
            add("ReLU", f"relu{n}", in_place=True)
            add("Dropout", f"drop{n}", in_place=True)
    add("Softmax", "prob")
    return "\n".join(lines)


def prepare():
    if not IMAGE.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        PROTOTXT.write_text(vgg16())
        oracles.run("caffe", PEER, "make", PROTOTXT, WEIGHTS)
        np.save(IMAGE, np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32))


def converting():
    ours, theirs = FOLDER / "regraft.npz", FOLDER / "pycaffe.npz"
    cost = measure.convert(PROTOTXT, WEIGHTS, output=ours)
    command = [oracles.python("caffe"), PEER, "npz", PROTOTXT, WEIGHTS, theirs]
    peer = measure.process(command, before=lambda: theirs.unlink(missing_ok=True))
    with np.load(ours) as got, np.load(theirs) as want:
        assert list(got) == list(want) and all(np.array_equal(got[name], want[name]) for name in want)
    ours.unlink()
    theirs.unlink()
    return ["caffemodel to npz", cost, f"pycaffe: {peer}", f"{peer.cpu_seconds / cost.cpu_seconds:.1f} in CPU time"]


def forward():
    model, inputs = regraft.load(PROTOTXT, WEIGHTS), {"data": np.load(IMAGE)}
    ours = measure.call(lambda: model.run(inputs))
    for name, oracle, job in (("Caffe", "caffe", "caffe"), ("OpenCV 4", "modern", "opencv")):
        theirs = float(oracles.run(oracle, PEER, job, PROTOTXT, WEIGHTS, IMAGE, FOLDER / "prob.npy"))
        np.testing.assert_allclose(model.run(inputs)["prob"], np.load(FOLDER / "prob.npy"), rtol=1e-3)
        peer = f"{name}: {measure.milliseconds(theirs)}"
        yield ["forward pass, batch 1", measure.milliseconds(ours), peer, f"{theirs / ours:.1f}"]


if __name__ == "__main__":
    prepare()
    measure.table(["VGG-16", "regraft", "peer", "times faster"], [converting(), *forward()])
