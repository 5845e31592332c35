import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from PIL import Image

import regraft
from tests.verify.networks import convolution, normal

NAME = '<img src=x onerror="document.title=1">\x1b[2J'


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def page(cli, tmp_path):
    """The report on a transposed kernel, in a layer with a hostile name."""
    source = convolution(tmp_path / "source.onnx")
    model = onnx.load(convolution(tmp_path / "port.onnx", second=normal(6, 6, 3, 3, seed=1).swapaxes(2, 3)))
    model.graph.node[2].name = model.graph.node[2].output[0] = model.graph.node[3].input[0] = NAME
    onnx.save(model, tmp_path / "port.onnx")
    done = cli("verify", source, "--against", tmp_path / "port.onnx", "--html", tmp_path / "page.html", status=1)
    assert "\x1b" not in done.stdout
    return tmp_path / "page.html"


def check(parsed):
    assert {"plot", "fault-1", "layers"} <= {attrs.get("id") for _, attrs in parsed.tags}
    assert {"heat", "path"} <= {attrs.get("class") for _, attrs in parsed.tags}
    assert not {"img", "script", "link"} & {tag for tag, _ in parsed.tags}
    assert all(attrs.get("href", "#").startswith("#") for _, attrs in parsed.tags)
    assert NAME.removesuffix("\x1b[2J") in parsed.text and "kernel-transposed" in parsed.text


def test_the_page_is_whole_and_names_stay_text(page):
    check(Tags(page.read_text("utf-8")))


def test_the_page_shows_every_fault_with_its_path_and_proof_and_the_preprocessing(tmp_path):
    kernels = {"first": normal(6, 3, 3, 3).swapaxes(2, 3), "second": normal(6, 6, 3, 3, seed=1).swapaxes(2, 3)}
    source, port = convolution(tmp_path / "source.onnx"), convolution(tmp_path / "port.onnx", **kernels)
    given = {"input": normal(1, 3, 12, 12), "mean": "1,2,3", "scale": 0.5, "bgr": True}
    parsed = Tags(regraft.verify(source, against=port, html=tmp_path / "page.html", **given).html.read_text("utf-8"))
    assert [attrs.get("class") for _, attrs in parsed.tags].count("path") == 2
    assert (
        "Fault 1: kernel-transposed at a_node" in parsed.text and "Fault 2: kernel-transposed at h_node" in parsed.text
    )
    assert parsed.text.count("the layer agrees to") == 2
    assert "RGB to BGR; then subtract 1, 2, 3; then multiply by 0.5" in parsed.text


def test_the_page_replaces_no_input(cli, tmp_path):
    source, port = convolution(tmp_path / "source.onnx"), convolution(tmp_path / "port.onnx")
    assert "one of the inputs" in cli("verify", source, "--against", port, "--html", port, status=2).stderr


@pytest.mark.conformance
def test_chromium_draws_it(page, tmp_path):
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    quiet += ["--disable-background-networking", "--disable-component-update"]
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    outputs = ["--dump-dom", f"--screenshot={tmp_path / 'page.png'}", "--window-size=1100,1500"]
    command = [shutil.which("chromium") or "chromium", "--headless", f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run([*command, *quiet, *as_root, *outputs, page.as_uri()], capture_output=True, timeout=120)
    check(Tags(done.stdout.decode()))
    red, green, _ = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"), int).transpose(2, 0, 1)
    assert (red > green + 50).sum() > 15_000  # the heat map
    assert (green > red + 50).sum() > 50  # the layers that agree
