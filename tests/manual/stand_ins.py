"""Small files with the names that the manual's commands use. Each function fills the current folder for a page."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import regraft
from regraft.compat.tensorpack import get_caffe_pb
from tests.keras import support as keras_cases
from tests.mxnet import cases as mxnet_cases
from tests.tflite import answers as tflite_answers
from tests.torch7.support import saved

ROOT = Path(__file__).parents[2]


def weights(path, shapes):
    np.savez("made.npz", **{name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    regraft.convert("made.npz", output=path)


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


def demo(page):
    regraft.demo(output=".")


def batch(page):
    Path("models.toml").write_text(first_block(page, "toml"))


def caffe(page):
    start = """input: "data" input_shape { dim: [1, 3, 224, 224] }
        layer { name: "conv5" type: "Convolution" bottom: "data" top: "conv5"
                convolution_param { num_output: 2 kernel_size: 1 stride: 32 } }
        layer { name: "rpn" type: "Sigmoid" bottom: "conv5" top: "rpn_scores" }"""
    Path("deploy.prototxt").write_text(start)
    Path("test.prototxt").write_text(f"""{start}
        layer {{ name: "proposal" type: "Python" bottom: "rpn_scores" top: "rois" python_param {{ module: "rpn" }} }}
        layer {{ name: "pool" type: "ROIPooling" bottom: "conv5" bottom: "rois" top: "pool"
                 roi_pooling_param {{ pooled_h: 2 pooled_w: 2 }} }}""")
    net = get_caffe_pb().NetParameter()
    layer = net.layer.add(name="conv5", type="Convolution")
    for shape in ([2, 3, 1, 1], [2]):
        layer.blobs.add(data=np.ones(shape).ravel()).shape.dim.extend(shape)
    Path("net.caffemodel").write_bytes(net.SerializeToString())
    Path("my_layers.py").write_text(first_block(page, "python"))
    Image.new("RGB", (40, 30)).save("cat.jpg")
    for name, shape in {"x": (1, 3, 224, 224), "conv5": (1, 2, 7, 7), "rois": (1, 5)}.items():
        np.save(name, np.zeros(shape, np.float32))


def plugins(page):
    caffe(page)


def darknet(page):
    head = "[yolo]\nclasses=1\nanchors=9,9"
    Path("yolo.cfg").write_text(f"[net]\nchannels=3\nheight=8\nwidth=8\n[convolutional]\nfilters=6\n{head}")
    Path("yolo.weights").write_bytes(np.array([0, 2, 5, 0, 0], "<i4").tobytes() + np.ones(24, "<f4").tobytes())
    Image.new("RGB", (40, 30)).save("dog.jpg")


def torch7(page):
    saved(Path(), "classifier").rename("net.t7")
    Image.new("RGB", (40, 30)).save("photo.jpg")


def tensorflow(page):
    def node(name, op, rest):
        return f'node {{ name: "{name}" op: "{op}" {rest} }}\n'

    def placeholder(name, kind):
        return node(name, "Placeholder", f'attr {{ key: "dtype" value {{ type: {kind} }} }}')

    graph = placeholder("input", "DT_FLOAT").replace(
        "} } }", '} } attr { key: "shape" value { shape { dim { size: 3 } } } } }'
    )
    graph += node("conv1/Relu", "Relu", 'input: "input"') + node("output", "Neg", 'input: "conv1/Relu"')
    for name in ("model.pb", "mpc_processed_net.pb"):
        Path(name).write_text(graph)
    for name in ("x", "input"):
        np.save(name, np.ones(3, np.float32))
    with zipfile.ZipFile(ROOT / "tests/tensorflow/fixtures/tf1.zip") as archive:
        archive.extractall("all")
    shutil.copytree("all/served/model", "saved_model")
    shutil.copytree("all/trained", ".", dirs_exist_ok=True)


def keras(page):
    found = keras_cases.unpack("3.16/sequential.keras", Path())
    found.paths[0].rename("net.keras")
    np.save("tokens", *found.inputs.values())
    keras_cases.unpack("2.2/sequential.json", Path())


def mxnet(page):
    shutil.copytree(mxnet_cases.unpack(Path("all")) / "old_0_11", ".", dirs_exist_ok=True)
    Path("my_ops.py").write_text(first_block(page, "python"))
    np.save("x", np.ones((1, 3, 4, 5), np.float32))


def tflite(page):
    tflite_answers.case("int8").saved(Path())
    Path("my_ops.py").write_text(first_block(page, "python"))


def samediff(page):
    shutil.copy(ROOT / "examples/tensorflow-to-pytorch/model.pb", "mobilenet_frozen.pb")


def recipes(page):
    source = {"block1/unit_1/conv1/weights": (3, 3, 2, 4), "logits/weights": (4, 5)}
    slots = {"global_step": (), "logits/weights/Momentum": (4, 5)}
    weights("model.ckpt", source | slots)
    weights("fresh.pt", {"layer1.0.conv1.weight": (4, 2, 3, 3), "fc.weight": (5, 4)})
    weights("model.pt", {"module.encoder.weight": (2, 3), "module.decoder.weight": (3, 2)})
    Path("port.toml").write_text(first_block(page, "toml"))
    for epoch in (8, 9, 10):
        weights(f"epoch{epoch}.pt", {"fc.weight": (5, 4)})
    shutil.unpack_archive(ROOT / "tests/recipes/fixtures/lora.zip", "lora")
    shutil.copytree("lora/plain/adapter", "adapter")
    shutil.copy("lora/plain/model.safetensors", "base.safetensors")


def inflate(page):
    weights("resnet.safetensors", {"conv1.weight": (8, 3, 7, 7), "skip.weight": (4, 8, 1, 1), "fc.weight": (10, 4)})
    weights("fresh3d.pt", {"conv1.weight": (8, 3, 5, 7, 7), "skip.weight": (4, 8, 1, 1, 1), "fc.weight": (2, 4)})
