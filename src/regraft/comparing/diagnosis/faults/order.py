"""The right values in the wrong order."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from regraft.comparing.axis_orders import Arrangement, Sizes, channel_moves, inverse, permuted
from regraft.comparing.diagnosis.experiments import Lab, Trial, computed, moved, redo
from regraft.comparing.diagnosis.faults.activations import run_starts
from regraft.core.dtypes import Array
from regraft.core.text import shape_text
from regraft.runtime.tracing.step_graph import RESHAPING, Step
from regraft.runtime.tracing.trace import Values

_MOST_MOVED = 4  # axes
_SHUFFLES = {"DCR": "TensorFlow's depth_to_space", "CRD": "PyTorch's PixelShuffle"}
_LETTERS: dict[Sizes, str] = {(0, 3, 1, 2): "NHWC", (0, 2, 3, 1): "NCHW"}
_TWICE = (
    "the port reorders between {source} and {port} once too often",
    "either permute the tensor at the reshape or reorder the weights beside it, not both",
)
# By whether the axes are merged, and whether the mistake permutes from the source's order.
_FLATTENING = {
    (True, True): (
        "the port flattens {port}, and the weights after it expect {source}",
        "permute to {source} before the flatten, or reorder the weight's inputs from {source} to {port}",
    ),
    (False, False): (
        "the port reshapes to {port}, and the values are in the order of {source}",
        "reshape to {source}, and then permute",
    ),
    (True, False): _TWICE,
    (False, True): _TWICE,
}


def flattening(lab: Lab, step: Step) -> Iterator[Trial]:
    """Axes that are merged or split in another order, as when one side is channels last and the other first."""
    if step.op not in ("Flatten", "Reshape"):
        return
    x, y = lab.value(step.inputs[0]), lab.value(step.output)
    merging = x.ndim >= y.ndim
    sizes = x.shape if merging else y.shape
    orders = _other_orders(sizes, y.shape if merging else x.shape)
    places = np.random.default_rng(0).integers(y.size, size=64)
    seen = {places.tobytes()}
    for forwards, axes in itertools.product((merging, not merging), dict.fromkeys(orders)):
        other = permuted(sizes, axes)
        wrong = Arrangement(sizes, axes, y.shape) if forwards else Arrangement(other, inverse(axes), y.shape)
        if (origins := wrong.origins(places).tobytes()) not in seen:
            seen.add(origins)
            source, port = lab.source_first(*_orders_told(sizes, axes))
            words = (text.format(source=source, port=port) for text in _FLATTENING[merging, forwards])
            yield Trial("flatten-order", computed(step.output, wrong), next(words), next(words))


def _other_orders(sizes: Sizes, merged: Sizes) -> list[Sizes]:
    """With many axes, as in a window's or a patch's, only the last ones move: those from the first that is merged."""
    rank = len(sizes)
    kept = next((axis for axis, (a, b) in enumerate(zip(sizes, merged, strict=False)) if a != b), rank)
    kept = 1 if rank <= _MOST_MOVED + 1 else max(kept, rank - _MOST_MOVED)
    orders = [(*range(kept), *rest) for rest in itertools.permutations(range(kept, rank))]
    return [*channel_moves(rank), *orders] if rank > 2 else []


def _orders_told(sizes: Sizes, axes: Sizes) -> tuple[str, str]:
    """A sample's axes before and after a permutation: by their sizes if those show it, or by letters or numbers."""
    other = permuted(sizes, axes)
    if other != sizes:
        return shape_text(sizes[1:]), shape_text(other[1:])
    if (letters := _LETTERS.get(axes)) is None:
        return f"the axes {tuple(sorted(axes))}", f"the axes {axes} of {shape_text(sizes)}"
    return f"({', '.join(letters[1:])})", f"({', '.join(letters[axis] for axis in axes[1:])})"


def reshaping(lab: Lab, step: Step) -> Iterator[Trial]:
    """A reshape in place of a transposition. Just before a reshape, that is a matter for `flattening`."""
    if step.op != "Transpose" or lab.mirrored or any(x.op in RESHAPING for x in lab.graph.readers(step.output)):
        return
    x, y = lab.value(step.inputs[0]), lab.value(step.output)
    if not np.array_equal(x.ravel(), y.ravel()):
        finding = "the port reshapes where the source transposes, or the other way round"
        fix = f"get from {shape_text(x.shape)} to {shape_text(y.shape)} by permuting the axes, not by a reshape"
        yield Trial("flatten-order", moved({step.output: step.inputs[0]}), finding, fix)


def joining(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op != "Concat" or len(lab.graph.parents(step.output)) < 2:
        return
    parts = [lab.value(name) for name in step.inputs]
    names = [lab.layer(name) if name in lab.graph.varying else "a constant" for name in step.inputs]
    for order in itertools.islice(itertools.permutations(range(len(parts))), 1, 24):
        make = redo(replace(step, inputs=tuple(step.inputs[other] for other in order)))
        told = ", ".join(names[other] for other in order)
        same_shapes = all(part.shape == parts[other].shape for part, other in zip(parts, order, strict=True))
        how = "if that is the order already, those branches have each other's weights" if same_shapes else ""
        yield lab.setting("channel-order", make, "the order of joining", f"[{', '.join(names)}]", f"[{told}]", how)


def channels_reversed(lab: Lab, name: str) -> Iterator[Trial]:
    rank = lab.value(name).ndim
    for axis in {1, rank - 1} if rank > 1 else ():
        finding = f"the port takes the channels of {lab.layer(name)} in reverse"
        make = computed(name, partial(np.flip, axis=axis))
        yield Trial("channel-order", make, finding, "reverse them back, in the weights")


def pixel_shuffle(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op == "DepthToSpace":
        own = step.attrs.get("mode", "DCR")
        (other,) = _SHUFFLES.keys() - {own}
        how = "or reorder the output channels of the layer before"
        yield lab.setting("channel-order", redo(step, mode=other), "the shuffle", _SHUFFLES[own], _SHUFFLES[other], how)


def gated_halves(lab: Lab, step: Step) -> Iterator[Trial]:
    """In `activation(gate) * value`, the two often come from one layer, and libraries differ on which half is which."""
    graph, parents = lab.graph, lab.graph.parents(step.output)
    if step.op != "Mul" or len(parents) != 2 or run_starts(lab, step):
        return
    for activated, value in (parents, parents[::-1]):
        for gate in run_starts(lab, graph.maker[activated])[:1] if activated in graph.maker else ():
            if lab.value(gate).shape == lab.value(value).shape:
                finding = "the port activates the other half of this gated layer: the gate and the value are exchanged"
                fix = "exchange the two halves, in the code or in the weights and biases that make them"
                yield Trial("swapped-weights", partial(_gated, step, activated, gate, value), finding, fix)


def _gated(step: Step, activated: str, gate: str, value: str, lab: Lab) -> Values:
    opened: Array = lab.through({gate: lab.value(value)}, activated)[activated]
    return {activated: opened, step.output: opened * lab.value(gate)}


def operands(lab: Lab, name: str) -> Iterator[Trial]:
    """Parallel layers with each other's weights, such as attention's keys and values, each still find a counterpart."""
    graph, x = lab.graph, lab.value(name)
    one = lab.layer(name)
    product = graph.op(name) in ("Einsum", "MatMul") and len(graph.parents(name)) == 2
    if product and x.ndim > 1 and x.shape[-1] == x.shape[-2]:
        finding = f"the two operands of {one} are exchanged in the port, as queries and keys can be"
        fix = "exchange the weights that make them"
        yield Trial("swapped-weights", computed(name, np.matrix_transpose), finding, fix)
    for other in lab.borders:
        if name < other and graph.op(other) == graph.op(name) and lab.value(other).shape == x.shape:
            if name in graph.ancestors([other]) or other in graph.ancestors([name]):
                continue
            two = lab.layer(other)
            finding = f"the port has {one} and {two} in each other's place"
            fix = f"exchange the weights that make {one} and {two}"
            yield Trial("swapped-weights", moved({name: other, other: name}), finding, fix)
