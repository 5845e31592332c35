import numpy as np
import pytest
from PIL import Image

import regraft
from tests.models import echo, save_onnx


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fed(tmp_path, shape, image):
    return regraft.run(echo(tmp_path / "e.onnx", shape), input=image).outputs["y"]


def test_transparency_needs_an_alpha_channel(tmp_path):
    Image.new("RGBA", (2, 2), (1, 2, 3, 4)).save("ink.png")
    assert fed(tmp_path, "1,4,2,2", "ink.png")[0, :, 0, 0].tolist() == [1, 2, 3, 4]
    with pytest.raises(regraft.RegraftError, match="transparent"):
        fed(tmp_path, "1,3,1,1", "ink.png")


def test_an_opaque_alpha_channel_is_left_out(tmp_path):
    Image.new("RGBA", (1, 1), (1, 2, 3, 255)).save("opaque.png")
    assert fed(tmp_path, "1,3,1,1", "opaque.png").ravel().tolist() == [1, 2, 3]


def test_twelve_bits_in_sixteen_are_refused(tmp_path):
    Image.fromarray(np.uint16([[0, 4095]])).save("scan.png")
    with pytest.raises(regraft.RegraftError, match="at most 14"):
        fed(tmp_path, "1,1,1,2", "scan.png")


def test_a_stack_of_frames_is_refused(tmp_path):
    Image.new("L", (2, 2), 1).save("stack.tif", save_all=True, append_images=[Image.new("L", (2, 2), 2)])
    with pytest.raises(regraft.RegraftError, match="2 frames"):
        fed(tmp_path, "1,1,2,2", "stack.tif")


def test_a_folder_passes_over_no_image(tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    for level, name in enumerate(["a.jfif", "b", "c.png"]):
        Image.new("L", (1, 1), level).save(folder / name, "PNG")
    (folder / "README").write_text("three images")
    assert fed(tmp_path, "N,1,1,1", folder).ravel().tolist() == [0, 1, 2]
    (folder / "more").mkdir()
    Image.new("L", (1, 1)).save(folder / "more/d.png")
    with pytest.raises(regraft.RegraftError, match="it has subfolders"):
        fed(tmp_path, "N,1,1,1", folder)


@pytest.mark.parametrize(
    ("shape", "first"), [("N,4,4,3", "Transpose<perm = [0, 3, 1, 2]>(x)"), ("N,3,4,4", "Identity(x)")]
)
def test_the_graph_tells_the_channel_axis(tmp_path, shape, first):
    text = f"g (float[{shape}] x) => (float[N,1,4,4] y) {{ h = {first}\n y = Conv(h, green) }}"
    model = save_onnx(tmp_path / "g.onnx", text, {"green": np.float32([0, 1, 0]).reshape(1, 3, 1, 1)})
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    Image.fromarray(pixels).save("a.png")
    np.testing.assert_array_equal(regraft.run(model, input="a.png").outputs["y"][0, 0], pixels[..., 1])


@pytest.mark.parametrize("source", ["source.onnx", "source.fb"])
def test_verify_fills_a_fixed_batch_with_copies_of_an_image(tmp_path, source):
    text = "g (float[2,3,4,4] x) => (float[2,1,4,4] y) { y = Conv(x, kernel) }"
    model = save_onnx(tmp_path / "g.onnx", text, {"kernel": np.float32([1, 2, 3]).reshape(1, 3, 1, 1)})
    Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3)).save("a.png")
    regraft.convert(model, output=source, shape={"x": (2, 3, 4, 4)})
    assert regraft.verify(source, against=model, input="a.png").agrees
