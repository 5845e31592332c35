"""Files as users have them, and the names that their tensors answer to."""

import json
import shutil

import numpy as np
import pytest

import regraft
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.reading.output_names import OUTPUTS
from regraft.wire.proto_scanner import fields
from tests.tensorflow.graphs import assert_same, constant, node, open_case, placeholder, write
from tools import oracles

GRAPH = "# doubles x\n" + placeholder("x", -1, 2) + constant("two", 2, 2) + node("y", "Mul", "x", "two")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        pytest.param("graph.pbtxt", b"\xef\xbb\xbf" + GRAPH.encode(), id="byte-order-mark"),
        pytest.param("graph.pbtxt", GRAPH.replace("\n", "\r\n").encode(), id="crlf"),
        pytest.param("graph.pbtxt", b"# caf\xe9\n" + GRAPH.encode(), id="latin-1-comment"),
        pytest.param("my graph.PB", GRAPH.encode(), id="text-under-a-binary-name"),
        pytest.param(
            "graph.txt", f"versions {{ producer: 27 min_consumer: 12 }}\n{GRAPH}".encode(), id="versions-first"
        ),
    ],
)
def test_text_as_people_save_it(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert regraft.load(tmp_path / name).run({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('node { name: "a" inptu: "x" }', "line 2: NodeDef has no field inptu"),
        ('nod { name: "a" }', "line 2: GraphDef has no field nod"),
        ('node { name: "a" name: "b" }', "line 2: name is given twice"),
        ("node { attr { value { i: 1.5 } } }", "line 2: i cannot be 1.5"),
        ("node { attr { value { i: 9223372036854775808 } } }", "line 2: i cannot be"),
        ("node { name: a }", "line 2: name cannot be a"),
        ("node: 3", "line 2: node cannot be 3"),
        ("node { name {} }", "line 2: name cannot be a block"),
    ],
)
def test_a_slip_in_a_text_graph_is_refused(text, words, tmp_path):
    (tmp_path / "graph.pbtxt").write_text(f'node {{ name: "x" op: "Placeholder" }}\n{text}')
    with pytest.raises(regraft.RegraftError, match=words):
        regraft.load(tmp_path / "graph.pbtxt")


def test_fields_that_change_no_number_are_skipped(tmp_path):
    other = 'debug_info { files: ["a", "b"] 7: 0x1 [type.googleapis.com/tensorflow.Other] { x: -inf } }'
    (tmp_path / "graph.pbtxt").write_text(GRAPH + other)
    assert regraft.load(tmp_path / "graph.pbtxt").run({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]


def test_diff_sees_a_byte_of_an_attribute_that_is_not_text(tmp_path):
    for name, byte in [("a.pbtxt", "376"), ("b.pbtxt", "377")]:
        (tmp_path / name).write_text(GRAPH + node("z", "Custom", "y", table=f's: "\\{byte}"'))
    assert not regraft.diff(tmp_path / "a.pbtxt", tmp_path / "b.pbtxt").same


def test_a_binary_graph_is_told_by_content(cases, tmp_path):
    _, inputs, expected = open_case(cases / "library_function")
    assert_same(regraft.load(shutil.copy(cases / "library_function/model.pb", tmp_path / "net")).run(inputs), expected)


def test_fields_in_any_order(cases, tmp_path):
    def backwards(message, depth):
        parts = sorted(fields(message), key=lambda part: -part.number)
        inner = {part: backwards(message[part.start : part.end], 0) for part in parts if depth and part.number == 2}
        return b"".join(message[p.head : p.start] + inner.get(p, message[p.start : p.end]) for p in parts)

    _, inputs, expected = open_case(cases / "served_from_an_inner_tensor")
    saved = (cases / "served_from_an_inner_tensor/model/saved_model.pb").read_bytes()
    (tmp_path / "renamed.pb").write_bytes(backwards(saved, 1))
    assert_same(regraft.load(tmp_path / "renamed.pb").run(inputs), expected)


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("served", ["model/saved_model.pb"]),
        ("served_as_text", ["model/saved_model.pbtxt"]),
        ("trained", ["model.ckpt", "model.ckpt.meta"]),
        ("trained", ["model.ckpt.meta", "model.ckpt.index"]),
    ],
)
def test_ways_to_point_at_a_model(name, paths, cases):
    _, inputs, expected = open_case(cases / name)
    assert_same(regraft.load(*(cases / name / path for path in paths)).run(inputs), expected)


def test_weights_are_the_constants_or_the_checkpoint(cases):
    assert open_case(cases / "bias_padding_and_dilation")[0].weights["conv2d/kernel"].shape == (3, 3, 3, 4)
    assert open_case(cases / "trained")[0].weights["table"].shape == (8, 3)


def test_another_signature(cases):
    model = regraft.load(cases / "shared_functions/model", signature="negated")
    assert model.run({"x": [1, 2]})["minus"].tolist() == [-1, -2]


def test_results_keep_the_spelling_of_the_caller(cases):
    model, inputs, expected = open_case(cases / "lstm_of_fixed_length")
    assert_same(model.run({"x:0": inputs["x"]}, ["y0:0", "y0"]), {"y0:0": expected["y0"], "y0": expected["y0"]})


def test_a_tensor_inside_a_function_is_fetched_and_fed(cases):
    model, inputs, expected = open_case(cases / "shared_functions")
    rows = model.run(inputs, "EnsureShape")["EnsureShape"]
    np.testing.assert_array_equal(rows, expected["y3"])
    np.testing.assert_array_equal(model.run({"EnsureShape": rows[::-1]}, "y0")["y0"], expected["y0"][::-1])


def test_all_gives_each_tensor_outside_loops(cases):
    folder = cases / "lstm_of_fixed_length"
    names = list(regraft.run(folder / "model.pb", input=folder / "inputs.npz", all=True).outputs)
    assert names.index("rnn/transpose") < names.index("y0")
    assert not [name for name in names if "lstm_cell" in name or name.endswith("/concat/axis")]


def test_a_plugin_defines_a_custom_op(tmp_path):
    graph = write(tmp_path, placeholder("x", 2), node("y", "Scaled", "x", by="f: 3"))
    plugin = tmp_path / "scaled.py"
    plugin.write_text(
        "from regraft import tensorflow_op\n"
        "@tensorflow_op('Scaled')\n"
        "def scaled(g, node, x):\n"
        "    return g.op('Mul', x, node.attr('by'))\n"
    )
    assert regraft.load(graph, plugin=plugin).run({"x": [1, 2]})["y"].tolist() == [3, 6]


@pytest.mark.conformance
def test_the_table_of_outputs_is_whole(tmp_path):
    import regraft.formats.tensorflow.lowering  # noqa: F401

    script = tmp_path / "outputs.py"
    script.write_text(
        "import json, sys\n"
        "from tensorflow.python.framework.op_def_registry import get\n"
        "print(json.dumps({op: [y.name for y in get(op).output_arg] for op in sys.argv[1:] if get(op)}))\n"
    )
    real = json.loads(oracles.run("modern", script, *tensorflow_op.lowerings, *OUTPUTS).splitlines()[-1])
    listed = {op: [name.partition("*")[0] for name in names] for op, names in OUTPUTS.items()}
    assert {op: names for op, names in real.items() if len(names) > 1} == listed


def test_a_copy_has_the_weights_inside_functions(tmp_path):
    body = (constant("kernel", 3, 2) + constant("step", 1)).replace("node {", "node_def {")
    path = write(tmp_path, GRAPH, f'library {{ function {{ signature {{ name: "layer" }} {body} }} }}')
    regraft.convert(path, output=tmp_path / "w.npz")
    assert {name: x.tolist() for name, x in np.load(tmp_path / "w.npz").items()} == {
        "layer/kernel": [3, 3],
        "two": [2, 2],
    }


def test_a_function_takes_attributes_from_its_caller(tmp_path):
    """The expected values are running sums, forwards and backwards."""

    def model(name, setting, placeholder="backwards"):
        (tmp_path / name).write_text(f"""
            node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
            node {{ name: "axis" op: "Const" attr {{ key: "value" value {{ tensor {{ dtype: DT_INT32 }} }} }} }}
            node {{ name: "y" op: "sums" input: ["x", "axis"] attr {{ key: "backwards" value {{ b: {setting} }} }} }}
            library {{ function {{
              signature {{ name: "sums" input_arg: [{{ name: "a" }}, {{ name: "n" }}] output_arg {{ name: "b" }} }}
              node_def {{ name: "s" op: "Cumsum" input: ["a", "n"]
                          attr {{ key: "reverse" value {{ placeholder: "{placeholder}" }} }} }}
              ret {{ key: "b" value: "s:out:0" }} }} }}""")
        return regraft.load(tmp_path / name)

    forwards, unset = model("a.pbtxt", "false"), model("b.pbtxt", "false", "other")
    assert forwards.run({"x": [1, 2, 3]})["y"].tolist() == [1, 3, 6]
    assert model("c.pbtxt", "true").run({"x": [1, 2, 3]})["y"].tolist() == [6, 5, 3]
    assert not regraft.diff(forwards, unset)
    with pytest.raises(regraft.RegraftError, match="needs the attribute other"):
        unset.run({"x": [1, 2, 3]})
