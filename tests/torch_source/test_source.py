"""What the generated file looks like, and what is refused. None of this needs PyTorch."""

import ast
import re
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st
from safetensors.numpy import load_file

import regraft
from regraft.formats.torch_source import naming, printing
from regraft.graph import known_values
from tests.torch_source.graphs import GRAPHS, HOSTILE
from tests.torch_source.op_cases import real
from tests.torch_source.support import assert_ruff_is_content, export, parsed

DEMO = [resources.files("regraft") / "demo_model" / name for name in ("deploy.prototxt", "digits.caffemodel")]


@pytest.fixture
def source(tmp_path):
    return lambda name, **options: export(GRAPHS[name][0], tmp_path / f"{name}.py", **options)


def constant(text, name):
    statements = (node for node in ast.parse(text).body if isinstance(node, ast.Assign))
    return next(ast.literal_eval(node.value) for node in statements if node.targets[0].id == name)


def checked_shape(text):
    return ast.literal_eval(re.search(r"check_shape\(\w+, (\(.*\))\)", text)[1])


def test_ruff_has_nothing_to_say(source, tmp_path):
    assert not any("fmt: skip" in source(name) for name in GRAPHS if name != "hostile_names")
    source("hostile_names")
    assert_ruff_is_content(tmp_path)


def test_names_stay_text(source):
    text = source("hostile_names")
    assert constant(text, "INPUTS") == HOSTILE
    assert constant(text, "OUTPUTS") == [f"{name}'" for name in HOSTILE]
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", None) or node.names[0].name for node in imports}
    assert modules == {"pathlib", "torch", "safetensors.torch"}


@given(st.text())
def test_any_name_gives_an_identifier_and_a_literal(name):
    assert re.fullmatch(r"[a-z][a-z0-9_]*", naming.identifier(name, "layer"))
    assert ast.literal_eval(printing.quoted(name)) == name


def test_repeated_blocks_are_one_class(source, tmp_path):
    text = source("residual_network")
    assert re.findall(r"^class (\w+)", text, re.M) == ["ResidualBlock", "Net"]
    assert re.findall(r"self\.(\w+) = ResidualBlock\((\d+)\)", text) == [(f"unit{n}", f"{n + 2}") for n in range(6)]
    stored = {tensor.name: tensor for tensor in GRAPHS["residual_network"][0].graph.initializer}
    weights = load_file(tmp_path / "residual_network.safetensors")
    assert weights["unit3.b_bn.running_var"].tobytes() == stored["unit3_b_v"].raw_data


def test_norms_that_are_spelt_out_become_layers(source):
    text = source("unfused_norms")
    assert re.findall(r"= (nn\..*)", text) == ["nn.BatchNorm2d(3, eps=0.01)", "nn.LayerNorm(5, eps=0.01)"]
    assert "F.silu" in text
    assert re.search(r"return F\.silu\(self\.\w+\(x\)\)", source("keras_channels_last"))


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("lstm_in_a_loop", ["LSTM"]),
        ("lstm_with_lengths_in_a_loop", ["LSTM"]),
        ("gru_in_a_loop", ["GRU"]),
        ("rnn_in_a_loop", ["RNN"]),
        ("unrolled_lstm", ["LSTM"]),
        ("lstm_that_lists_its_cells", ["Linear"]),
        ("unrolled_decoder", ["Linear"]),
        ("bias_cut_for_each_step", ["Linear", "Linear"]),
        ("rnn_that_stops_after_the_longest_sequence", ["RNN"]),
        ("spelt_out_transformer", ["GroupNorm", "RMSNorm"]),
    ],
)
def test_arithmetic_becomes_the_layers_that_can_express_it(source, name, layers):
    assert re.findall(r"self\.\w+ = nn\.(\w+)", source(name)) == layers


def test_attention_is_pytorchs_own_call(source):
    assert re.findall(r"F\.(\w+)", source("spelt_out_transformer")) == ["scaled_dot_product_attention"]


def test_an_lstm_whose_large_weights_are_rearranged_is_a_layer(tmp_path, monkeypatch):
    monkeypatch.setattr(known_values, "KNOWN_ELEMENTS", 8)
    text = """net (float[5, 1, 2] x) => (float[] y) {
        w = Gather <axis = 1> (stored, order)  b = Pad(half, pads)  y = LSTM <hidden_size = 2> (x, w, w, b)
    }"""
    model = parsed(text, stored=real(1, 8, 2), order=np.arange(8)[::-1], half=real(1, 8), pads=[0, 0, 0, 8])
    assert "nn.LSTM(2, 2)" in export(model, tmp_path / "net.py")


@pytest.mark.parametrize(
    ("hints", "names"),
    [
        (["loc_branch_concat_1/concat", "cls_branch_concat_1/concat"], ["loc_concat_1_concat", "cls_concat_1_concat"]),
        (["head/short", "head/other"], ["head_short", "head_other"]),
        (
            [
                "net/a/x/the_same_long_last_scope",
                "net/a/y/the_same_long_last_scope",
                "net/b/x/the_same_long_last_scope",
            ],
            ["a_x_same_long_last_scope", "a_y_same_long_last_scope", "b_same_long_last_scope"],
        ),
    ],
)
def test_long_names_keep_what_tells_them_apart(hints, names):
    assert naming.identifiers(hints, ["value"] * len(hints), 24) == names


def test_a_block_is_named_after_its_convolutions_and_not_its_pool(tmp_path):
    lines, kernels = [], {}
    for n, title in enumerate("abcdef"):
        kernels |= {f"{key}{n}": real(2, 2, 1, 1) for key in "uv"}
        lines.append(f"""[maxpool2d_{n}] p{n} = MaxPool <kernel_shape = [1, 1]> (x{n})
            [stage_{title}_conv1] a{n} = Conv(p{n}, u{n})  r{n} = Relu(a{n})
            [stage_{title}_conv2] b{n} = Conv(r{n}, v{n})  x{n + 1} = Relu(b{n})""")
    model = parsed(f"net (float[1, 2, 3, 3] x0) => (float[] x6) {{ {' '.join(lines)} }}", **kernels)
    assert re.findall(r"self\.(\w+) = Block", export(model, tmp_path / "net.py")) == [f"stage_{n}" for n in "abcdef"]


def test_layers_are_named_after_the_modules_that_pytorch_exported(tmp_path):
    model = parsed("net (float[1, 2] x) => (float[] y) { [node_linear_7] y = MatMul(x, w) }", w=real(2, 3))
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'mlp', 'mlp.up', 'linear_7']")
    assert "self.up = nn.Linear" in export(model, tmp_path / "net.py")


def test_a_dense_layer_takes_over_the_order_of_flattening(source):
    assert "permute" not in source("flattened_image")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("preprocess/sub/y", "register_buffer"),
        ("img_mean", "register_buffer"),
        ("head.anchors", "register_buffer"),
        ("position_embedding", "nn.Parameter"),
        ("layer_mean_shift", "nn.Parameter"),
    ],
)
def test_fixed_arrays_of_a_frozen_graph_are_not_trained(tmp_path, name, kind):
    model = parsed(f'net (float[1, 3] x) => (float[] y) {{ y = Sub(x, "{name}") }}', **{name: np.float32([1, 2, 3])})
    assert re.findall(r"register_buffer|nn\.Parameter", export(model, tmp_path / "net.py")) == [kind]


def test_a_block_does_not_end_inside_a_residual_unit(tmp_path):
    lines, kernels = [], {}

    def convolved(x, count):
        for _ in range(count):
            n = len(kernels)
            kernels[f"w{n}"] = np.full((2, 2, 1, 1), n, np.float32)
            lines.append(f"c{n} = Conv({x}, w{n})  r{n} = Relu(c{n})")
            x = f"r{n}"
        return x

    for stage in range(3):
        x = f"x{stage}"
        lines.append(f"s{stage} = Add({convolved(x, 1)}, {convolved(x, 5)})")
        if stage < 2:
            lines.append(f"x{stage + 1} = Add(s{stage}, {convolved(f's{stage}', 5)})")
    model = parsed(f"net (float[1, 2, 3, 3] x0) => (float[] s2) {{ {' '.join(lines)} }}", **kernels)
    assert not re.search(r"return \w+, \w+", export(model, tmp_path / "net.py"))


def test_convert_counts_the_tensors_in_the_weights_file(tmp_path):
    result = regraft.convert(*DEMO, output=tmp_path / "net.py")
    assert result.tensors == len(load_file(tmp_path / "net.safetensors"))


def test_a_table_that_is_expanded_to_a_dynamic_size_must_fit_it(tmp_path):
    """Otherwise a scatter would take its rows alone, and leave out the rest of a larger batch."""
    text = "net (float[N, 2] x) => (int64[] y) { sizes = Shape(x) y = Expand(rows, sizes) }"
    assert "broadcast(" in export(parsed(text, rows=np.int64([[0], [1], [1]])), tmp_path / "net.py")


def test_a_shared_weight_stays_one(source):
    assert "self.second.weight = self.first.weight" in source("shared_weights")


def test_equal_parts_of_a_tensor_stay_two_weights(source):
    assert "copy_shared" not in source("bias_cut_for_each_step")


def test_every_term_of_a_minimum_counts(source):
    assert "torch.minimum" in source("minimum_of_three")


def test_helpers_appear_only_when_used(source):
    assert re.findall(r"^def (\w+)", source("residual_network"), re.M) == ["check_shape", "load"]


def test_sizes_are_as_dynamic_as_the_network_allows(source):
    assert checked_shape(source("residual_network")) == (None, 3, None, None)
    assert checked_shape(source("flattened_image")) == (None, 2, 3, 4)
    assert checked_shape(source("residual_network", inputs={"image": (2, 3, None, 9)})) == (2, 3, None, 9)


@pytest.mark.parametrize("target", [[1, -1], [1, 6], [6]])
def test_a_batch_size_that_is_built_in_stays_fixed(tmp_path, target):
    model = parsed("net (float[1, 2, 3] x) => (float[] y) { y = Reshape(x, target) }", target=target)
    assert checked_shape(export(model, tmp_path / "net.py")) == (1, 2, 3)


def test_ops_with_no_form_are_listed_together_and_nothing_is_written(tmp_path):
    text = """net (float[1, 2, 8, 8] x, uint32[2] n) => (float[] y, uint32[2] m, float[] w) {
        [shrink] y = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (x, roi, scales)
        [count] m = Add(n, n)
        size = Size(x)  low = ReduceMin <keepdims = 0> (x)  [mel] w = MelWeightMatrix(size, size, size, low, low)
    }"""
    model = parsed(text, roi=np.float32([0, 0, 0, 0, 1, 1, 1, 1]), scales=np.float32([1, 1, 0.5, 0.5]))
    with pytest.raises(regraft.RegraftError) as refusal:
        export(model, tmp_path / "net.py")
    assert re.findall(r"^ +(\w+ \(\w+\))", str(refusal.value), re.M) == [
        "Resize (shrink)",
        "Add (count)",
        "MelWeightMatrix (mel)",
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def test_the_weights_do_not_replace_the_source(tmp_path):
    with pytest.raises(regraft.RegraftError, match="needed for the weights"):
        regraft.load(*DEMO).save(tmp_path / "net.safetensors", to="torch-source")


def test_exporting_never_looks_for_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    command = [sys.executable, "-m", "regraft", "convert", *DEMO, "-o", "out/net.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["net.py", "net.safetensors"]


def test_the_docs_show_what_is_written(tmp_path):
    text = export(regraft.load(*DEMO), tmp_path / "digits.py")
    assert f"```python\n{text}```" in (Path(__file__).parents[2] / "docs/formats/pytorch.md").read_text("utf-8")


def test_only_its_own_weights_are_replaced(tmp_path):
    for _ in range(2):
        regraft.convert(*DEMO, output=tmp_path / "net.py")
    regraft.convert(DEMO[1], output=tmp_path / "net.safetensors")
    theirs = (tmp_path / "net.safetensors").read_bytes()
    with pytest.raises(regraft.RegraftError, match="did not write"):
        regraft.convert(*DEMO, output=tmp_path / "net.py")
    assert (tmp_path / "net.safetensors").read_bytes() == theirs


def test_dropout_that_the_source_always_applies_stays_on(tmp_path):
    model = parsed(
        """g (float[2, 3] x) => (float[2, 3] y) <float keep = {0.75}> {
        noise = RandomUniformLike(x) sum = Add(keep, noise) mask = Floor(sum)
        scaled = Div(x, keep) y = Mul(scaled, mask)
        }"""
    )
    assert "F.dropout(x, 0.25)" in export(model, tmp_path / "net.py")
