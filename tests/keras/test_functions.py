"""Functions and preprocessing layers, against what real versions of Keras computed for each expression."""

import json

import numpy as np
import pytest

import regraft
from tests.keras.fixtures.function_cases import GROUPS
from tests.keras.support import files_of, functional, layer

CASES = {f"functions-{version}/{group}": texts for version, groups in GROUPS.items() for group, texts in groups.items()}


@pytest.mark.parametrize("case", CASES)
def test_each_expression_gives_what_keras_gives(answer, case):
    stored, names = answer(case), json.loads(files_of(case)["names.json"])
    assert set(names) == set(CASES[case]), "run make_functions.py again"
    got = regraft.load(*stored.paths).run(stored.inputs, list(stored.expected))
    for text, results in names.items():
        for name in results:
            want = stored.expected[name]
            np.testing.assert_allclose(got[name], want, rtol=1e-4, atol=2.5e-5, err_msg=text, strict=True)


def function(name, **call):
    return layer("y", "TFOpLambda", function=name) | {"inbound_nodes": [["x", 0, 0, call]]}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (function("linalg.svd"), "this function is not supported"),
        (function("math.reduce_sum", sideways=True), "sideways"),
        (function("math.reduce_sum", axis=2), "has no axis 2"),
        (function("math.add", y="text"), "where numbers are needed"),
        (function("__operators__.eq"), "did not save its second operand"),
        (function("norm", ord=2, axis=[0, 1]), "ord=2 is not supported"),
        (layer("y", "RandomFlip", "x", call={"training": True}), "training=True"),
        (layer("y", "CategoryEncoding", "x", num_tokens=3, sparse=True), "sparse=True"),
    ],
)
def test_what_cannot_be_computed_is_refused(tmp_path, entry, message):
    with pytest.raises(regraft.RegraftError) as refusal:
        regraft.load(functional(tmp_path, entry)).run({"x": np.ones((2, 4), np.float32)})
    assert message in " ".join(refusal.value.args)


def test_random_numbers_have_their_mean_and_spread(tmp_path):
    shape = layer("shape", "TFOpLambda", function="compat.v1.shape") | {"inbound_nodes": [["x", 0, 0, {}]]}
    noise = function("random.normal") | {"inbound_nodes": [["shape", 0, 0, {"mean": 3.0, "stddev": 0.5}]]}
    y = regraft.load(functional(tmp_path, shape, noise)).run({"x": np.ones((5000, 4), np.float32)})["y"]
    assert (y.mean(), y.std()) == pytest.approx((3, 0.5), abs=0.05)
