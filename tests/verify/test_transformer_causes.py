"""One row for each mistake that is known in a transformer. The port has it in one block, and is otherwise right."""

import pytest

import regraft
from tests.verify.decoders import LENGTH, decoder

HALVES, PAIRS, RMS, POST = {"rotary": "halves"}, {"rotary": "pairs"}, {"centred": False}, {"norm": "post"}
# The settings of the source, those that the port changes, the kind of cause, and words of its finding.
MISTAKES = {
    "fewer-heads": ({}, {"heads": 2}, "attention", "heads is 2 in the port and 3 in the source"),
    "more-heads": ({}, {"heads": 6}, "attention", "heads is 6 in the port and 3 in the source"),
    "no-scale": ({}, {"scale": 1}, "attention", "scores is 1 (none) in the port"),
    "scale-by-width": ({}, {"scale": 24**-0.5}, "attention", "(1/sqrt(width)) in the port"),
    "no-causal-mask": ({}, {"causal": LENGTH}, "attention", "causal mask is absent in the port"),
    "extra-causal-mask": (
        {"causal": LENGTH},
        {"causal": 1},
        "attention",
        "causal mask is on the later keys in the port",
    ),
    "causal-mask-off-by-one": ({}, {"causal": 2}, "attention", "shows the next key"),
    "no-padding-mask": ({}, {"padding": "Less(mask, zero)"}, "attention", "padding mask is absent in the port"),
    "inverted-padding-mask": ({}, {"padding": "Greater(mask, zero)"}, "attention", "padding mask is inverted"),
    "merged-by-reshape": ({}, {"merge": "reshaped"}, "attention", "port merges the attention heads by a reshape"),
    "merged-features-first": ({}, {"merge": "features-first"}, "attention", "in the order (features, heads)"),
    "split-by-reshape": ({}, {"split": "reshaped"}, "attention", "port splits the attention heads by a reshape"),
    "softmax-over-queries": ({"causal": LENGTH}, {"softmax": 2}, "attention", "softmax"),
    "keys-for-values": ({}, {"roles": "qvk"}, "swapped-weights", "values"),
    "rotary-pairs": (HALVES, PAIRS, "attention", "what the rotary embedding pairs"),
    "rotary-halves": (PAIRS, HALVES, "attention", "what the rotary embedding pairs"),
    "no-rotary": (HALVES, {"rotary": None}, "attention", "rotary embedding is absent in the port"),
    "rotary-base": (HALVES, {"base": 5e5}, "attention", "is 500000 in the port and 10000 in the source"),
    "heads-and-mask": ({}, {"heads": 2, "causal": LENGTH}, "attention", "; besides, the causal mask is absent"),
    "post-norm": ({}, POST, "residual", "(post-norm) in the port"),
    "pre-norm": (POST, {"norm": "pre"}, "residual", "(pre-norm) in the port"),
    "no-norm": ({}, {"norm": None}, "missing-layer", "leaves out this normalisation"),
    "shortcut-after-norm": ({}, {"shortcut": "@norm"}, "residual", "carries is the result of b0_norm_node in the port"),
    "one-too-many": (RMS, {"offset": 1}, "normalisation", "larger by one in the port"),
    "one-too-few": ({}, {"offset": -1}, "normalisation", "smaller by one in the port"),
    "layer-norm-for-rms": (RMS, {"centred": True}, "normalisation", "(it subtracts the mean) in the port"),
    "rms-for-layer-norm": ({}, RMS, "normalisation", "(it does not subtract the mean) in the port"),
    "gated-halves": ({}, {"halves": "@value, @gate"}, "swapped-weights", "the gate and the value are exchanged"),
}


def verdict_on(folder, both=None, **changed):
    return regraft.verify(decoder(folder / "a.onnx", both), against=decoder(folder / "b.onnx", both, **changed))


@pytest.mark.parametrize(("both", "changed", "kind", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_and_proved(tmp_path, both, changed, kind, words):
    verdict = verdict_on(tmp_path, both, first=changed)
    assert [fault.cause.kind for fault in verdict.faults] == [kind]
    assert words in verdict.cause.finding
    assert verdict.first.source.startswith("b0_") and verdict.first.port.startswith("b0_")
    assert verdict.cause.only and verdict.cause.error < 1e-5


def test_positions_that_count_from_two(tmp_path):
    verdict = verdict_on(tmp_path, start=2)
    assert verdict.cause.finding == "the number of the first position is 2 in the port and 0 in the source"
    assert verdict.cause.only


def test_each_block_gets_its_own_cause(tmp_path):
    verdict = verdict_on(tmp_path, first={"offset": 1}, second={"heads": 2})
    found = [(fault.first.source[:2], fault.cause.kind) for fault in verdict.faults]
    assert found == [("b0", "normalisation"), ("b1", "attention")]


def test_what_only_resembles_a_known_mistake_is_unknown(tmp_path):
    verdict = verdict_on(tmp_path, second={"offset": 0.37})
    assert [(fault.first.source[:2], fault.cause.kind) for fault in verdict.faults] == [("b1", "unknown")]
