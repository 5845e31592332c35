"""Recurrent layers: the order of their gates, their masks and their variants.

Each weight keeps the gates side by side, and each framework has its own order. The layer is one ONNX op, a loop, or an
unrolled cell whose products meet in a Split.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Trial, computed, redo, together
from regraft.comparing.diagnosis.faults.weights import transformed
from regraft.core.dtypes import Array
from regraft.core.gates import ONNX_GATES
from regraft.core.transforms import Reorder, Shape
from regraft.runtime.tracing.step_graph import Step, StepGraph
from regraft.runtime.tracing.trace import Values

_GATES = {"i": "input", "f": "forget", "g": "cell", "o": "output", "z": "update", "r": "reset", "n": "new"}
_PACKING = "aten::_pack_padded_sequence"
_RESETS = ("before the product", "after the product")
_UPDATES = ("(1 - z) * candidate + z * state", "z * candidate + (1 - z) * state")
_PLACES = ("first", "second", "third", "fourth")


def gate_order(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op in ("GRU", "LSTM"):
        names = [name for name in step.inputs[1:4] if name and name not in lab.graph.varying]
        gates = [_GATES[letter] for letter in ONNX_GATES[step.op]]
        yield from _trials(lab, names, gates, 1, lab.value(step.inputs[2]).shape[-1])
    elif names := [name for name in _cell_weights(lab.graph, step) if lab.value(name).ndim]:
        width = max(lab.value(name).shape[-1] for name in names)
        names = [name for name in names if lab.value(name).shape[-1] == width]
        for count in (count for count in (4, 3) if width % count == 0):
            yield from _trials(lab, names, _PLACES[:count], -1, width // count)


def masking(lab: Lab, step: Step) -> Iterator[Trial]:
    """Steps of padding are skipped through the sequences' lengths, or through a mask that a loop or a cell reads."""
    graph = lab.graph
    has, lacks = lab.source_first("source", "port")
    finding = f"the {has} skips the padded steps of each sequence, and the {lacks} runs through them"
    fix = "keep the state unchanged at each masked step (in PyTorch, pack_padded_sequence)"
    fix = "run through the padded steps too" if lab.mirrored else fix
    if step.op in ONNX_GATES and step.inputs[4:5] and step.inputs[4] in graph.varying:
        yield Trial("masking", redo(step, {4: None}), finding, fix)
    if step.op == _PACKING:
        sizes, lengths = lab.value(step.inputs[0]).shape, lab.value(step.inputs[1])
        whole = np.full_like(lengths, sizes[0] * sizes[1] // len(lengths))  # the batch is either of the first two axes
        yield Trial("masking", redo(step, {1: whole}), finding, fix)
    unrolled = step.op == "Where" and _keeps_state(graph, step)
    if not unrolled and step.op not in (*ONNX_GATES, "Loop", "Scan"):
        return
    before = graph.since_product(step.output)
    masks = [name for name in graph.varying if name in before and lab.ours.values[name].dtype == bool]
    for mask in (name for name in masks if set(graph.parents(name)).isdisjoint(masks)):
        for everywhere in (True, False):
            yield Trial("masking", partial(_unselected if unrolled else _unmasked, mask, everywhere), finding, fix)


def _unmasked(mask: str, value: bool, lab: Lab) -> Values:
    """The mask may have no counterpart, and still lie outside the scope. It is carried to where the scope starts."""
    reached = {mask}
    for name in lab.graph.varying:
        if name not in lab.scope and not reached.isdisjoint(lab.graph.parents(name)):
            reached.add(name)
    return lab.through({mask: np.full_like(lab.value(mask), value)}, *reached)


def _unselected(mask: str, value: bool, lab: Lab) -> Values:
    """Only the selections in the scope change. The earlier steps of an unrolled cell had no padding, and agree."""
    graph = lab.graph
    masked = graph.descendants([mask])
    flags = [step.inputs[0] for step in graph.in_order(lab.scope) if step.op == "Where" and step.inputs[0] in masked]
    values = lab.through({mask: np.full_like(lab.value(mask), value)}, *flags)
    return {name: values[name] for name in flags}


def _keeps_state(graph: StepGraph, step: Step) -> bool:
    """In an unrolled cell, the result of each step's selection is a choice of the next one's."""
    neighbours = *map(graph.op, step.inputs[1:]), *(later.op for later in graph.readers(step.output))
    return "Where" in neighbours


def variant(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op == "GRU":
        after = step.attrs.get("linear_before_reset", 0)
        how = "reset_after in Keras; PyTorch's GRU has only the form with the gate after"
        make, subject = redo(step, linear_before_reset=1 - after), "the place of the reset gate"
        yield lab.setting("recurrence", make, subject, _RESETS[after], _RESETS[1 - after], how)
        weights = [name for name in step.inputs[1:4] if name and name not in lab.graph.varying]
        negated = partial(_update_gate_negated, lab.value(step.inputs[2]).shape[-1])
        make = together(*(computed(name, negated) for name in weights))
        yield lab.setting("recurrence", make, "the new state", *_UPDATES)
    own = step.attrs.get("direction", "forward")
    if step.op in ONNX_GATES and own != "bidirectional":
        other = "reverse" if own == "forward" else "forward"
        yield lab.setting("recurrence", redo(step, direction=other), "the direction", own, other)


def _update_gate_negated(size: int, weight: Array) -> Array:
    """1 - sigmoid(a) is sigmoid(-a)."""
    gates = np.arange(weight.shape[1]) // size % len(ONNX_GATES["GRU"])
    signs = np.where(gates == ONNX_GATES["GRU"].index("z"), -1, 1)
    return np.asarray(weight * signs.reshape(-1, *[1] * (weight.ndim - 2)))


def _trials(lab: Lab, names: Sequence[str], gates: Sequence[str], axis: int, size: int) -> Iterator[Trial]:
    for other in list(itertools.permutations(range(len(gates))))[1:]:
        make = together(*(computed(name, partial(_reordered, other, axis, size)) for name in names))
        moves = [lab.source_first(gates[held], gate) for gate, held in zip(gates, other, strict=True)]
        told = ", ".join(f"the {now} gate's to the {right}" for right, now in moves if right != now)
        finding = "the port has the gates of its weights in another order"
        yield Trial("swapped-weights", make, finding, f"move the blocks of each weight and bias: {told}")


def _reordered(blocks: Shape, axis: int, size: int, weight: Array) -> Array:
    """ONNX's bias holds all the gates twice."""
    starts = range(0, weight.shape[axis] // size, len(blocks))
    return transformed([Reorder(tuple(start + block for start in starts for block in blocks), axis)], weight)


def _cell_weights(graph: StepGraph, step: Step) -> list[str]:
    if step.op == "Loop":
        return graph.weights(step)
    if step.op not in ("Gemm", "MatMul") or (split := _split_after(graph, step)) is None:
        return []
    parts = (other for other in graph.steps if other.op in ("Add", "Gemm", "MatMul"))
    cell = (other for other in parts if _split_after(graph, other) is split)
    return list(dict.fromkeys(name for other in cell for name in graph.weights(other)))


def _split_after(graph: StepGraph, step: Step) -> Step | None:
    while len(readers := graph.readers(step.output)) == 1 and readers[0].op in ("Add", "Identity", "Split"):
        step = readers[0]
        if step.op == "Split":
            return step
    return None
