"""A recurrent layer keeps its gates side by side in each weight, and each framework has its own order.

The layer is one ONNX op, a loop, or an unrolled cell whose products meet in a Split.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from regraft.comparing.experiments import Lab, Trial
from regraft.comparing.wiring import Step, Wiring
from regraft.core.dtypes import Array

_NAMES = {"LSTM": ("input", "output", "forget", "cell"), "GRU": ("update", "reset", "new")}
_PLACES = ("first", "second", "third", "fourth")


def order(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op in _NAMES:
        names = [name for name in step.inputs[1:4] if name and name not in lab.wiring.varying]
        yield from _trials(lab, names, _NAMES[step.op], 1, lab.value(step.inputs[2]).shape[-1])
    elif names := _cell_weights(lab.wiring, step):
        width = max(lab.value(name).shape[-1] for name in names)
        names = [name for name in names if lab.value(name).shape[-1] == width]
        for count in (count for count in (4, 3) if width % count == 0):
            yield from _trials(lab, names, _PLACES[:count], -1, width // count)


def _trials(lab: Lab, names: Sequence[str], gates: Sequence[str], axis: int, size: int) -> Iterator[Trial]:
    for other in list(itertools.permutations(range(len(gates))))[1:]:
        values = {name: _reordered(lab.value(name), axis, size, other) for name in names}
        moves = [lab.source_first(gates[held], gate) for gate, held in zip(gates, other, strict=True)]
        told = ", ".join(f"the {now} gate's to the {right}" for right, now in moves if right != now)
        finding = "the port has the gates of its weights in another order"
        yield Trial("swapped-weights", values, finding, f"move the blocks of each weight and bias: {told}")


def _reordered(weight: Array, axis: int, size: int, blocks: Sequence[int]) -> Array:
    places = np.arange(weight.shape[axis]).reshape(-1, len(blocks), size)
    return np.take(weight, places[:, blocks].ravel(), axis)


def _cell_weights(wiring: Wiring, step: Step) -> list[str]:
    if step.op == "Loop":
        return wiring.weights(step)
    if step.op not in ("Gemm", "MatMul") or (split := _split_after(wiring, step)) is None:
        return []
    cell = (
        other
        for other in wiring.steps
        if other.op in ("Add", "Gemm", "MatMul") and _split_after(wiring, other) is split
    )
    return list(dict.fromkeys(name for other in cell for name in wiring.weights(other)))


def _split_after(wiring: Wiring, step: Step) -> Step | None:
    while len(readers := wiring.readers(step.output)) == 1 and readers[0].op in ("Add", "Identity", "Split"):
        step = readers[0]
        if step.op == "Split":
            return step
    return None
