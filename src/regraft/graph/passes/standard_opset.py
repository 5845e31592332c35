"""Bring an ONNX file's own graph to the builder's opset, which is the only one that all writers know.

An op of a newer opset takes the first of these forms that it has:

1. itself at opset 18, if it means the same there;
2. itself as it is, if the writer asks for that. Such a node has its opset as its `version`;
3. its form in `new_opsets`;
4. the function by which ONNX defines it.
"""

import functools
import re
from collections.abc import Collection, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError, some
from regraft.core.gates import ONNX_GATES
from regraft.core.tensor import Tensor
from regraft.graph import type_inference
from regraft.graph.builder import Builder
from regraft.graph.common import OPSET, Attributes, Graph, SourceLayer, Value, attributes_of, subgraphs
from regraft.graph.control_flow import MAX_LOOP_NESTING
from regraft.graph.passes.function_bodies import body_of, has_body
from regraft.graph.passes.new_opsets import DOWNGRADES, widened
from regraft.graph.passes.node_checks import check_node
from regraft.graph.passes.old_opsets import upgrade
from regraft.graph.passes.opset_history import LAST_STUDIED, MEANING_CHANGED
from regraft.graph.passes.ort_workarounds import guards
from regraft.graph.passes.replay import inline, replay
from regraft.graph.plain_builder import Inputs

# Newer opsets added these modes, which the builder would not refuse as it does new types and attributes.
_NEW_MODES = {"mode": "wrap", "coordinate_transformation_mode": "half_pixel_symmetric", "reduction": "mean"}
# Opset 18 has these, but they are rare, and their functions spare each writer a form of its own.
_SPELT_OUT = frozenset(["BlackmanWindow", "CenterCropPad", "HammingWindow", "HannWindow"])


def standardise(graph: Graph, newer_ops: Collection[str] = ()) -> Graph:
    """`newer_ops` may stay as they are, where they have no form of their own at opset 18."""
    if not graph.unchanged:
        return graph
    try:
        InlinePass()(graph.model)
    except (ValueError, ir.passes.PassError) as error:
        raise RegraftError("its functions cannot be inlined", str(error.__cause__ or error)) from None
    version = graph.model.opset_imports.get("", OPSET)
    unknown = {node.op_type for node in graph.model.graph.all_nodes() if not _may_convert(node, version, newer_ops)}
    if unknown:
        raise RegraftError(f"these ops have no form in ONNX opset {OPSET}: {', '.join(some(sorted(unknown), 30))}")
    if _loop_depth(graph.model.graph) > MAX_LOOP_NESTING:
        raise RegraftError("its loops nest too deeply", f"at most {MAX_LOOP_NESTING} levels can be rebuilt")
    _note_modules(graph)
    return replay(graph, rewrite=functools.partial(_rewrite, version, newer_ops))


def _loop_depth(graph: ir.Graph) -> int:
    return max((_loop_depth(inner) + (node.op_type != "If") for node in graph for inner in subgraphs(node)), default=0)


def _note_modules(graph: Graph) -> None:
    """`torch.onnx.export` names a node `node_linear_7`, and lists the modules around it, and then its op, elsewhere."""
    for node in graph.model.graph.all_nodes():
        scopes = re.findall(r"'([^']*)'", node.metadata_props.get("pkg.torch.onnx.name_scopes", ""))
        if scopes[1:] and scopes[-2]:
            node.meta["layer"] = SourceLayer(node.name or "", node.op_type, {"module": scopes[-2]})


def _defined_in(op: str, version: int) -> int:
    return type_inference.schema(op, max(version, OPSET)).since_version


def _means_the_same(op: str, version: int) -> bool:
    return onnx.defs.has(op, OPSET) and _defined_in(op, version) < MEANING_CHANGED.get(op, LAST_STUDIED + 1)


def _may_convert(node: ir.Node, version: int, newer_ops: Collection[str]) -> bool:
    op = node.op_type
    if node.domain or not onnx.defs.has(op, max(version, OPSET)):
        return False
    is_studied = _defined_in(op, version) <= LAST_STUDIED and (op in newer_ops or op in DOWNGRADES)
    return _means_the_same(op, version) or is_studied or has_body(op, version)


def _rewrite(
    version: int, newer_ops: Collection[str], g: Builder, node: ir.Node, inputs: Inputs
) -> Sequence[Value] | None:
    op = node.op_type
    check_node(node, inputs, version)
    if guarded := guards.read_back(g, node, inputs):
        return guarded
    if op == "Constant":
        return [_constant(g, node.outputs[0].name or "", attributes_of(node))]
    if op == "CastLike" and inputs[1] is not None:
        return [g.op("Cast", inputs[0], to=inputs[1].dtype)]
    if op in ("OptionalGetElement", "OptionalHasElement") and not isinstance(_type_of(inputs), ir.OptionalType):
        return [g.op("Identity", inputs[0]) if op == "OptionalGetElement" else g.constant(any(inputs))]
    if op in _SPELT_OUT or (op == "GroupNormalization" and op not in newer_ops):  # ONNX withdrew that of opset 18
        return _spelt_out(version, newer_ops, g, node, inputs)
    inputs = _as_inference_wants(g, op, inputs)
    _declare_weights(g, node, inputs)
    if subgraphs(node) and _means_the_same(op, version):
        return upgrade(g, node, inputs, version)
    if _defined_in(op, version) <= OPSET:
        return upgrade(g, node, inputs, version) or g.ops(op, len(node.outputs), *inputs, **attributes_of(node))
    return _downgrade(version, newer_ops, g, node, list(map(widened, inputs)) if op == "DequantizeLinear" else inputs)


def _as_inference_wants(g: Builder, op: str, inputs: Inputs) -> Inputs:
    """It refuses a Pad's axes in int32, and the vectors of one number that AffineGrid's own function gives a Range."""
    if op == "Pad" and inputs[3:] and inputs[3] is not None:
        return [*inputs[:3], g.cast(inputs[3], np.int64)]
    return [g.op("Reshape", x, []) for x in inputs] if op == "Range" else inputs


def _type_of(inputs: Inputs) -> ir.TypeProtocol | None:
    return inputs[0].type if inputs and inputs[0] is not None else None


def _declare_weights(g: Builder, node: ir.Node, inputs: Inputs) -> None:
    """ONNX's inference does not look at the weights of a recurrent layer."""
    op, attrs = node.op_type, attributes_of(node)
    if op in ONNX_GATES and (hidden := attrs.get("hidden_size")):
        ways, rows = 2 if attrs.get("direction") == "bidirectional" else 1, len(ONNX_GATES[op]) * hidden
        for x, shape in zip(inputs[1:], [(ways, rows, None), (ways, rows, hidden), (ways, 2 * rows)], strict=False):
            if x is not None:
                g.declare(x, shape)


def _downgrade(version: int, newer_ops: Collection[str], g: Builder, node: ir.Node, inputs: Inputs) -> Sequence[Value]:
    op, is_studied = node.op_type, _defined_in(node.op_type, version) <= LAST_STUDIED
    refusal = RegraftError(f"it has no form in ONNX opset {OPSET}")
    if _means_the_same(op, version):
        try:
            return _at_opset_18(g, node, inputs, version)
        except RegraftError as error:
            refusal = error
    if is_studied and op in newer_ops:
        return _as_it_is(g, node, inputs, version)
    if is_studied and op in DOWNGRADES:
        return [DOWNGRADES[op](g, *inputs, **attributes_of(node))]
    if not has_body(op, version):
        raise refusal
    return _spelt_out(version, newer_ops, g, node, inputs)


def _at_opset_18(g: Builder, node: ir.Node, inputs: Inputs, version: int) -> Sequence[Value]:
    """A newer attribute may be there if it has its default."""
    op, attrs = node.op_type, attributes_of(node)
    old, new = (type_inference.schema(op, opset).attributes for opset in (OPSET, version))
    for name in attrs.keys() & new.keys() - old.keys():
        default = new[name].default_value
        is_default = bool(default.type) and attrs[name] == ir.serde.deserialize_attribute(default).value
        if is_default or (name == "dilations" and set(attrs[name]) == {1}):
            del attrs[name]
    if not op.endswith("Loss") and (mode := next((m for key, m in _NEW_MODES.items() if attrs.get(key) == m), None)):
        raise RegraftError(f"its mode {mode} has no form in ONNX opset {OPSET}")
    if op == "Mod" and not attrs.get("fmod") and inputs[0] is not None and is_float(g.dtype(inputs[0])):
        raise RegraftError(f"a floored remainder of floats has no form in ONNX opset {OPSET}")
    return g.ops(op, len(node.outputs), *inputs, **attrs)


def _as_it_is(g: Builder, node: ir.Node, inputs: Inputs, version: int) -> Sequence[Value]:
    inputs, attrs = list(inputs), list(node.attributes.values())
    while inputs[-1] is None:
        inputs.pop()
    known = {at: g.known(x) for at, x in enumerate(inputs) if x and type_inference.reads_values(node.op_type, at)}
    results = type_inference.infer(node.op_type, inputs, attrs, len(node.outputs), known, version)
    g.node(node.op_type, inputs, attrs, results).version = version
    return results


def _spelt_out(version: int, newer_ops: Collection[str], g: Builder, node: ir.Node, inputs: Inputs) -> Sequence[Value]:
    body, opset = body_of(node, inputs, version)
    return inline(g, body, inputs, functools.partial(_rewrite, opset, newer_ops))


def _constant(g: Builder, name: str, attrs: Attributes) -> Value:
    (value,) = attrs.values()
    array = value.numpy() if "value" in attrs else np.asarray(g.known(g.constant(value)))
    is_weight = is_float(array.dtype) and array.size > 64  # from a function: the reader has lifted the others
    return g.weight(Tensor.of(array), name) if is_weight else g.constant(array)
