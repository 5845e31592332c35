"""Full-size YOLOv4 with random weights (246 MiB), beside OpenCV 4.

Converting is timed as a whole process, from a warm file cache: the median of three runs. A forward pass on one image of
608 by 608, with its boxes decoded, is timed within a process that has loaded the model and run it once, with each
engine's default threads: the median of nine. The boxes are checked against OpenCV's.
"""

import numpy as np

import regraft
from benchmarks import measure
from tools import oracles

FOLDER = measure.SCRATCH / "darknet"
CFG, WEIGHTS, IMAGE = FOLDER / "yolov4.cfg", FOLDER / "yolov4.weights", FOLDER / "image.npy"
PEER = measure.HERE / "peer_darknet.py"
ANCHORS = "12,16,19,36,40,28,36,75,76,55,72,146,142,110,192,243,459,401"


class Writer:
    """Writes each section to the cfg, and its weights to the other file. Each method returns its layer's position."""

    def __init__(self, cfg, weights):
        self.cfg, self.weights, self.widths, self.rng = cfg, weights, [], np.random.default_rng(0)
        cfg.write("[net]\nchannels=3\nheight=608\nwidth=608\n")
        weights.write(np.array([0, 2, 5, 0, 0], "<i4").tobytes())

    def add(self, kind, width=None, **options):
        self.cfg.write(f"\n[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in options.items()))
        self.widths.append(width or self.widths[-1])
        return len(self.widths) - 1

    def conv(self, filters, size=1, stride=1, activation="leaky"):
        seen, normalised = (self.widths[-1] if self.widths else 3) * size * size, activation != "linear"
        statistics = [np.ones(filters), np.zeros(filters), np.ones(filters)] if normalised else []
        for values in (self.rng.normal(0, 0.1, filters), *statistics, self.rng.normal(0, seen**-0.5, filters * seen)):
            self.weights.write(values.astype("<f4").tobytes())
        options = {"filters": filters, "size": size, "stride": stride, "pad": 1, "activation": activation}
        return self.add("convolutional", filters, batch_normalize=int(normalised), **options)

    def route(self, *layers):
        return self.add("route", sum(self.widths[at] for at in layers), layers=",".join(map(str, layers)))

    def stage(self, width, blocks):
        half = width if blocks == 1 else width // 2
        start, bypass = self.conv(width, 3, 2, "mish"), self.conv(half, activation="mish")
        self.route(start)
        self.conv(half, activation="mish")
        for _ in range(blocks):
            self.conv(width // 2, activation="mish")
            self.conv(half, 3, activation="mish")
            self.add("shortcut", **{"from": -3, "activation": "linear"})
        self.route(self.conv(half, activation="mish"), bypass)
        return self.conv(width, activation="mish")

    def alternating(self, width, count=5):
        return [self.conv(2 * width, 3) if at % 2 else self.conv(width) for at in range(count)][-1]

    def head(self, width, mask, scale):
        self.conv(2 * width, 3)
        self.conv(255, activation="linear")
        self.add("yolo", mask=mask, anchors=ANCHORS, classes=80, num=9, scale_x_y=scale)


def yolov4(net):
    net.conv(32, 3, activation="mish")
    stages = [net.stage(width, blocks) for width, blocks in [(64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)]]
    pyramid = [net.alternating(512, 3)]
    for size in (5, 9, 13):
        if size > 5:
            net.route(pyramid[0])
        pyramid.append(net.add("maxpool", size=size, stride=1))
    net.route(*pyramid[::-1])
    levels = [net.alternating(512, 3)]
    for width, stage in [(256, stages[3]), (128, stages[2])]:
        net.conv(width)
        enlarged = net.add("upsample", stride=2)
        net.route(stage)
        net.route(net.conv(width), enlarged)
        levels.append(net.alternating(width))
    net.head(128, "0,1,2", 1.2)
    for width, level, mask, scale in [(256, levels[1], "3,4,5", 1.1), (512, levels[0], "6,7,8", 1.05)]:
        net.route(-4)
        net.route(net.conv(width, 3, 2), level)
        net.alternating(width)
        net.head(width, mask, scale)


def prepare():
    if not IMAGE.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with CFG.open("w") as cfg, WEIGHTS.open("wb") as weights:
            yolov4(Writer(cfg, weights))
        np.save(IMAGE, np.random.default_rng(0).random((1, 3, 608, 608), np.float32))


def converting(name, *flags):
    output = FOLDER / name
    cost = measure.convert(CFG, WEIGHTS, *flags, output=output)
    output.unlink()
    return [f"to {output.suffix}", cost, "", ""]


def forward():
    model, image = regraft.load(CFG, WEIGHTS), np.load(IMAGE)
    ours = measure.call(lambda: model.run(image, ["boxes", "scores"]))
    theirs = float(oracles.run("modern", PEER, CFG, WEIGHTS, IMAGE, FOLDER / "boxes.npy"))
    boxes = model.run(image, ["boxes", "scores"])["boxes"][0]
    np.testing.assert_allclose(boxes, np.load(FOLDER / "boxes.npy"), rtol=2e-3, atol=1e-4)
    peer = f"OpenCV 4: {measure.milliseconds(theirs)}"
    return ["forward pass, batch 1", measure.milliseconds(ours), peer, f"{theirs / ours:.1f}"]


if __name__ == "__main__":
    prepare()
    rows = [converting("yolov4.onnx", "--fetch", "boxes", "--fetch", "scores"), converting("yolov4.safetensors")]
    measure.table(["YOLOv4", "regraft", "peer", "times faster"], [*rows, forward()])
