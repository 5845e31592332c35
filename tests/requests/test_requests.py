"""One table of requests, put to every graph format through `run`, `convert` and `verify`. NumPy gives the answers."""

from dataclasses import dataclass, field

import numpy as np
import onnxruntime
import pytest

import regraft
from tests.requests.networks import NETWORKS

X = np.array([[-1.0, 0.25, 0.5, -0.125]], np.float32)
OTHER = np.array([[0.5, -0.75, 0.125, 1.0]], np.float32)
ROWS = np.concatenate([X, 2 * X, -X])
H = np.maximum(X, 0)
Y = np.tanh(H + OTHER)


@dataclass
class Request:
    feeds: dict
    fetch: list | None = None
    pin: dict = field(default_factory=dict)
    shape: dict = field(default_factory=dict)


ANSWERED = {
    "the-likely-output": (Request({"x": X, "other": OTHER}), {"y": Y}),
    "an-inner-tensor-needs-only-its-inputs": (Request({"x": X}, ["h"]), {"h": H}),
    "fetches-keep-their-order": (Request({"x": X, "other": OTHER}, ["y", "h"]), {"y": Y, "h": H}),
    "a-cut": (Request({"h": X, "other": OTHER}, shape={"h": (1, 4)}), {"y": np.tanh(X + OTHER)}),
    "a-cut-past-every-input": (Request({"s": X}, ["y"], shape={"s": (1, 4)}), {"y": np.tanh(X)}),
    "a-pin": (Request({"x": X}, pin={"other": OTHER}), {"y": Y}),
    "a-pin-is-cast": (Request({"x": X}, pin={"other": np.ones((1, 4), np.int64)}), {"y": np.tanh(H + 1)}),
    "a-pin-inside": (Request({"other": OTHER}, pin={"h": X}), {"y": np.tanh(X + OTHER)}),
    "another-shape": (Request({"x": ROWS}, ["h"], shape={"x": (3, 4)}), {"h": np.maximum(ROWS, 0)}),
    "a-dynamic-size": (Request({"x": ROWS}, ["h"], shape={"x": (None, 4)}), {"h": np.maximum(ROWS, 0)}),
}

BOTH = {"x": X, "other": OTHER}
REFUSED = {
    "an-unknown-fetch": (Request(BOTH, ["nothing"]), "nothing"),
    "an-unknown-pin": (Request(BOTH, pin={"nothing": 1}), "nothing"),
    "an-unknown-shape": (Request(BOTH, shape={"nothing": (1, 4)}), "nothing"),
    "a-pin-too-large-for-its-type": (Request({"x": X}, pin={"other": np.full((1, 4), 1e300)}), "cannot hold"),
    "sizes-that-do-not-fit": (Request({"x": np.ones((1, 5), np.float32), "other": OTHER}, shape={"x": (1, 5)}), "5"),
}


def options(network, request):
    fetch = request.fetch and [network.name(tensor) for tensor in request.fetch]
    return {"fetch": fetch, "pin": network.named(request.pin), "shape": network.named(request.shape)}


def through_run(network, request, folder):
    return regraft.run(*network.paths, input=network.named(request.feeds), **options(network, request)).outputs


def through_convert(network, request, folder):
    regraft.convert(*network.paths, output=folder / "out.onnx", **options(network, request))
    session = onnxruntime.InferenceSession(folder / "out.onnx")
    assert {x.name for x in session.get_inputs()} == set(network.named(request.feeds))
    results = session.run(None, network.named(request.feeds))
    return {y.name: result for y, result in zip(session.get_outputs(), results, strict=True)}


def verdict(network, request, folder, port):
    """The port is a dump of the answers."""
    np.savez(folder / "port.npz", **network.named(port))
    feeds = network.named(request.feeds)
    return regraft.verify(*network.paths, against=folder / "port.npz", input=feeds, **options(network, request))


def through_verify(network, request, folder):
    return verdict(network, request, folder, {"y": Y})


@pytest.fixture(params=NETWORKS)
def network(request, tmp_path):
    return NETWORKS[request.param](tmp_path)


@pytest.mark.parametrize("route", [through_run, through_convert])
@pytest.mark.parametrize("row", ANSWERED)
def test_a_request_is_answered(network, row, route, tmp_path):
    request, expected = ANSWERED[row]
    got = route(network, request, tmp_path)
    assert list(got) == list(network.named(expected))
    for name, want in network.named(expected).items():
        np.testing.assert_allclose(got[name], want, rtol=1e-5, strict=True)


@pytest.mark.parametrize("row", ANSWERED)
def test_verify_takes_the_same_requests(network, row, tmp_path):
    request, expected = ANSWERED[row]
    assert verdict(network, request, tmp_path, expected).agrees


@pytest.mark.parametrize("route", [through_run, through_convert, through_verify])
@pytest.mark.parametrize("row", REFUSED)
def test_a_request_is_refused(network, row, route, tmp_path):
    request, words = REFUSED[row]
    with pytest.raises(regraft.RegraftError, match=words):
        route(network, request, tmp_path)
    assert not (tmp_path / "out.onnx").exists()
