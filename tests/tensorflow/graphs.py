"""Helpers: open a case that TensorFlow made, or write a small graph as text."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

import regraft


def paths_in(folder):
    if (folder / "model.pbtxt").exists():
        return [folder / "model.pbtxt", folder / "model.ckpt"]
    return [next(path for name in ("model.pb", "model", "model.ckpt.meta") if (path := folder / name).exists())]


def open_case(folder, **options):
    """The model, its inputs, and TensorFlow's answers."""
    inputs, expected = (dict(np.load(folder / name)) for name in ("inputs.npz", "expected.npz"))
    return regraft.load(*paths_in(folder), **options), inputs, expected


def assert_same(got, expected):
    assert list(got) == list(expected)
    for name, want in expected.items():
        np.testing.assert_allclose(got[name], want, 1e-4, 1e-5, err_msg=name, strict=True)


def run_onnx(path, inputs):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    results = session.run(None, {x.name: inputs[x.name] for x in session.get_inputs()})
    return {y.name: result for y, result in zip(session.get_outputs(), results, strict=True)}


def op_counts(graph):
    """With those inside branches and loops."""
    inner = (op_counts(attr.g) for node in graph.node for attr in node.attribute if attr.HasField("g"))
    return sum(inner, Counter(node.op_type for node in graph.node))


def node(name, op, *inputs, **attrs):
    edges = "".join(f' input: "{edge}"' for edge in inputs)
    settings = "".join(f' attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items())
    return f'node {{ name: "{name}" op: "{op}"{edges}{settings} }}\n'


def _shape(sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def placeholder(name, *sizes, dtype="FLOAT"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", shape=f"shape {{ {_shape(sizes)} }}")


def constant(name, value, *sizes):
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {_shape(sizes)} }} float_val: {value} }}"
    return node(name, "Const", dtype="type: DT_FLOAT", value=tensor)


def write(folder, *nodes):
    path = folder / "graph.pbtxt"
    path.write_text("".join(nodes))
    return path
