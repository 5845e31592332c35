"""Spell nodes as another opset does. They keep their meaning, and the builder can no longer read them."""

import numpy as np
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.graph.assembly import Namer
from regraft.graph.common import OPSET, Graph, Value, layer_of
from regraft.graph.initialisers import array_of, initialiser
from regraft.graph.passes.opsets.forms import LISTS, attributes_at

CHANGED_LATER = {"DFT": 20, "GridSample": 20, "GroupNormalization": 21}
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def respell(graph: Graph, opset: int) -> None:
    main = graph.model.graph
    nodes = list(main.all_nodes())
    constants = _Constants(main, nodes)
    for node in nodes:
        if opset < OPSET:
            _earlier(node, opset, constants)
        elif opset >= CHANGED_LATER.get(node.op_type, opset + 1):
            _later(node, constants)
    for name in [name for name, value in main.initializers.items() if not value.uses()]:
        del main.initializers[name]


class _Constants:
    def __init__(self, main: ir.Graph, nodes: list[ir.Node]) -> None:
        self._main, self._made = main, dict[str, Value]()
        values = [*main.inputs, *(x for node in nodes for x in (*node.inputs, *node.outputs) if x is not None)]
        self._fresh = Namer(x.name or "" for x in values)

    def named(self, name: str, values: object) -> Value:
        if name not in self._made:
            self._made[name] = initialiser(Tensor.of(values), name=self._fresh(name))
            self._main.register_initializer(self._made[name])
        return self._made[name]


def _earlier(node: ir.Node, opset: int, constants: _Constants) -> None:
    op = node.op_type
    for name in node.attributes.keys() - attributes_at(op, opset):
        del node.attributes[name]
    since, name = LISTS.get(op, (0, ""))
    if opset < since and len(node.inputs) > 1:
        if (listed := array_of(node.inputs[1])) is not None and listed.size:
            node.attributes[name] = ir.AttrInt64s(name, listed.ravel().tolist())
        node.resize_inputs(1)
    if opset < 13 and op == "Resize":
        for position in (1, 2):  # these could not be left out
            if node.inputs[position] is None:
                node.replace_input_with(position, constants.named("empty", np.zeros(0, np.float32)))
    if opset < 13 and op in ("Hardmax", "LogSoftmax", "Softmax") and "axis" not in node.attributes:
        node.attributes["axis"] = ir.AttrInt64("axis", len(node.outputs[0].shape or ()) - 1)


def _later(node: ir.Node, constants: _Constants) -> None:
    if node.op_type == "DFT":
        axis = node.attributes.get_int("axis", 1)
        node.attributes.pop("axis", None)
        node.resize_inputs(3)
        node.replace_input_with(2, constants.named(f"axis_{axis}", np.int64(axis)))
    elif node.op_type == "GridSample":
        mode = node.attributes.get_string("mode", "bilinear")
        node.attributes["mode"] = ir.AttrString("mode", _GRID_MODES.get(mode, mode))
    else:
        raise RegraftError(f"{layer_of(node).name}: its {node.op_type} has another meaning from opset 21 on")
