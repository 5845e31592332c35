"""Faults that only another batch, size, scale or padding shows. Each port is right on one row of normal noise."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import convolution, normal, two_layers


def centred(path, axes, shape="N, 5, 6"):
    text = f"""net (float[{shape}] x) => (float[A, B, 4] y) {{
        h = MatMul(x, w)  m = ReduceMean(h, axes)  c = Sub(h, m)  y = Tanh(c)
    }}"""
    return save_onnx(path, text, {"w": normal(6, 4, scale=0.3), "axes": np.int64(axes)})


@pytest.mark.parametrize("given", [None, normal(1, 5, 6)], ids=["noise", "one-row"])
@pytest.mark.parametrize("batch", ["N", 1], ids=["dynamic-source", "fixed-source"])
def test_a_port_that_mixes_rows_differs(a, b, given, batch):
    centred(a, [1], f"{batch}, 5, 6")
    assert regraft.verify(a, against=centred(b, [1]), input=given)
    verdict = regraft.verify(a, against=centred(b, [0, 1]), input=given)
    assert not verdict and "x (3, 5, 6)" in verdict.input


@pytest.mark.parametrize("rows", [None, 1, 2])
def test_a_port_that_is_right_for_two_rows_and_no_more_differs(a, rows):
    save_onnx(a, "net (float[N, 6] x) => (float[N, 6] y) { y = Tanh(x) }")
    given = None if rows is None else normal(rows, 6)
    assert regraft.verify(a, against=np.tanh, input=given)
    verdict = regraft.verify(a, against=lambda x: np.tanh(x[np.arange(len(x)) % 2]), input=given)
    assert not verdict and "x (3, 6)" in verdict.input


def test_a_port_with_fixed_sizes_is_judged_at_those(a, b):
    assert regraft.verify(centred(a, [1], "N, T, 6"), against=centred(b, [0, 1], "1, 5, 6"))


def test_a_port_with_a_fixed_batch_gets_any_number_of_rows(a, b):
    centred(a, [1]), centred(b, [1], "4, 5, 6")
    assert regraft.verify(a, against=b, input=normal(1, 5, 6))
    assert "rows 4 to 5 of the given input" in regraft.verify(a, against=b, input=normal(6, 5, 6)).tried


def flattened(path, batch, rows, end="y = MatMul(f, w)"):
    text = f"net (float[{batch}, 2, 3] x) => (float[A, B] y) {{ f = Reshape(x, sizes) {end} }}"
    return save_onnx(path, text, {"sizes": np.int64([rows, 6] if rows < 0 else [rows, -1]), "w": normal(6, 4)})


@pytest.mark.parametrize("batch", ["N", 1])
def test_a_port_that_fails_on_a_batch_that_it_declares_does_not_agree(a, b, batch):
    with pytest.raises(regraft.RegraftError, match=r"fails on .* x \(3, 2, 3\)"):
        regraft.verify(flattened(a, batch, -1), against=flattened(b, "N", 1))


def test_a_source_that_is_made_for_one_row_does_not_fail_a_port_that_takes_any(a, b):
    assert regraft.verify(flattened(a, 1, 1), against=flattened(b, "N", -1))
    assert regraft.verify(flattened(a, 4, 4, "y = Softmax(f)"), against=flattened(b, "N", -1, "y = Softmax(f)"))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("end", ["y = Softmax(f)", "y = Tanh(f)", "y = MatMul(f, w)"])
def test_convert_does_not_verify_a_batch_that_the_source_has_built_in(a, b, batch, end):
    with pytest.raises(regraft.RegraftError, match=r"has a batch of . built in"):
        regraft.convert(flattened(a, batch, batch, end), output=b, shape="x=?,2,3", verify=True)
    assert not b.exists()


def test_convert_does_not_verify_a_size_that_the_source_has_built_in(a, b):
    with pytest.raises(regraft.RegraftError, match=r"runs on only x \(1, 2, 3\)"):
        regraft.convert(flattened(a, 1, 1), output=b, shape="x=1,?,3", verify=True)


def strided(path, padding):
    text = f"net (float[1, 3, H, W] x) => (float[1, 4, A, B] y) {{ y = Conv<strides = [2, 2], {padding}>(x, w) }}"
    return save_onnx(path, text, {"w": normal(4, 3, 3, 3)})


@pytest.mark.parametrize("given", [None, normal(1, 3, 10, 10)], ids=["noise", "given"])
def test_padding_that_is_right_only_at_even_sizes(a, b, given):
    strided(a, 'auto_pad = "SAME_UPPER"'), strided(b, "pads = [0, 0, 1, 1]")
    assert regraft.verify(a, against=b, input=given, shape="x=1,3,10,10")
    assert not regraft.verify(a, against=b, input=given)


def tagger(path, pooled="kept = Mul(e, column) y = ReduceSum<keepdims = 0>(kept, one)", mask="int64[N, T] mask", **w):
    """Token and position embeddings, summed over the real positions. There are only 20 positions."""
    text = f"""net (int64[N, T] ids, {mask}) => (float[N, 8] y) {{
        length = Shape<start = 1>(ids)  places = Slice(positions, zero, length)
        words = Gather(table, ids)  sum = Add(words, places)  e = Tanh(sum)
        real = Cast<to = 1>({mask.split()[-1]})  column = Unsqueeze(real, two)
        {pooled}
    }}"""
    axes = {"zero": np.int64([0]), "one": np.int64([1]), "two": np.int64([2])}
    return save_onnx(path, text, {"table": normal(50, 8), "positions": normal(20, 8, seed=1), **axes, **w})


@pytest.mark.parametrize("mask", ["int64[N, T] mask", "float[N, T] mask", "bool[N, T] input_2"])
@pytest.mark.parametrize("given", [False, True], ids=["noise", "given-without-padding"])
def test_a_port_that_ignores_its_mask_differs(a, b, mask, given):
    arrays = {"ids": np.arange(3, 12)[None], mask.split()[-1]: np.ones((1, 9), int)} if given else None
    assert regraft.verify(tagger(a, mask=mask), against=a, input=arrays)
    verdict = regraft.verify(a, against=tagger(b, "y = ReduceSum<keepdims = 0>(e, one)", mask), input=arrays)
    assert not verdict and "with padding" in verdict.input


def test_tokens_cover_their_table(a, b):
    table = normal(50, 8)
    table[25:] = 0
    assert not regraft.verify(tagger(a), against=tagger(b, table=table))
    assert not regraft.verify(a, against=b, input={"ids": np.arange(3, 12)[None], "mask": np.ones((1, 9), int)})


def test_a_port_that_ignores_the_lengths_differs(a, b):
    for path, lengths in (a, "n"), (b, '""'):
        text = f"""net (float[N, 7, 3] x, int32[N] n) => (float[1, N, 4] y) {{
            t = Transpose<perm = [1, 0, 2]>(x)  all, y = RNN<hidden_size = 4>(t, w, r, bias, {lengths})
        }}"""
        save_onnx(path, text, {"w": normal(1, 4, 3), "r": normal(1, 4, 4, scale=0.4), "bias": normal(1, 8)})
    assert regraft.verify(a, against=a)
    assert not regraft.verify(a, against=b)


@pytest.mark.parametrize("given", [None, normal(1, 12, seed=3)], ids=["noise", "given"])
@pytest.mark.parametrize(
    ("middle", "word"),
    [("a = Clip(h, low, high)", "loud"), ("s = Abs(h) k = Greater(s, tiny) t = Where(k, h, low) a = Relu(t)", "quiet")],
)
def test_a_difference_at_any_scale_counts(a, b, given, middle, word):
    numbers = {"low": np.float32(0), "high": np.float32(9), "tiny": np.float32(0.015), "b": np.zeros(32, np.float32)}
    verdict = regraft.verify(two_layers(a, **numbers), against=two_layers(b, middle, **numbers), input=given)
    assert not verdict and word in verdict.input


def test_float16_that_overflows_on_loud_noise_is_no_fault(a, b):
    big = {"w": normal(12, 32, scale=3000)}
    two_layers(b, "s = Cast<to = 10>(h) t = Cast<to = 1>(s) a = Relu(t)", **big)
    assert regraft.verify(two_layers(a, **big), against=b)


def test_a_source_that_stops_on_normal_noise_gets_other_noise(a):
    guard = "low = ReduceMin<keepdims = 0>(x) bad = Less(low, zero) at = Cast<to = 7>(bad) ok = Gather(only, at)"
    two_layers(a, f"{guard} a = Mul(h, ok)", zero=np.float32(0), only=np.ones(1, np.float32))
    verdict = regraft.verify(a, against=a)
    assert verdict and "from 0 to 1" in verdict.input


def test_a_fault_in_one_row_of_a_large_batch_is_traced_in_that_row(a, b):
    batch = normal(16, 3, 96, 96) / 100
    batch[11] *= 100
    convolution(a, shape="N, 3, 96, 96"), convolution(b, "y = Min(h, cap)", "N, 3, 96, 96", cap=np.float32(6))
    verdict = regraft.verify(a, against=b, input=batch)
    assert (verdict.agrees, verdict.input, verdict.layers[0].shape[0]) == (False, "row 11 of the given input", 1)


def test_inputs_exchanged_under_their_names_differ(a, b):
    save_onnx(a, "net (float[2, 9] p, float[2, 9] q) => (float[2, 9] y) { t = Tanh(p) y = Sub(t, q) }")
    save_onnx(b, "net (float[2, 9] p, float[2, 9] q) => (float[2, 9] y) { t = Tanh(q) y = Sub(t, p) }")
    assert not regraft.verify(a, against=b)


@pytest.mark.parametrize("shape", [(2, 3, 4, 4), (1, 3, 6, 5)], ids=str)
def test_a_port_whose_sizes_are_defaults_takes_the_size_of_the_input(tmp_path, shape):
    paths = {kind: tmp_path / f"{kind}.prototxt" for kind in ("TanH", "Sigmoid")}
    for kind, path in paths.items():
        inputs = 'input: "x" input_shape { dim: 1 dim: 3 dim: 4 dim: 4 }'
        path.write_text(f'{inputs} layer {{ name: "y" type: "{kind}" bottom: "x" top: "y" }}')
    assert regraft.verify(paths["TanH"], against=paths["TanH"], input=normal(*shape))
    assert regraft.verify(paths["TanH"], against=paths["Sigmoid"], input=normal(*shape)).cause.kind == "activation"
