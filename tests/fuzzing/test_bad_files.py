"""One small file for each kind of fault that fuzzing or probing has found."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest

import regraft
from regraft import RegraftError
from regraft.compat.tensorpack import get_caffe_pb
from regraft.wire.flatbuffer import Number
from regraft.wire.pickling import Persistent, pickled
from regraft.wire.unpickling import Call, Global
from tests.fuzzing.targets import TARGETS
from tests.models import save_onnx
from tests.tflite import models as lite


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


def written(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def expanded(folder, shape):
    """What `torch.save({"w": torch.ones(1).expand(shape)})` writes."""
    storage = Persistent(("storage", Global("torch", "FloatStorage"), "0", "cpu", 1))
    view = Call(Global("torch._utils", "_rebuild_tensor_v2"), (storage, 0, shape, (0,) * len(shape), False, {}))
    members = {"a/data.pkl": b"".join(pickled({"w": view}, 2)), "a/data/0": struct.pack("<f", 1)}
    return written(folder / "a.pt", zipped(members))


def test_a_view_cannot_turn_four_bytes_into_terabytes(tmp_path):
    assert regraft.load(expanded(tmp_path, (2, 3))).weights["w"].numpy().tolist() == [[1] * 3] * 2
    with pytest.raises(RegraftError, match=r"a.pt: w: it repeats 4 B .*\(1000000, 1000000\)"):
        regraft.inspect(expanded(tmp_path, (10**6, 10**6)), stats=True)


def test_an_archive_member_with_no_name(tmp_path):
    with pytest.raises(RegraftError, match="damaged"):
        regraft.load(written(tmp_path / "a.zip", zipped({"net.onnx": b"x", "": b""})))


@pytest.mark.parametrize(
    ("scale", "version", "message"), [("-1", ["int", 10500], "cannot have the size -4"), ("1", [], "form of an MXNet")]
)
def test_an_mxnet_symbol_with_impossible_numbers(scale, version, message, tmp_path):
    x = {"op": "null", "name": "x", "attrs": {"__shape__": "(2, 2, 4, 6)"}}
    scales = {"scale_height": scale, "scale_width": "0.5"}
    y = {"op": "_contrib_BilinearResize2D", "name": "y", "attrs": scales, "inputs": [[0, 0]]}
    symbol = json.dumps({"nodes": [x, y], "heads": [[1, 0]], "attrs": {"mxnet_version": version}})
    with pytest.raises(RegraftError, match=message):
        regraft.convert(written(tmp_path / "a-symbol.json", symbol), output=tmp_path / "a.onnx")


def test_a_zip_member_with_no_name(tmp_path):
    with pytest.raises(RegraftError, match="directory is damaged"):
        regraft.load(written(tmp_path / "a.npz", zipped({"a.npy": b"", "": b""})))


def test_half_a_surrogate_pair_in_a_pickled_name(tmp_path):
    (seed,) = TARGETS["stylegan"]()
    path = written(tmp_path / "a.pkl", seed.data.replace(b"X\x03\0\0\0a/w", pickle.UNICODE + b"\\ud800\n"))
    regraft.convert(path, output=tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        assert "D/\\ud800" in arrays


def test_half_a_surrogate_pair_in_metadata(tmp_path):
    header = json.dumps({"__metadata__": {"\ud800": "\udc00"}}).encode()
    path = written(tmp_path / "a.safetensors", struct.pack("<Q", len(header)) + header)
    assert regraft.inspect(path).facts == {"metadata \\ud800": "\\udc00"}


def function(name, body):
    return f'\n<domain: "d", opset_import: ["" : 18, "d" : 1]>\n{name} (a) => (b) {{ {body} }}'


DOUBLING = "".join(function(f"f{i}", f"m = d.f{i + 1}(a)\n b = d.f{i + 1}(m)") for i in range(40))


@pytest.mark.parametrize(
    ("body", "functions", "message"),
    [
        pytest.param("y = Add(x, q)", "", "reads q, which nothing gives", id="missing-input"),
        pytest.param("z = Relu(x)", "", "nothing gives the output y", id="missing-output"),
        pytest.param("a = Add(x, y)\n y = Relu(a)", "", "cycle", id="cycle"),
        pytest.param("y = Neg(x)\n y = Relu(x)", "", "two tensors are named y", id="made-twice"),
        pytest.param("y = d.f(x)", function("f", "b = d.f(a)"), "f calls itself", id="recursion"),
        pytest.param("y = d.f0(x)", DOUBLING, "more than 500,000 nodes", id="calls-that-double"),
    ],
)
def test_onnx_graphs_that_do_not_hold_together(body, functions, message, tmp_path):
    path = save_onnx(tmp_path / "a.onnx", f"g (float[1] x) => (float[1] y) {{ {body} }}{functions}")
    with pytest.raises(RegraftError, match=message):
        regraft.convert(path, output=tmp_path / "b.onnx")


def test_an_onnx_input_that_is_listed_twice(tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g (float[1] x, float[1] x) => (float[1] y) { y = Neg(x) }")
    with pytest.raises(RegraftError, match="two tensors are named x"):
        regraft.convert(path, output=tmp_path / "b.onnx")


@pytest.mark.parametrize("output", ["a.fb", "a.py"])
@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('y = Concat<axis = 0>(x, "", x)', "input 1 is missing"),
        ('"", y = Neg(x)', "more than Neg gives"),
        ("y = Conv<kernel_shape = [1]>(x, three)", "Conv cannot take"),
        ("y = Conv(x, x, three)", "Conv cannot take"),
        ("y = Conv<group = 2>(x, x)", "Conv cannot take"),
        ("y = ScatterND(x, six, three)", "ScatterND cannot take"),
        ("y = MaxPool<kernel_shape = [1, 2], pads = [1, 1]>(x)", r"pads \[1, 1\] do not fit"),
        ("y = Pad(scalar, six)", "Pad cannot take"),
        ('y = Pad<mode = "mirror">(x, six)', "mode cannot be 'mirror'"),
        ('y = MaxPool<kernel_shape = [2], auto_pad = "SAME">(x)', "auto_pad cannot be 'SAME'"),
    ],
)
def test_an_onnx_node_that_its_inference_lets_through(node, message, output, tmp_path):
    weights = {"three": np.ones(3, "f"), "six": np.zeros(6, np.int64), "scalar": np.float32(1)}
    path = save_onnx(tmp_path / "a.onnx", f"g (float[1, 2, 3] x) => (y) {{ {node} }}", weights)
    with pytest.raises(RegraftError, match=message):
        regraft.convert(path, output=tmp_path / output)


def test_a_keyword_of_a_newer_opset_is_not_taken_for_damage(tmp_path):
    text = 'g (float[3] x) => (y) { y = ScatterElements<reduction = "mean">(x, places, x) }'
    path = save_onnx(tmp_path / "a.onnx", text, {"places": [0, 0, 1]}, opset=onnx.defs.onnx_opset_version())
    regraft.convert(path, output=tmp_path / "a.py")
    assert "mean" in (tmp_path / "a.py").read_text()


def test_a_size_beyond_64_bits(tmp_path):
    text = f"""node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
        attr {{ key: "shape" value {{ shape {{ dim {{ size: {2**62} }} dim {{ size: 6 }} }} }} }} }}
        node {{ name: "y" op: "Size" input: "x" attr {{ key: "out_type" value {{ type: DT_INT64 }} }} }}"""
    with pytest.raises(RegraftError, match="does not fit in 64 bits"):
        regraft.convert(written(tmp_path / "a.pbtxt", text), output=tmp_path / "a.onnx")


def test_a_zeroed_block_among_the_strings_of_an_hdf5_file(tmp_path):
    """HDF5's library would never return."""
    data = next(seed.data for seed in TARGETS["hdf5"]() if seed.name == "keras2.h5")
    first = data.index(b"GCOL") + 16
    with pytest.raises(RegraftError, match="heap of strings is damaged"):
        regraft.run(written(tmp_path / "a.h5", data[:first] + bytes(512) + data[first + 512 :]), fill="ones")


def test_onnx_nodes_may_come_in_any_order(tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g (float[1] x) => (float[1] y) { y = Neg(a)\n a = Relu(x) }")
    regraft.convert(path, output=tmp_path / "a.fb")
    assert regraft.load(tmp_path / "a.fb").run({"x": np.float32([2])})["y"].tolist() == [-2]


def test_an_onnx_name_that_is_not_text(tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g (float[1] x) => (float[1] y) { QQ = Relu(x)\n y = Neg(QQ) }")
    with pytest.raises(RegraftError, match="is not UTF-8"):
        regraft.convert(written(path, path.read_bytes().replace(b"QQ", b"\xff\xfe")), output=tmp_path / "b.onnx")


@pytest.mark.parametrize(
    ("op", "bounds"),
    [
        ("Range(a, b, c)", {"a": 0, "b": 2 * 10**9, "c": 1}),
        ("GatherElements(x, x)", {}),
        ("Slice(x, a, b, a, c)", {"a": [0], "b": [2 * 10**9], "c": [2]}),
    ],
)
def test_samediff_is_not_given_a_table_of_billions(op, bounds, tmp_path):
    path = save_onnx(tmp_path / "a.onnx", f"g (int64[2000000000] x) => (int64[N] y) {{ y = {op} }}", bounds)
    with pytest.raises(RegraftError, match="an axis longer than"):
        regraft.convert(path, output=tmp_path / "a.fb")


def test_samediff_is_not_given_billions_of_positions(tmp_path):
    text = "g (float[2000000000] x) => (y, places) { y, places = TopK(x, k) }"
    with pytest.raises(RegraftError, match="an axis longer than"):
        regraft.convert(save_onnx(tmp_path / "a.onnx", text, {"k": [2]}), output=tmp_path / "a.fb")


def test_samediff_is_not_given_a_setting_beyond_32_bits(tmp_path):
    path = save_onnx(tmp_path / "a.onnx", f"g (float[1, 1, 3, 5] x) => (y) {{ y = LRN<size = {2**63 - 1}>(x) }}")
    with pytest.raises(RegraftError, match="does not fit ND4J's int32"):
        regraft.convert(path, output=tmp_path / "a.fb")


def test_samediff_is_not_given_the_logarithm_of_integers(tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g (int64[3] x) => (int64[1] y) { y = ReduceLogSumExp(x) }")
    with pytest.raises(RegraftError, match="no exponential of int64"):
        regraft.convert(path, output=tmp_path / "a.fb")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: graph.ClearField("output"), "has no outputs"),
        (lambda graph: graph.node[0].attribute[0].ClearField("type"), "attribute alpha has no type"),
        (lambda graph: setattr(graph.input[0].type.tensor_type, "elem_type", 0), "x is not a tensor of a known type"),
        (lambda graph: graph.input[0].type.opaque_type.SetInParent(), "x is not a tensor of a known type"),
    ],
    ids=["outputs", "attribute-type", "element-type", "opaque-input"],
)
def test_an_onnx_file_that_has_lost_a_field(damage, message, tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g (float[1] x) => (float[1] y) { y = Elu<alpha = 2.0>(x) }")
    damage((model := onnx.load(path)).graph)
    with pytest.raises(RegraftError, match=message):
        regraft.convert(written(path, model.SerializeToString()), output=tmp_path / "a.fb")


@pytest.mark.parametrize("damage", [{"data_type": 1000}, {"dims": [5]}], ids=["type", "size"])
def test_a_damaged_tensor_in_an_onnx_attribute(damage, tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g () => (float[1] y) { y = Constant<value = float[1] {2}>() }")
    (model := onnx.load(path)).graph.node[0].attribute[0].t.MergeFrom(onnx.TensorProto(**damage))
    with pytest.raises(RegraftError, match=r"y: (its element type|it needs 20 bytes)"):
        regraft.convert(written(path, model.SerializeToString()), output=tmp_path / "b.onnx")


def test_an_onnx_initialiser_with_two_names_has_the_last(tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g () => (float[1] y) { y = Neg(b) }", {"aXXb": np.float32([2])})
    written(path, path.read_bytes().replace(b"\x42\x04aXXb", b"\x42\x01a\x42\x01b"))
    assert regraft.load(path).run()["y"].tolist() == [-2]


@pytest.mark.parametrize(
    ("direction", "kernel", "message"),
    [
        ("forward", (1, 1, 3, 1), r"\(1, 1, 3, 1\) is used where"),
        ("f\xf6rward", (1, 3, 1), "attribute of .* is damaged"),
    ],
)
def test_a_recurrent_layer_that_does_not_fit(direction, kernel, message, tmp_path):
    text = f'g (float[1, 1, 1] x) => (y) {{ y = GRU<hidden_size = 1, direction = "{direction}">(x, w, r) }}'
    path = save_onnx(tmp_path / "a.onnx", text, {"w": np.ones(kernel, "f"), "r": np.ones((1, 3, 1), "f")})
    with pytest.raises(RegraftError, match=message):
        regraft.convert(path, output=tmp_path / "a.fb")


def test_an_empty_blob_with_sizes_that_no_array_can_have(tmp_path):
    blob = get_caffe_pb().BlobProto(shape={"dim": [0, *[2**30] * 3]}).SerializeToString() + b"\x2a\x00"
    with pytest.raises(RegraftError, match="too large for any array"):
        regraft.load(written(tmp_path / "a.binaryproto", blob))


def node(name, op, *inputs, more=""):
    return f'{{ name: "{name}" op: "{op}" input: {list(inputs)} {more} }}\n'


def placeholder(size):
    shape = f"attr {{ key: 'shape' value {{ shape {{ dim {{ size: {size} }} }} }} }}"
    return "node " + node("x", "Placeholder", more=f"attr {{ key: 'dtype' value {{ type: DT_INT32 }} }} {shape}")


def test_a_list_of_sizes_that_is_declared_to_be_endless(tmp_path):
    path = written(tmp_path / "a.pbtxt", placeholder(2**40) + "node " + node("y", "BroadcastArgs", "x", "x"))
    with pytest.raises(RegraftError, match="list of sizes"):
        regraft.convert(path, output=tmp_path / "a.onnx")


def test_a_placeholder_whose_shape_is_no_shape(tmp_path):
    dtype = "attr { key: 'dtype' value { type: DT_INT32 } }"
    shapes = {"x": "shape { }", "z": "type: DT_INT32"}
    nodes = [node(n, "Placeholder", more=f"{dtype} attr {{ key: 'shape' value {{ {s} }} }}") for n, s in shapes.items()]
    path = written(tmp_path / "a.pbtxt", "node ".join(["", *nodes, node("y", "Add", "x", "z")]))
    assert regraft.inspect(path).graph.inputs["z"].shape is None


def test_tensorflow_calls_that_double(tmp_path):
    library = "".join(
        f"function {{ signature {{ name: 'f{i}' input_arg {{ name: 'a' }} output_arg {{ name: 'b' }} }}"
        f" node_def {node('m', f'f{i + 1}', 'a')} node_def {node('n', f'f{i + 1}', 'm:b:0')}"
        " ret { key: 'b' value: 'n:b:0' } }"
        for i in range(40)
    )
    path = written(tmp_path / "a.pbtxt", f"{placeholder(1)} node {node('y', 'f0', 'x')} library {{ {library} }}")
    with pytest.raises(RegraftError, match="more than 500,000 nodes"):
        regraft.convert(path, output=tmp_path / "a.onnx")


def ported(folder, rule):
    np.savez(folder / "a.npz", w=np.ones((2, 3)))
    recipe = written(folder / "port.toml", f"[[rule]]\nfrom = 'w'\n{rule}")
    regraft.convert(folder / "a.npz", recipe=recipe, output=folder / "b.npz")
    return list(regraft.load(folder / "b.npz").weights)


def test_half_a_surrogate_pair_in_a_recipe(tmp_path):
    assert ported(tmp_path, r"""to = '{"\ud800"}'""") == ["\\ud800"]


def test_more_steps_than_the_stack_holds(tmp_path):
    with pytest.raises(RegraftError, match="nested too deeply"):
        ported(tmp_path, f"to = 'w'\nsteps = [{'{ transpose = [1, 0] },' * 1100}]")


def test_a_tflite_variable_of_gigabytes(tmp_path):
    tensors = [lite.tensor("state", [1 << 30, 5], fields={5: Number("B", 1)}), lite.tensor("y", [1 << 30, 5])]
    path = lite.write(tmp_path / "a.tflite", (tensors, [], [1], [lite.operator(lite.RELU, [0], [1])]))
    with pytest.raises(RegraftError, match="state of the huge shape"):
        regraft.convert(path, output=tmp_path / "a.onnx")


def test_a_weight_with_no_name(tmp_path):
    values = "value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1 } } float_val: 2 } }"
    weight = f"node {{ name: 'w' op: 'Const' attr {{ key: 'value' {values} }} }}"
    graph = f"node {{ name: 'x' op: 'Placeholder' }} {weight} node {{ name: 'y' op: 'Mul' input: 'x' input: 'w' }}"
    path = written(tmp_path / "a.pbtxt", graph.replace("'w'", "''"))
    assert regraft.load(path).run({"x": np.float32([3])})["y"].tolist() == [6]
