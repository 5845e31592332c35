"""One row for each mistake that is known in a recurrent layer, as one ONNX op and as an unrolled cell."""

import numpy as np
import onnx
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import normal

STEPS, FEATURES, SIZE = 5, 4, 6
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
IDS = np.array([[3, 9, 4, 0, 0], [7, 0, 0, 0, 0], [2, 5, 8, 1, 6]])


def on_tokens(path, layer, weights):
    """The token 0 is padding. `layer` takes `words`, time first, to `state`."""
    text = f"""net (int64[N, {STEPS}] ids) => (float[N, 7] y) {{
        times = Transpose(ids)
        words = Gather(table, times)
        real = Greater(times, zero)
        {layer}
        y = MatMul(state, head)
    }}"""
    shared = {"table": normal(10, FEATURES), "head": normal(SIZE, 7, seed=1), "zero": np.array(0), "first": [0]}
    return save_onnx(path, text, shared | weights)


def whole(path, op, masked=True, order=None, setting=""):
    layer = f"""counts = Cast<to = 6>(real)
        lengths = ReduceSum<keepdims = 0>(counts, first)
        every, last = {op}<hidden_size = {SIZE}{setting}>(words, w, r, b{", lengths" if masked else ""})
        state = Squeeze(last, first)"""
    blocks = order or list(range(GATES[op]))
    w, r = (normal(GATES[op], SIZE, n, seed=n, scale=0.5)[blocks].reshape(1, -1, n) for n in (FEATURES, SIZE))
    b = normal(2, GATES[op], SIZE, seed=2, scale=0.3)[:, blocks].reshape(1, -1)
    return on_tokens(path, layer, {"w": w, "r": r, "b": b})


def unrolled(path, masked=True):
    lines = ["flags = Unsqueeze(real, last)"]
    for at in range(STEPS):
        lines += [f"x{at} = Gather(words, at{at}) flag{at} = Gather(flags, at{at}) a{at} = MatMul(x{at}, w)"]
        lines += [f"b{at} = MatMul(h{at}, r) sum{at} = Add(a{at}, b{at}) new{at} = Tanh(sum{at})"]
        lines += [f"h{at + 1} = " + (f"Where(flag{at}, new{at}, h{at})" if masked else f"Identity(new{at})")]
    weights = {"w": normal(FEATURES, SIZE, seed=2), "r": normal(SIZE, SIZE, seed=3, scale=0.4), "last": [-1]}
    weights |= {"h0": np.zeros((1, SIZE), np.float32)} | {f"at{at}": at for at in range(STEPS)}
    return on_tokens(path, f"{' '.join(lines)} state = Identity(h{STEPS})", weights)


SKIPS = "skips the padded steps"
# The network, the settings of the source and of the port, the kind of cause, and words of its finding or fix.
MISTAKES = {
    "lstm-unmasked": (whole, {"op": "LSTM"}, {"masked": False}, "masking", f"source {SKIPS}"),
    "gru-unmasked": (whole, {"op": "GRU"}, {"masked": False}, "masking", f"source {SKIPS}"),
    "rnn-masked": (whole, {"op": "RNN", "masked": False}, {"masked": True}, "masking", f"port {SKIPS}"),
    "cell-unmasked": (unrolled, {}, {"masked": False}, "masking", f"source {SKIPS}"),
    "cell-masked": (unrolled, {"masked": False}, {"masked": True}, "masking", f"port {SKIPS}"),
    "gates": (whole, {"op": "GRU"}, {"order": [1, 0, 2]}, "swapped-weights", "the update gate's to the reset"),
    "reset": (whole, {"op": "GRU"}, {"setting": ", linear_before_reset = 1"}, "recurrence", "after the product in"),
    "direction": (whole, {"op": "LSTM"}, {"setting": ', direction = "reverse"'}, "recurrence", "reverse in the port"),
}


@pytest.mark.parametrize(("network", "settings", "changed", "kind", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_and_proved(tmp_path, network, settings, changed, kind, words):
    source, port = network(tmp_path / "a.onnx", **settings), network(tmp_path / "b.onnx", **settings | changed)
    verdict = regraft.verify(source, against=port, input=IDS)
    assert [fault.cause.kind for fault in verdict.faults] == [kind]
    assert words in f"{verdict.cause.finding} {verdict.cause.fix}"
    assert verdict.cause.only and verdict.cause.error < 1e-5


@pytest.mark.parametrize("ids", [[3, 9, 4, 0, 0], [7, 0, 0, 0, 0], [3, 9, 4, 2, 0], [0, 0, 4, 2, 1]], ids=str)
@pytest.mark.parametrize("source_masks", [True, False])
def test_a_step_that_the_only_row_skips_is_blamed(a, b, ids, source_masks):
    verdict = regraft.verify(unrolled(a, source_masks), against=unrolled(b, not source_masks), input=np.array([ids]))
    assert [fault.cause.kind for fault in verdict.faults] == ["masking"] and verdict.cause.only
    step = ids.index(0)
    assert {verdict.first.source, verdict.first.port} <= {f"new{step}", f"h{step + 1}"}


def test_a_step_that_both_sides_skip_is_not_blamed(a, b):
    port = onnx.load(unrolled(b))
    (head,) = (weight for weight in port.graph.initializer if weight.name == "head")
    head.CopyFrom(onnx.numpy_helper.from_array(normal(SIZE, 7, seed=9), "head"))
    onnx.save(port, b)
    verdict = regraft.verify(unrolled(a), against=b, input=IDS[:1])
    assert [(fault.first.source, fault.first.port) for fault in verdict.faults] == [("y", "y")]
