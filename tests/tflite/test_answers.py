"""Every tensor of every case, in two calls, against the interpreter."""

import numpy as np
import pytest

import regraft
from regraft import formats
from regraft.core.source import Selection
from regraft.formats.tflite.lowering import TfliteFrontEnd
from tests.tflite.answers import NAMES, case

# The interpreter rescales in fixed point, so a level that is near a half may go the other way, and later ones with it.
STEPS = {"int8": 5, "int16": 12, "integer_lstm": 2, "integer_svdf": 1, "old_uint8": 1}
# With int8 weights and float activations, the interpreter also rounds the activations.
TOLERANCES = {"dynamic_range": 0.02, "int16": 1e-3}


def assert_close(got, want, name, tensor):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), tensor
    allowed = TOLERANCES.get(name, 2e-5) * np.abs(want).max(initial=0) if want.dtype.kind == "f" else STEPS.get(name, 0)
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=allowed, err_msg=tensor)


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_the_interpreter(name, tmp_path):
    found = case(name)
    model = regraft.load(found.saved(tmp_path))
    for inputs, results in found.calls:
        got = model.run(inputs, outputs=list(results))
        assert results
        for tensor, want in results.items():
            assert_close(got[tensor], want, name, tensor)


@pytest.mark.parametrize("name", ["int8", "int16"])
def test_each_quantised_op_alone_is_within_one_step(name, tmp_path):
    found = case(name)
    path, (inputs, results) = found.saved(tmp_path), found.calls[0]
    model, known = regraft.load(path), inputs | results
    for op in formats.open_model([path], Selection()).network.subgraphs[0].operators:
        if op.outputs[0].grid:
            tensor = op.outputs[0].name
            got = model.run({x.name: known[x.name] for x in op.inputs if x and x.name in known}, outputs=[tensor])
            assert np.abs(got[tensor].astype(int) - results[tensor]).max() <= 1, tensor


def test_every_op_has_a_case(tmp_path):
    networks = (formats.open_model([case(name).saved(tmp_path)], Selection()).network for name in NAMES)
    tested = {op.type for network in networks for subgraph in network.subgraphs for op in subgraph.operators}
    assert set(TfliteFrontEnd.op_names()) - tested == {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
