"""From a program to the tables of a file: what the outputs need, each variable under a name of its own."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from regraft.core.tensor import Tensor
from regraft.formats.samediff.schema import C_ORDER, DTYPES, ArraySlot, GraphSlot, Kind, NodeSlot, VariableSlot
from regraft.formats.samediff.writing.program import OpCall, Var
from regraft.graph.assembly import Namer
from regraft.wire.flatbuffer import Fields, FileLayout, Number, Numbers, Payload

_ANY_DEVICE = Number("i", -1)  # Java always writes it, and that tells today's layout from the one before beta4


def lay_out(inputs: Mapping[str, Var], steps: Sequence[OpCall], outputs: Mapping[str, Var]) -> tuple[FileLayout, int]:
    """The file, and how many arrays it stores."""
    steps = _needed(steps, list(outputs.values()))
    read = [*inputs.values(), *(x for step in steps for x in step.inputs), *outputs.values()]
    sources = list(dict.fromkeys(x for x in read if x.kind != Kind.RESULT))
    ids = {x: (number, 0) for number, x in enumerate(sources, 1)}
    for number, step in enumerate(steps, len(sources) + 1):
        ids.update((y, (number, slot)) for slot, y in enumerate(step.outputs))
    names = {x: name for name, x in (*inputs.items(), *outputs.items())}
    fresh = Namer(names.values())
    names |= {x: fresh(x.name) for x in ids if x not in names}
    positions = {x: position for position, x in enumerate(ids)}
    layout = FileLayout(
        {
            GraphSlot.VARIABLES: [_variable(x, names[x], ids[x]) for x in ids],
            GraphSlot.NODES: [_node(step, _node_name(step, names, fresh), names, ids, positions) for step in steps],
            GraphSlot.OUTPUTS: [_pair(ids[y]) for y in outputs.values()],
            GraphSlot.PLACEHOLDERS: list(inputs),
            GraphSlot.LOSSES: [],
        }
    )
    return layout, sum(x.tensor is not None for x in sources)


def _needed(steps: Sequence[OpCall], outputs: Sequence[Var]) -> list[OpCall]:
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            kept.append(step)
            wanted.update(step.inputs)
    return kept[::-1]


def _pair(numbers: tuple[int, int]) -> Fields:
    return {slot: Number("i", number) for slot, number in enumerate(numbers)}


def _variable(x: Var, name: str, numbers: tuple[int, int]) -> Fields:
    declared = x.shape if x.kind == Kind.PLACEHOLDER else None
    return {
        VariableSlot.ID: _pair(numbers),
        VariableSlot.NAME: name,
        VariableSlot.DTYPE: Number("b", DTYPES[x.dtype.name][0]),
        VariableSlot.SHAPE: None if declared is None else Numbers("q", [-1 if n is None else n for n in declared]),
        VariableSlot.ARRAY: None if x.tensor is None else _array(x.tensor),
        VariableSlot.DEVICE: _ANY_DEVICE,
        VariableSlot.KIND: Number("b", x.kind),
    }


def _node_name(step: OpCall, names: Mapping[Var, str], fresh: Namer) -> str:
    """ND4J takes a variable of the node's own name for its result, and loses a node whose name ends in `:1`."""
    name = names[step.outputs[0]]
    return fresh(name.replace(":", "_")) if ":" in name else name


def _node(
    step: OpCall, name: str, names: Mapping[Var, str], ids: Mapping[Var, tuple[int, int]], positions: Mapping[Var, int]
) -> Fields:
    return {
        NodeSlot.ID: Number("i", ids[step.outputs[0]][0]),
        NodeSlot.NAME: name,
        NodeSlot.FAMILY: Number("b", step.family),
        NodeSlot.NUMBER: Number("q", step.number),
        NodeSlot.INPUTS: [_pair(ids[x]) for x in step.inputs],
        NodeSlot.OUTPUTS: Numbers("i", [positions[y] for y in step.outputs]),
        NodeSlot.FLOATS: Numbers("d", step.floats),
        NodeSlot.INTS: Numbers("q", list(map(int, step.ints))),
        NodeSlot.BOOLS: Numbers("?", step.bools),
        NodeSlot.DIMENSIONS: Numbers("i", step.dimensions),
        NodeSlot.DEVICE: _ANY_DEVICE,
        NodeSlot.OUTPUT_NAMES: [names[y] for y in step.outputs],
        NodeSlot.OP: step.op,
        NodeSlot.SCALAR: None if step.scalar is None else _array(step.scalar),
    }


def _array(tensor: Tensor) -> Fields:
    code, flag = DTYPES[tensor.dtype.name]
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.ndim)]
    little = tensor.dtype.newbyteorder("<")
    return {
        ArraySlot.SHAPE_INFO: Numbers("q", [tensor.ndim, *tensor.shape, *strides, flag, 1, C_ORDER]),
        ArraySlot.BYTES: Payload(
            tensor.nbytes, lambda: (chunk.astype(little, copy=False).view(np.uint8).data for chunk in tensor.chunks())
        ),
        ArraySlot.DTYPE: Number("b", code),
    }
