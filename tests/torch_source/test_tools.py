"""With fixed sizes, generated modules pass PyTorch's own tools, and give the same numbers afterwards."""

import json

import pytest

from tests.torch_source import support
from tests.torch_source.graphs import GRAPHS
from tests.torch_source.op_cases import CASES
from tools import oracles

pytestmark = pytest.mark.conformance

NETWORKS = ["residual_network", "spelt_out_transformer", "lstm_in_a_loop", "tied_head", "size_arithmetic"]
# A size depends on the data, or a layer has the name of an attribute that the tools add.
AWKWARD = ["rows_or_a_blank", "rnn_that_stops_after_the_longest_sequence", "layers_named_as_in_fx"]
NETWORKS += AWKWARD
# Between them, these call every helper that does not need the data to tell a size.
OPS = """attention_5 averagepool_25 averagepool_51 batchnormalization_3 conv_14 deformconv_0 depthtospace_0 gathernd_1
cumsum_2 gru_7 lstm_3 maxpool_31 nonmaxsuppression_0 onehot_0 pad_7 resize_6 resize_22 resize_24 resize_66 rnn_8
roialign_2 rotaryembedding_0 scatternd_2 slice_6 spacetodepth_0 topk_0""".split()
# The exporters are slow, so they get fewer.
RUNS = [(tool, name) for tool in ("fx", "script") for name in NETWORKS + OPS]
RUNS += [("traced_onnx", name) for name in ["residual_network", "lstm_in_a_loop", *OPS]]
RUNS += [("export", name) for name in ["tied_head", "gru_7", "nonmaxsuppression_0", "resize_24", "unique_1", *AWKWARD]]
RUNS += [("onnx", name) for name in ["attention_5", "conv_14"]]


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    models = {name: GRAPHS[name] for name in NETWORKS} | {
        name: (CASES[name].model(), CASES[name].feeds) for name in [*OPS, "unique_1"]
    }
    for name, (model, feeds) in models.items():
        support.export(model, folder / f"{name}.py", feeds, inputs={key: x.shape for key, x in feeds.items()})
    oracles.run("torch", support.HERE / "real_tools.py", folder, *map("=".join, RUNS))
    return json.loads((folder / "tools.json").read_text("utf-8"))


@pytest.mark.parametrize(("tool", "name"), RUNS)
def test_tool(errors, tool, name):
    assert errors[f"{tool} {name}"] is None
