"""Reading cfgs and weights, and each command on them."""

import numpy as np
import pytest
from PIL import Image

import regraft
from regraft import RegraftError
from tests.darknet.fixtures.nets import cfg
from tests.darknet.support import answers, assert_close, write

X = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)


def network(folder, text, *arrays, given=X.shape, header=(0, 2, 5, 0, 0)):
    (folder / "net.cfg").write_text(cfg(given, text))
    values = b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)
    (folder / "net.weights").write_bytes(np.array(header, "<i4").tobytes() + values)
    return folder / "net.cfg", folder / "net.weights"


def result(paths, given=X, **loading):
    (y,) = regraft.load(*paths, **loading).run(given).values()
    return y


@pytest.mark.parametrize(
    ("header", "kernel"),
    [
        pytest.param((0, 2, 0, 9, 0), [[0, 1, 2], [3, 4, 5]], id="long-count"),
        pytest.param((0, 1, 0, 9), [[0, 1, 2], [3, 4, 5]], id="short-count"),
        pytest.param((1001, 0, 0, 9), [[0, 2, 4], [1, 3, 5]], id="oldest-is-transposed"),
    ],
)
def test_headers(tmp_path, header, kernel):
    paths = network(tmp_path, "connected output=2", [7, 8], range(6), given=(1, 3, 1, 1), header=header)
    weights = {name: tensor.numpy().tolist() for name, tensor in regraft.load(*paths).weights.items()}
    assert weights == {"0/biases": [7, 8], "0/weights": kernel}


def test_a_cfg_as_people_write_it(tmp_path):
    path, weights = network(tmp_path, "conv", [1], [2, 3])
    text = "\ufeff[ network ]\nwidth = 2\nheight=2\n\tchannels=2 # r\xe9seau\n;filters=3\n[conv]\nfilters=1x\nfilters=9"
    path = tmp_path / "my net.CFG"
    path.write_text(f"{text}\nunheard_of=1\nactivation = linear", "utf-8", newline="\r\n")
    assert_close(result([weights, path]), 1 + 2 * X[:, :1] + 3 * X[:, 1:])


def test_a_deconvolution_stores_its_input_channels_first(tmp_path):
    kernel = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    paths = network(tmp_path, "deconv filters=3 size=2 stride=2 activation=linear", [1, 1, 1], kernel)
    assert_close(result(paths), np.einsum("nchw,coij->nohiwj", X, kernel).reshape(1, 3, 4, 4) + 1)


def test_pjreddies_batchnorm_has_no_biases(tmp_path):
    paths = network(tmp_path, "batchnorm", [3, 3], [1, 1], [4, 4], header=(0, 1, 0, 0))
    assert_close(result(paths), (X - 1) * 1.5)


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("activation activation=relu6", X.clip(0, 6)),
        ("softmax spatial=1", np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        ("iseg classes=1 ids=1", np.concatenate([1 / (1 + np.exp(-X[:, :1])), X[:, 1:]], 1)),
    ],
)
def test_what_darknet_cannot_run_on_a_cpu_follows_its_definition(tmp_path, text, want):
    assert_close(result(network(tmp_path, text)), want)


@pytest.mark.parametrize(
    ("text", "count", "words"),
    [
        ("conv | conv", 4, r"(?s)net.weights: it is too short for net.cfg.*run out in layer 1"),
        ("conv", 4, r"(?s)too long for net.cfg.*16 bytes of weights, and the network needs 12"),
        ("warp | conv", 9, r"\[warp\] is unknown, and may store weights"),
        ("warp", 0, r'(?s)warp \(0\).*@darknet_layer\("warp"\)'),
        ("conv activation=silu", 3, "activation=silu is unknown"),
        ("conv dontload=1", 3, "dontload is not supported"),
        ("conv coordconv=1", 3, "coordconv is not supported"),
        ("conv size=2 dilation=2", 9, "dilated"),
        ("conv size=5", 51, r"layer 0, \[convolutional\] at line 7: it would turn"),
        ("conv filters=99999999999", 0, "filters=99999999999 is not a number from 1"),
        ("max | route layers=1", 0, "layers=1 must name layers that come before it"),
        ("max | avg | route layers=0,1", 0, "different sizes"),
        ("max | avg | sam from=0", 0, "must have one shape"),
        ("yolo classes=2", 0, "must have filters=7"),
        ("softmax tree=../9k.tree", 0, "9k.tree, is not beside the cfg"),
    ],
)
def test_refusals(tmp_path, text, count, words):
    with pytest.raises(RegraftError, match=words):
        result(network(tmp_path, text, np.ones(count)))


def test_mish_keeps_its_digits_at_both_ends_without_a_softplus(tmp_path):
    x = np.array([-80, -30, -5, -1e-3, 0.7, 19, 50, 1e30]).reshape(X.shape)
    paths = network(tmp_path, "activation activation=mish")
    np.testing.assert_allclose(result(paths, x), x * np.tanh(np.logaddexp(0, x)), rtol=1e-6)
    regraft.convert(*paths, output=tmp_path / "net.onnx")
    assert "Softplus" not in regraft.inspect(tmp_path / "net.onnx").graph.ops


def test_each_file_alone_asks_for_the_other(tmp_path):
    for path, other in zip(network(tmp_path, "conv", np.ones(3)), (".weights file", ".cfg"), strict=True):
        with pytest.raises(RegraftError, match=f"give (the|its) {other} as well"):
            result([path])


def test_a_plugin_defines_a_section_with_weights_and_its_own_shape(tmp_path):
    paths = network(tmp_path, "first nweights=1 out_c=1 plus=3 | conv activation=linear", [2], [1], [10])
    (tmp_path / "fork.py").write_text(
        "import regraft\n@regraft.darknet_layer('first')\ndef first(g, layer, x):\n"
        "    y = g.op('Mul', g.op('Slice', x, [0], [1], [1]), layer.weights['weights'])\n"
        "    return g.op('Add', y, layer.real('plus', 0))"
    )
    assert_close(result(paths, plugin=tmp_path / "fork.py"), (X[:, :1] * 2 + 3) * 10 + 1)


def test_boxes_are_decoded_from_heads_that_are_fed(tmp_path):
    model = regraft.load(*write(tmp_path, "two-heads"))
    assert model.outputs == ("2", "5")
    heads = model.run(answers()["two-heads/inputs"][0])
    assert_close(model.run(heads, ["boxes"])["boxes"], answers()["two-heads/boxes"])


def test_an_image_file_is_rgb_from_0_to_1(tmp_path):
    Image.new("RGB", (9, 7), (255, 51, 0)).save(tmp_path / "a.png")
    ran = regraft.run(*network(tmp_path, "avg", given=(64, 3, 4, 4)), input=tmp_path / "a.png")
    assert_close(ran.outputs["0"].ravel(), np.array([1, 0.2, 0], np.float32))


def test_a_network_of_flat_inputs_takes_rows(tmp_path):
    path, weights = network(tmp_path, "conv", [1], [2, 3])
    path.write_text("[net]\ninputs=2\n[connected]\nactivation=linear")
    assert result([path, weights], np.array([[1, 1], [0, 1]])).tolist() == [[[[6]]], [[[4]]]]


def test_weights_come_back_from_another_format(tmp_path):
    path, weights = write(tmp_path, "lstm-pjreddie")
    regraft.convert(path, weights, output=tmp_path / "net.safetensors")
    got = result([path, tmp_path / "net.safetensors"], answers()["lstm-pjreddie/inputs"][0])
    assert_close(got, answers()["lstm-pjreddie/results"][0])
    with pytest.raises(RegraftError, match="it lacks 0/biases"):
        regraft.load(write(tmp_path / "other", "local")[0], tmp_path / "net.safetensors")


@pytest.mark.parametrize("suffix", [".onnx", ".fb"])
def test_a_detector_is_written_and_verified(tmp_path, suffix):
    output, paths = tmp_path / f"out{suffix}", write(tmp_path, "two-heads")
    regraft.convert(*paths, output=output, fetch=["boxes", "scores"], verify=True)
    assert_close(regraft.load(output).run(answers()["two-heads/inputs"][0])["scores"], answers()["two-heads/scores"])


def test_diff_sees_a_setting(tmp_path):
    a, b = write(tmp_path / "a", "two-heads"), write(tmp_path / "b", "two-heads")
    assert regraft.diff(a, b).same
    b[0].write_text(b[0].read_text().replace("scale_x_y=1.2", "scale_x_y=1.1"))
    assert [(found.name, found.part) for found in regraft.diff(a, b).layers] == [("5", "scale_x_y")]


def test_batch_pairs_files_by_name(tmp_path, cli):
    (zoo := tmp_path / "zoo").mkdir()
    for name, net, weights in [("yolo", "sam", "yolo_final.weights"), ("yolo-tiny", "local", "yolo-tiny.backup")]:
        for path, new in zip(write(zoo, net), (f"{name}.cfg", weights), strict=True):
            path.rename(zoo / new)
    (zoo / "setup.cfg").write_text("[metadata]")
    cli("batch", zoo, "-o", tmp_path / "out", "--to", "onnx")
    assert {path.name for path in (tmp_path / "out").glob("*.onnx")} == {"yolo_final.onnx", "yolo-tiny.backup.onnx"}


@pytest.mark.parametrize(
    ("text", "key", "count"),
    [
        ("local_avgpool size=2 stride=2", "antialiasing=1", 0),
        ("local_avgpool size=2 stride=2", "maxpool_depth=1", 0),
        ("deconv size=2 stride=2", "antialiasing=1", 9),
        ("deconv size=2 stride=2", "stride_x=1", 9),
        ("deconv size=3 pad=1", "dilation=2", 19),
        ("deconv filters=3", "flipped=1", 9),
        ("local", "padding=1", 12),
        ("connected", "cbn=1", 9),
        ("crnn pad=1", "antialiasing=1", 39),
    ],
)
def test_a_key_of_another_type_of_section_is_ignored(tmp_path, text, key, count):
    """Darknet's parser for these sections never looks the key up."""
    values = np.sin(np.arange(count)) / 9
    assert_close(result(network(tmp_path, f"{text} {key}", values)), result(network(tmp_path, text, values)))


def test_weights_alone_that_end_inside_a_value_are_refused(tmp_path):
    _, path = network(tmp_path, "conv", np.ones(3))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(RegraftError, match=r"net\.weights: the file is truncated"):
        regraft.convert(path, output=tmp_path / "net.npz")
