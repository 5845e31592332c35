"""Each place where an ONNX file can keep a weight."""

import numpy as np
import onnx
import onnxruntime
import pytest

import regraft
from regraft.api.opened_model import open_model
from regraft.graph.passes.standard_opset import standardise
from regraft.runtime.session import Session
from tests.models import save_onnx


def listed(w):
    return ", ".join(map(str, w.tolist()))


def scaled(path, w, nodes, after="", **options):
    """Each of these models gives x * w."""
    text = f"g (float[{len(w)}] x, bool c) => (float[{len(w)}] y) {{ {nodes} }} {after}"
    return save_onnx(path, text, **options)


def constant(path, w):
    return scaled(path, w, f"w = Constant<value = float[{len(w)}] {{{listed(w)}}}>() y = Mul(x, w)")


def list_of_floats(path, w):
    return scaled(path, w, f"w = Constant<value_floats = [{listed(w)}]>() y = Mul(x, w)")


def external_constant(path, w):
    model = onnx.load(constant(path, w))
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(w))
    options = {"location": f"{path.stem}.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, save_as_external_data=True, **options)
    return path


def branches(path, w):
    """Both have an initialiser of one name."""
    yes, no = (
        f"{name} () => (float[{len(w)}] t) <float[{len(w)}] w = {{{listed(values)}}}> {{ t = Mul(x, w) }}"
        for name, values in (("yes", w), ("no", -w))
    )
    return scaled(path, w, f"y = If(c) <then_branch = {yes}, else_branch = {no}>")


def constant_in_branch(path, w):
    yes = f"yes () => (float[{len(w)}] w) {{ w = Constant<value = float[{len(w)}] {{{listed(w)}}}>() }}"
    no = f"no () => (float[{len(w)}] e) {{ e = Neg(x) }}"
    return scaled(path, w, f"f = If(c) <then_branch = {yes}, else_branch = {no}> y = Mul(x, f)")


def function(path, w):
    body = f"w = Constant<value = float[{len(w)}] {{{listed(w)}}}>() b = Mul(a, w)"
    after = f'<domain: "mine", opset_import: ["" : 18]> Scale (a) => (b) {{ {body} }}'
    model = onnx.load(scaled(path, w, "y = mine.Scale(x)", after))
    model.opset_import.add(domain="mine", version=1)
    onnx.save(model, path)
    return path


def sparse_tensor(w, places):
    parts = (onnx.numpy_helper.from_array(w[w != 0], "w"), onnx.numpy_helper.from_array(places))
    return onnx.helper.make_sparse_tensor(*parts, w.shape)


def sparse_initialiser(path, w, places=None):
    model = onnx.load(scaled(path, w, "y = Mul(x, w)"))
    model.graph.sparse_initializer.append(sparse_tensor(w, np.flatnonzero(w) if places is None else places))
    onnx.save(model, path)
    return path


def sparse_constant(path, w):
    model = onnx.load(scaled(path, w, "y = Mul(x, w)"))
    model.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse_tensor(w, np.argwhere(w)))
    )
    onnx.save(model, path)
    return path


PLACES = [constant, list_of_floats, external_constant, branches, constant_in_branch, function]
PLACES += [sparse_initialiser, sparse_constant]


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize("write", PLACES)
def test_a_weight_is_listed_compared_copied_and_run(tmp_path, write, size):
    w = np.arange(size, dtype=np.float32) % 3
    source, copy = write(tmp_path / "a.onnx", w), tmp_path / "copy.onnx"
    regraft.convert(source, output=tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as stored:
        np.testing.assert_array_equal(stored["Scale/w" if write is function else "w"], w, strict=True)
    assert not regraft.diff(source, write(tmp_path / "b.onnx", w * 2)).same
    assert regraft.diff(source, write(tmp_path / "twin.onnx", w)).same

    feeds = {"x": np.full(size, 2, np.float32), "c": np.array(True)}
    regraft.convert(source, output=copy)
    onnx.checker.check_model(copy, full_check=True)
    np.testing.assert_array_equal(onnxruntime.InferenceSession(copy).run(None, feeds)[0], 2 * w)
    np.testing.assert_array_equal(regraft.load(source).run(feeds)["y"], 2 * w)
    np.testing.assert_array_equal(Session(standardise(open_model(source).build({}))).run(feeds)["y"], 2 * w)


@pytest.mark.parametrize("size", [4, 300])
def test_branches_keep_their_own_weights_of_one_name(tmp_path, size):
    w = np.arange(size, dtype=np.float32)
    model = regraft.load(branches(tmp_path / "a.onnx", w))
    np.testing.assert_array_equal(model.weights["w#2"], -w)
    np.testing.assert_array_equal(model.run({"x": np.ones(size), "c": False})["y"], -w)


def test_shapes_and_settings_are_not_weights(tmp_path):
    values = {
        "shape": "int64[2] {1, 2}",
        "half": "float {0.5}",
        "levels": "int8[2] {1, 2}",
        "table": f"int64[200] {{{listed(np.arange(200))}}}",
    }
    nodes = " ".join(f"{name} = Constant<value = {value}>()" for name, value in values.items())
    path = save_onnx(tmp_path / "a.onnx", f"g (float[2] x) => (float[2] y) {{ {nodes} y = Neg(x) }}")
    assert list(regraft.load(path).weights) == ["levels", "table"]
    assert regraft.inspect(path).graph.ops["Constant"] == 4


@pytest.mark.parametrize(("places", "message"), [([0, 4], "outside"), ([-1, 0], "outside"), ([0], "do not fit")])
def test_a_sparse_tensor_with_bad_indices_is_refused(tmp_path, places, message):
    path = sparse_initialiser(tmp_path / "a.onnx", np.float32([1, 0, 2, 0]), np.int64(places))
    with pytest.raises(regraft.RegraftError, match=message):
        regraft.convert(path, output=tmp_path / "a.npz")
