"""One table of requests, put to every graph format through `run`, `convert` and `verify`. NumPy gives the answers."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnxruntime
import pytest

import regraft
from tests.requests.networks import NETWORKS

X = np.array([[-1.0, 0.25, 0.5, -0.125]], np.float32)
OTHER = np.array([[0.5, -0.75, 0.125, 1.0]], np.float32)
ROWS = np.concatenate([X, 2 * X, -X])
WIDE = np.ones((1, 5), np.float32)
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
    "an-input-is-fetched": (Request({"x": X}, ["x", "h"]), {"x": X, "h": H}),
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
    "a-pinned-tensor-is-fed": (Request(BOTH, pin={"x": X}, shape={"x": (1, 4)}), "is pinned"),
    "a-pin-that-does-not-fit": (Request({"x": X}, pin={"other": WIDE}), "5"),
    "sizes-that-do-not-fit": (Request({"x": WIDE, "other": OTHER}, shape={"x": (1, 5)}), "5"),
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


by_every_route = pytest.mark.parametrize("route", [through_run, through_convert, through_verify])


@pytest.fixture(params=NETWORKS)
def write(request, tmp_path):
    return partial(NETWORKS[request.param], tmp_path)


@pytest.fixture
def network(write):
    return write()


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


def assert_refused(network, request, route, words, tmp_path):
    with pytest.raises(regraft.RegraftError, match=words):
        route(network, request, tmp_path)
    assert not (tmp_path / "out.onnx").exists()


@by_every_route
@pytest.mark.parametrize("row", REFUSED)
def test_a_request_is_refused(network, row, route, tmp_path):
    request, words = REFUSED[row]
    assert_refused(network, request, route, words, tmp_path)


@by_every_route
def test_sizes_must_fit_also_where_the_file_leaves_them_dynamic(write, route, tmp_path):
    request = Request({"x": WIDE, "other": OTHER}, shape={"x": (1, 5), "other": (1, 4)})
    assert_refused(write(dynamic=True), request, route, "5", tmp_path)


@by_every_route
def test_one_tensor_cannot_be_given_twice(network, route, tmp_path):
    if network.alias is None:
        pytest.skip("the format has one name for each tensor")
    request = Request(BOTH, pin={network.alias: X}, shape={"x": (1, 4)})
    assert_refused(network, request, route, "given twice", tmp_path)


@by_every_route
def test_an_attribute_that_nothing_reads_is_refused(write, route, tmp_path):
    assert_refused(write(op="odd"), Request(BOTH), route, r"the attribute \S+=7(\.0)? is not supported", tmp_path)


@by_every_route
def test_an_unknown_op_is_refused_with_the_cut_that_avoids_it(write, route, tmp_path):
    network = write(op="unknown")
    assert_refused(network, Request(BOTH), route, f"(?s)Strange.*--input {network.name('h')}=FILE", tmp_path)


@pytest.mark.parametrize("op", ["unknown", "odd"])
def test_what_a_cut_goes_past_is_not_judged(write, op, tmp_path):
    network = write(op=op)
    (got,) = through_run(network, Request({"h": H, "other": OTHER}), tmp_path).values()
    np.testing.assert_allclose(got, Y, rtol=1e-5, strict=True)


def test_inspect_lists_blockers_without_refusing(write):
    graph = regraft.inspect(*write(op="unknown").paths).graph
    assert not graph.runnable and [blocker.op for blocker in graph.blockers] == ["Strange"]


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        pytest.param(Request(BOTH), {"h": H, "s": H + OTHER, "y": Y}, id="in-order"),
        pytest.param(Request(BOTH, ["s"]), {"h": H, "s": H + OTHER}, id="only-on-the-way"),
        pytest.param(Request({"other": OTHER}, pin={"x": X}), {"s": H + OTHER, "y": Y}, id="only-what-inputs-change"),
    ],
)
def test_all_gives_the_inner_tensors(network, request_, expected):
    got = regraft.run(*network.paths, input=network.named(request_.feeds), all=True, **options(network, request_))
    assert list(got.outputs) == list(network.named(expected))
    for name, want in network.named(expected).items():
        np.testing.assert_allclose(got.outputs[name], want, rtol=1e-5, strict=True)
