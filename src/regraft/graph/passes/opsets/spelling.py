"""Spell nodes as another opset does. They keep their meaning, and the builder can no longer read them."""

import numpy as np
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.graph.assembly import value_namer
from regraft.graph.common import OPSET, Graph, Value, layer_of
from regraft.graph.initialisers import array_of, drop_unread_initialisers, initialiser
from regraft.graph.passes.opset_history import MEANING_CHANGED
from regraft.graph.passes.opsets.forms import LISTS, attributes_at

_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def respell(graph: Graph, opset: int) -> None:
    main = graph.model.graph
    constants = _Constants(main)
    for node in main.all_nodes():
        if opset < OPSET:
            _earlier(node, opset, constants)
        elif opset >= MEANING_CHANGED.get(node.op_type, opset + 1):
            _later(node, constants)
    drop_unread_initialisers(main)


class _Constants:
    def __init__(self, main: ir.Graph) -> None:
        self._main, self._made = main, dict[str, Value]()
        self._fresh = value_namer(main)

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
        since = MEANING_CHANGED[node.op_type]
        raise RegraftError(f"{layer_of(node).name}: its {node.op_type} has another meaning from opset {since} on")
