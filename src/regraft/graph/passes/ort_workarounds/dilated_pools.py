"""Dilated pools in an ONNX file's own graph, which ONNX Runtime runs to other numbers than ONNX's tests give.

It leaves the dilation out of SAME padding. And where an average counts its padding and rounds its size up, it does not
count the cells past the end. Such a pool gets its padding from a `Pad` instead. The graph keeps its opset, so the nodes
are made without the builder, from ops that have not changed since opset 11.
"""

from typing import Any, cast

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.window import Window, same_pads
from regraft.graph.assembly import Namer
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, dtype_of, layer_of
from regraft.graph.formulas import Term

_PADS_AS_INPUT = 11


def pad_dilated_pools(model: ir.Model) -> None:
    """Changes the model in place."""
    owners: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for owner in owners:
        if not (pools := [node for node in owner.all_nodes() if _is_wrong(node)]):
            continue
        fresh = Namer(x.name or "" for node in owner.all_nodes() for x in (*node.inputs, *node.outputs) if x)
        for node in pools:
            unsettled = any(attribute.is_ref() for attribute in node.attributes.values())  # a function's caller sets it
            if owner.opset_imports.get("", 0) < _PADS_AS_INPUT or unsettled or any(y.name for y in node.outputs[1:]):
                raise RegraftError(
                    f"{node.name or node.op_type}: ONNX Runtime pads this dilated pool wrongly",
                    "give it explicit pads in place of auto_pad",
                )
            _Replacement(node, fresh).make()


def _is_wrong(node: ir.Node) -> bool:
    if node.domain or node.op_type not in ("AveragePool", "LpPool", "MaxPool"):
        return False
    attrs = attributes_of(node)
    kernel, dilations = attrs.get("kernel_shape") or (), attrs.get("dilations") or ()
    if len(kernel) != len(dilations) or all(1 in pair for pair in zip(kernel, dilations, strict=True)):
        return False
    overhangs = attrs.get("ceil_mode") and attrs.get("count_include_pad") and attrs.get("auto_pad") != "VALID"
    return attrs.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER") or bool(overhangs)


class _Replacement:
    def __init__(self, node: ir.Node, fresh: Namer) -> None:
        self.node, self.fresh, self.attrs = node, fresh, attributes_of(node)
        self.nodes: list[ir.Node] = []
        kernel, strides, pads = (self.attrs.get(name) or () for name in ("kernel_shape", "strides", "pads"))
        if len(strides) not in (0, len(kernel)) or len(pads) not in (0, 2 * len(kernel)):
            raise RegraftError(f"{node.name or node.op_type}: its strides or pads do not fit its kernel")
        self.window = Window.from_onnx(self.attrs, kernel)
        self.spans, self.strides = np.array(self.window.spans), np.array(self.window.strides)

    def make(self) -> None:
        node, x = self.node, self.node.inputs[0]
        assert x is not None
        space = self.op("Slice", self.op("Shape", x), [2], [2 + len(self.spans)])
        begin, end = self._same(space) if self.window.same else self._rounded_up()
        pads = self.op("Concat", [0, 0], begin, [0, 0], end, axis=0)
        result = self._pooled(x, pads, *([_lowest(x)] if node.op_type == "MaxPool" else []))
        if node.op_type == "AveragePool" and not self.attrs.get("count_include_pad"):
            plane = self.op("Expand", np.float32(1), self.op("Concat", [1, 1], space, axis=0))
            self.op("Div", result, self._pooled(self.op("CastLike", plane, x), pads))
        self._install()

    def _install(self) -> None:
        """The old node turns into the last new one, so that whatever refers to its result still does."""
        node, last = self.node, self.nodes.pop()
        assert node.graph is not None
        node.graph.insert_before(node, self.nodes)
        node.op_type = last.op_type
        node.attributes.clear()
        node.attributes.update(last.attributes)
        node.resize_inputs(len(last.inputs))
        for position, value in enumerate(last.inputs):
            node.replace_input_with(position, value)
            last.replace_input_with(position, None)

    def _same(self, space: Value) -> tuple[Value, Value]:
        sizes = Term(cast(Builder, self), space)  # a term only calls `op`
        # Max takes integers only since opset 12.
        before, after = same_pads(sizes, self.spans, self.strides, lambda n, _: (n + abs(n)) // 2)
        return (before.value, after.value) if self.window.same == "SAME_UPPER" else (after.value, before.value)

    def _rounded_up(self) -> tuple[Array, Array]:
        """With this much at the end, rounding down gives the same windows: none starts in the padding."""
        return np.array(self.window.before), np.minimum(self.strides - 1 + self.window.after, self.spans - 1)

    def _pooled(self, x: Value, pads: Value, *filler: Array) -> Value:
        kept = {name: self.attrs[name] for name in ("kernel_shape", "strides", "dilations", "p") if name in self.attrs}
        return self.op(self.node.op_type, self.op("Pad", x, pads, *filler), **kept)

    def op(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        values = [x if isinstance(x, Value) else self.op("Constant", value=ir.tensor(np.asarray(x))) for x in inputs]
        y = Value(name=self.fresh(f"{self.node.outputs[0].name}/{op}"))
        self.nodes.append(ir.node(op, values, attrs, outputs=[y], name=y.name))
        self.nodes[-1].meta["layer"] = layer_of(self.node)
        return y


def _lowest(x: Value) -> Array:
    dtype = dtype_of(x)
    return np.array(np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf, dtype)
