"""Each step, against the NumPy that a person would write for it."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from regraft.core.tensor import Tensor
from regraft.core.transforms import Rearrange

X = np.random.default_rng(0).standard_normal((2, 3, 4, 6), np.float32)
ZERO = np.zeros_like(X)


def rule(steps, source='"x"', target='"y"'):
    return f"[[rule]]\nfrom = {source}\nto = {target}\n{steps}"


@pytest.mark.parametrize(
    ("steps", "want"),
    [
        ("transpose = [3, 2, 0, 1]", X.transpose(3, 2, 0, 1)),
        ('rearrange = "h w i o -> o i h w"', X.transpose(3, 2, 0, 1)),
        ('rearrange = "h w c m -> (c m) 1 h w"', X.reshape(2, 3, 24, 1).transpose(2, 3, 0, 1)),
        ('rearrange = "... o -> o (...)"', X.reshape(24, 6).T),
        ('rearrange = { pattern = "... (a b) -> ... (b a)", a = "source[0]" }', X[..., [0, 3, 1, 4, 2, 5]]),
        ('reshape = [-1, "source[3]"]', X.reshape(24, 6)),
        ("flip = [0, -1]", X[::-1, :, :, ::-1]),
        ("slice = { axis = 2, start = 1, stop = -1 }", X[:, :, 1:3]),
        ("pad = { axis = 1, before = 1, after = 2 }", np.pad(X, [(0, 0), (1, 2), (0, 0), (0, 0)])),
        ("reorder = { blocks = [1, 2, 0], axis = 3 }", X[..., [2, 3, 4, 5, 0, 1]]),
        ("scale = 0.1", X * np.float32(0.1)),
        ("divide = 7", X / np.float32(7)),
        ("add = 1", X + np.float32(1)),
        ("add = { value = 1, start = 1 }", np.stack([X[0], X[1] + np.float32(1)])),
        ('cast = "float16"', X.astype(np.float16)),
        ("inflate = { depth = 3, axis = 2 }", np.stack([X / np.float32(3)] * 3, 2)),
        ('inflate = { depth = 3, axis = 0, mode = "center" }', np.stack([ZERO, X, ZERO])),
        pytest.param("add = 1\nscale = 2", (X + 1) * 2, id="in-written-order"),
        pytest.param("scale = 2\nadd = 1", X * 2 + 1, id="in-the-other-order"),
        ("steps = [{ reshape = [6, 24] }, { transpose = [1, 0] }, { reshape = -1 }]", X.reshape(6, 24).T.ravel()),
    ],
)
def test_a_step(port, steps, want):
    np.testing.assert_array_equal(port({"x": X}, rule(steps))["y"], want, strict=True)


A, B = X[0, 0], X[1, 1]


@pytest.mark.parametrize(
    ("steps", "want"),
    [
        ("concat = 0", np.concatenate([B, A])),
        ("concat = -1", np.concatenate([B, A], 1)),
        ("transpose = [1, 0]\nconcat = 0", np.concatenate([B.T, A.T])),
        ("concat = 0\ntranspose = [1, 0]", np.concatenate([B, A]).T),
        ("stack = 1", np.stack([B, A], 1)),
        ("sum = true", B + A),
        ("only = { tensors = [1], steps = [{ flip = [0] }] }\nconcat = 0", np.concatenate([B, A[::-1]])),
        (
            "only = { tensors = [0, 1], steps = [{ only = { tensors = 0, steps = { add = 1 } } }, { sum = true }] }",
            B + 1 + A,
        ),
    ],
)
def test_a_join_follows_the_order_of_its_list(port, steps, want):
    got = port({"0/a": A, "1/a": B, "0/b": B, "1/b": A}, rule(steps, '["{n}/b", "{n}/a"]', '"y{n}"'))
    np.testing.assert_array_equal(got["y0"], want, strict=True)
    assert port.result.account.moves[1].sources == ("1/b", "1/a")


@pytest.mark.parametrize(("count", "want"), [(4, A / 4), (0, 0 * A)])
def test_a_ratio(port, count, want):
    got = port({"sum": A, "n": np.float32([count])}, rule("ratio = true", '["sum", "n"]'))
    np.testing.assert_array_equal(got["y"], want)


@pytest.mark.parametrize(("split", "cuts"), [("1", [2, 4]), ("{ axis = 1, sizes = [4, 1, 1] }", [4, 5])])
def test_a_split(port, split, cuts):
    got = port({"x": A}, rule(f"split = {split}\ntranspose = [1, 0]", target='["q", "k", "v"]'))
    for name, want in zip("qkv", np.split(A, cuts, 1), strict=True):
        np.testing.assert_array_equal(got[name], want.T)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("reshape = [5, -1]", "(2, 3, 4, 6) has 144 values"),
        ("transpose = [1, 0]", "no order of the 4 axes"),
        ("transpose = [0, 0, 1, 2]", "no order of the 4 axes"),
        ("flip = 4", "no axis 4"),
        ('rearrange = "i o -> o i"', "the left side has 2 axes"),
        ('rearrange = "... (a b) -> ... b a"', "sizes of a and b are not known"),
        ('rearrange = { pattern = "... (a b) -> ... b a", a = 4 }', "size 6 cannot be (a b) with a = 4"),
        ("reorder = [0, 1, 2]", "3 equal parts"),
        ("slice = { axis = 0, stop = 3 }", "outside axis 0"),
        ("inflate = { depth = 1000000, axis = 0 }", "from 1 to 1024"),
        ("divide = 0", "division by zero"),
        ('reshape = "target"', "--like"),
        ('cast = "float17"', "unknown dtype"),
        ("split = { axis = 0, sizes = [1, 1] }", "2 tensors for 1 name"),
    ],
)
def test_an_impossible_step_names_its_rule_and_tensor(refusal, steps, words):
    message = refusal({"x": X}, rule(steps))
    assert "port.toml: rule 1" in message and "  x: " in message and words in message


@pytest.mark.parametrize(
    ("values", "steps", "words"),
    [
        (np.float32([1, 7e4]), 'cast = "float16"', "y: the value 70000 overflows float16"),
        (np.float16([6e4]), "scale = 2", "overflows float16"),
        (np.float32([1.5]), 'cast = "int32"', "int32 cannot hold the value 1.5"),
        (np.int64([300]), 'cast = "uint8"', "uint8 cannot hold the value 300"),
        (np.int64([-1]), 'cast = "uint64"', "uint64 cannot hold the value -1"),
        (np.int64([3]), "divide = 2", "not floats"),
    ],
)
def test_a_value_is_never_lost_in_silence(refusal, values, steps, words):
    assert words in refusal({"x": values}, rule(steps))


def test_what_was_not_finite_is_no_overflow(port):
    values = np.float32([np.inf, -np.inf, np.nan, 1e-9])
    np.testing.assert_array_equal(port({"x": values}, rule('cast = "float16"'))["y"], [np.inf, -np.inf, np.nan, 0])


@given(st.lists(st.integers(1, 3), min_size=1, max_size=5), st.data())
def test_rearranging_is_einsum_and_a_reshape(shape, data):
    values = np.arange(np.prod(shape)).reshape(shape)
    before = "abcde"[: len(shape)]
    after = data.draw(st.permutations(before))
    merged = data.draw(st.integers(0, len(shape)))
    want = np.einsum(f"{before}->{''.join(after)}", values)
    step = Rearrange(f"{' '.join(before)} -> ({' '.join(after[:merged])}) {' '.join(after[merged:])}")
    got = step.apply(Tensor.of(values))
    np.testing.assert_array_equal(got.numpy(), want.reshape(-1, *want.shape[merged:]), strict=True)
    np.testing.assert_array_equal(step.inverse(values.shape).apply(got).numpy(), values, strict=True)
