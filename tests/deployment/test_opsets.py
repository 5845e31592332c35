import numpy as np
import onnx
import pytest

import regraft
from tests.deployment.support import IMAGE, assert_same, converted, noise, ops, source

F, I64 = np.float32, np.int64
WEIGHTS = {
    **{"k": (3, 4, 3, 3), "m": (6, 3), "gain": (5, 6), "grid": (2, 3, 3, 2), "w": (1, 12, 6), "r": (1, 12, 3)},
    **{"axes": I64([1, -1]), "axis": I64([1]), "first": I64([0]), "parts": I64([1, 3]), "sizes": I64([7, 9])},
    **{"scales": F([2, 1.5]), "pads": I64([1, 2]), "one": I64(1), "low": np.int32(-1), "three": I64(3)},
    **{"steps": F([0.1, 0.02, 0.3, 0.04]), "zeros": np.int8([0, 5, -5, 1]), "step": F(0.05), "half": F(0.5)},
    **{"places": I64([[[0], [3]], [[2], [-1]]]), "rows": I64([8, 5, 6]), "at": I64(np.zeros((1, 4, 5, 6)))},
    **{"update": (1, 4, 5, 6), "pairs": I64([2, 4, 15, 2])},
}
WHOLE = "i = Cast<to = 6>(x)"
CASES = [
    "a = Conv(x, k) b = Mish(a) e = HardSwish(b) f = Celu<alpha = 2.0>(e) y = Dropout(f, half)",
    "a = Softmax<axis = 1>(x) b = LogSoftmax(a) y = Hardmax<axis = -2>(b)",
    "y = LayerNormalization<axis = 2, epsilon = 0.1>(x, gain, gain)",
    "a = ReduceSum<keepdims = 0>(x, axes) b = Unsqueeze(a, axis) e = Squeeze(b, axis) y = ReduceL2(e, first)",
    "a = ReduceL1<noop_with_empty_axes = 1>(x) y = ReduceMax<noop_with_empty_axes = 1>(a, axes)",
    "a, b = Split<axis = 1>(x, parts) y = Add(a, b)",
    "a, b = Split<axis = 2, num_outputs = 2>(x) y = Concat<axis = 2>(b, a)",
    "a, b = Split<axis = 1, num_outputs = 2>(x) y = Sub(a, b)",
    'a = Resize<axes = [2, 3], mode = "linear">(x, , , sizes) y = Resize<axes = [3, 2]>(a, , scales)',
    "b = Greater(x, half) p = Pad(b, pads, , axis) y = Cast<to = 1>(p)",
    "a = Round(x) b = GreaterOrEqual(a, x) e = LessOrEqual(a, a) y = And(b, e)",
    f"{WHOLE} a = Relu(i) b = Min(a, i) e = Clip(b, low) y = GreaterOrEqual(e, i)",
    "i = Cast<to = 3>(x) y = Mul(i, i)",
    "y = Pow(x, three)",
    "a = Round(x) y = ArgMax<axis = 2, select_last_index = 1, keepdims = 0>(a)",
    "a = Trilu(x, one) y = Trilu<upper = 0>(a, three)",
    "y = GatherND<batch_dims = 1>(x, places)",
    'y = Einsum<equation = "...ij,jk->...ki">(x, m)',
    'y = Einsum<equation = "bchw,bdhw,wk->kdc">(x, x, m)',
    'y = Einsum<equation = "bchw,wk">(x, m)',
    "q = QuantizeLinear(x, steps, zeros) y = DequantizeLinear(q, steps, zeros)",
    "q = QuantizeLinear<axis = 0>(x, step) y = DequantizeLinear<axis = 0>(q, step)",
]


@pytest.mark.parametrize("body", CASES)
@pytest.mark.parametrize(("opset", "ir_version"), [(11, 6), (13, 7)])
def test_an_older_opset_computes_the_same(tmp_path, body, opset, ir_version):
    path = source(tmp_path, body, **WEIGHTS)
    model = onnx.load(old := converted(path, opset=opset))
    assert ([entry.version for entry in model.opset_import], model.ir_version) == ([opset], ir_version)
    assert_same(old, path, noise(*IMAGE) * 3)


@pytest.mark.parametrize(
    "body",
    [
        'y = Einsum<equation = "bchw,bdhw->bcd">(x, x)',
        "a, b = Split<axis = 2, num_outputs = 2>(x) y = Concat<axis = 2>(b, a)",
        "s = Shape<start = 1, end = -1>(x) y = ConstantOfShape(s)",
        "y = Trilu(x)",
    ],
)
def test_opset_11_takes_dynamic_sizes(tmp_path, body):
    path = source(tmp_path, body, ["n", 4, "h", "w"])
    assert_same(converted(path, opset=11), path, noise(*IMAGE))


@pytest.mark.parametrize("body", ['y = GridSample<mode = "bicubic">(x, grid)', "a = Reshape(x, pairs) y = DFT(a)"])
def test_a_newer_opset_respells_what_has_changed(tmp_path, body):
    path = source(tmp_path, body, **WEIGHTS)
    new = converted(path, opset=21)
    assert onnx.load(new).ir_version == 10
    assert_same(new, path, noise(*IMAGE))


def test_an_onnx_file_keeps_its_nodes_where_they_mean_the_same(tmp_path):
    assert ops(converted(source(tmp_path, "y = Gelu(x)", opset=20), opset=23)) == "Gelu"


def test_an_onnx_file_keeps_its_opset_when_it_is_folded(tmp_path):
    folded = converted(source(tmp_path, "y = Softmax(x)", opset=12), fold=True)
    assert onnx.load(folded).opset_import[0].version == 12
    assert_same(folded, tmp_path / "source.onnx", noise(*IMAGE))


@pytest.mark.parametrize(
    ("body", "what", "lowest"),
    [
        ("y = GridSample(x, grid)", "GridSample, at y_node", 16),
        ('y = ScatterElements<reduction = "add">(x, at, update)', "ScatterElements with reduction = add", 16),
        ('y = ScatterElements<reduction = "max">(x, at, update)', "ScatterElements with reduction = max", 18),
        ('y = Resize<antialias = 1, axes = [2, 3], mode = "linear">(x, , , sizes)', "Resize with antialias", 18),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_an_op_with_no_form_is_refused_with_the_lowest_opset_that_would_do(tmp_path, body, what, lowest, dry_run):
    path = source(tmp_path, body, **WEIGHTS)
    with pytest.raises(regraft.RegraftError, match=f"(?s){what}.* would do is --opset {lowest}"):
        regraft.convert(path, output=tmp_path / "out.onnx", opset=lowest - 1, dry_run=dry_run)
    assert not (tmp_path / "out.onnx").exists()
    assert_same(converted(path, opset=lowest), path, noise(*IMAGE))


@pytest.mark.parametrize("opset", [0, 10, 99, "13", 13.5])
def test_an_opset_out_of_range_is_refused(tmp_path, opset):
    with pytest.raises(regraft.RegraftError, match=r"give a number from 11 to|takes a whole number"):
        converted(source(tmp_path, "y = Relu(x)"), opset=opset)
