"""A trace as layers with weights.

A layer is a product, a table or a recurrence, or none of these, and then the steps that shift and scale its channels.
So a convolution with its bias and its BatchNorm is one layer, whether the three are one op or ten. Its terms go by
their roles.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from regraft.core.transforms import Shape
from regraft.porting import affine_terms
from regraft.porting.affine_terms import AFFINE_ROLES, NORMS
from regraft.porting.side import COPIES, MOVES, RESHAPES, Side
from regraft.porting.terms import Term, aligned_term, flat_term, is_only_moved, kernel_term, ops_before, spread_axes
from regraft.runtime.tracing.step_graph import Step

Kind = Literal["product", "table", "recurrent", "affine", "operand"]

RECURRENT = frozenset(["GRU", "LSTM", "RNN"])
_RECURRENT_ROLES = {2: "recurrent", 3: "biases", 5: "state", 6: "cell", 7: "peepholes"}
_LETTERS = "abcdefghijklmnopqrstuvwx"


@dataclass(frozen=True, eq=False)
class Layer:
    """`reader` is the step that reads `input`. An `operand` is any other weight that it reads.

    An operand has no `input` and no `steps` of its own, and neither has a recurrent layer that is written out.

    input_axes, output_axes  where the channels of the two tensors lie.
    window    the shape of a kernel's cells.
    groups    of a convolution.
    frames    the depth in time of a kernel that is taken for a 2-D one. Its term has no such axis.
    epsilon   what is added to its variance.
    forget_bias   what is added to the forget gate, beside its bias.
    lone_biases   for each gate, whether it has one bias in place of two.
    optional  the roles that keep their own values, if the source has none for them.
    """

    kind: Kind
    reader: Step
    steps: tuple[Step, ...]
    terms: dict[str, Term]
    input: str
    input_axes: Shape
    output: str = ""
    output_axes: Shape = ()
    window: Shape = ()
    groups: int = 1
    frames: int = 0
    epsilon: float = 0
    forget_bias: float = 0
    lone_biases: tuple[bool, ...] = ()
    optional: frozenset[str] = frozenset()
    name: str = ""

    @property
    def channels(self) -> int:
        """Those of a recurrent layer are its directions."""
        return next(iter(self.terms.values())).form[0]

    @property
    def key(self) -> tuple[str, int]:
        """Layers can share weights only if this is equal."""
        if self.kind in ("product", "recurrent"):
            return self.kind, math.prod(self.terms["kernel"].form[1:])
        return "table" if self.kind == "table" else "values", self.channels

    @property
    def is_optional(self) -> bool:
        return self.optional == self.terms.keys()

    @property
    def is_lone(self) -> bool:
        """Whether it only adds a weight, or uses it in some other way. One side may add it to a mask first."""
        return self.kind == "operand" or (self.terms.keys() == {"shift"} and self.reader.op == "Add")

    @property
    def is_channelwise(self) -> bool:
        """Whether each channel is made from the input's channel of the same number."""
        return self.kind == "affine" or (self.groups == self.channels > 1 and self.terms["kernel"].form[1] == 1)


def find_layers(side: Side, cells: Sequence[Layer] = (), inflate: bool = False) -> list[Layer]:
    """With the `cells` that were found, and no others for their weights. `inflate` takes 3-D kernels for 2-D ones."""
    layers = list(cells)
    taken: set[Step] = set()
    in_cells = {weight for cell in cells for weight in weights_of(side, cell)}
    for step in side.graph.steps:
        if step in taken or not side.varies(step.output):
            continue
        weighted = [name for name in step.inputs if side.weights_in(name) and side.holds_floats(name)]
        if all(in_cells.issuperset(side.weights_in(name)) for name in weighted) or not all(map(side.size, weighted)):
            continue
        layer = _core(side, step, inflate) or _multiplied_out_norm(side, step) or _affine(side, step)
        if layer is not None and layer.is_lone and _summands(side, layer.terms["shift"].name):
            layer = None
        if layer is not None and layer.kind in ("product", "affine") and step.op != "PRelu":
            layer = _with_tail(side, layer)
        for found in [layer] if layer else _operands(side, step, weighted):
            if not _is_constant(side, found):
                layers.append(found)
                taken.update(found.steps)
    return [_described(side, layer) for layer in layers]


def _described(side: Side, layer: Layer) -> Layer:
    """With a variance, its buffers are those of a BatchNorm. Others may be constants, such as a mask."""
    weights = {role: [side.origins[x] for x in side.weights_in(term.name)] for role, term in layer.terms.items()}
    buffers = (role for role, listed in weights.items() if not any(weight.trained for weight in listed))
    name = next(iter(weights.values()))[0].name
    return replace(layer, name=name, optional=frozenset(() if "variance" in weights else buffers))


def weights_of(side: Side, layer: Layer) -> list[str]:
    return [weight for term in layer.terms.values() for weight in side.weights_in(term.name)]


def _is_constant(side: Side, layer: Layer) -> bool:
    """Such as the sines of a rotation, which come from a stored list of frequencies."""
    moved = all(is_only_moved(side, term.name) for term in layer.terms.values())
    return not moved and _described(side, layer).is_optional


def _core(side: Side, step: Step, inflate: bool) -> Layer | None:
    if len(step.inputs) < 2 or step.domain:
        return None
    first, second = step.inputs[:2]
    if step.op in ("MatMul", "Gemm", "Einsum"):
        return product_layer(side, step)
    if step.op == "Gather" and side.weights_in(first) and len(side.shape(first)) == 2 and not step.attrs.get("axis"):
        table = kernel_term(first, side.shape(first), side.shape(first), [1], [0], [])
        return Layer("table", step, (step,), {"kernel": table}, second, (), step.output, (len(side.shape(second)),))
    if not side.varies(first) or not side.weights_in(second):
        return None
    if step.op in ("Conv", "ConvTranspose"):
        return _convolution(side, step, inflate)
    if step.op in RECURRENT:
        return Layer("recurrent", step, (step,), recurrent_terms(side, step.inputs), first, (2,))
    return None


def _convolution(side: Side, step: Step, inflate: bool) -> Layer:
    x, kernel, *bias = step.inputs
    shape, groups, frames = side.shape(kernel), step.attrs.get("group", 1), 0
    if inflate and len(shape) == 5 and kernel in side.origins:
        shape, frames = (*shape[:2], *shape[3:]), shape[2]
    view = (groups, shape[0] // groups, *shape[1:])
    outputs, inputs = (1, 2) if step.op == "Conv" else (2, 1)
    terms = {"kernel": kernel_term(kernel, shape, view, [0, outputs], [inputs], range(3, len(view)))}
    if bias and side.weights_in(bias[0]):
        terms["bias"] = flat_term(side, bias[0])
    while side.graph.op(x) == "Pad" and side.shape(side.graph.maker[x].inputs[0])[1] == side.shape(x)[1]:
        x = side.graph.maker[x].inputs[0]  # another network may pad in the convolution itself
    return Layer("product", step, (step,), terms, x, (1,), step.output, (1,), shape[2:], groups, frames)


def pads_time(side: Side, layer: Layer) -> bool:
    """Whether a kernel of several frames reads zeros beyond the ends of the clip."""
    if layer.frames < 2:
        return False
    x = layer.reader.inputs[0]
    padded = side.shape(x)[2] > side.shape(layer.input)[2] and side.graph.maker[x].attrs.get("mode") == "constant"
    return padded or any(layer.reader.attrs["pads"][::3])


def product_layer(side: Side, step: Step) -> Layer | None:
    at = int(side.varies(step.inputs[0]))
    x, kernel = step.inputs[1 - at], step.inputs[at]
    if not side.varies(x) or not side.weights_in(kernel) or (labels := _subscripts(side, step)) is None:
        return None
    of_x, of_kernel, of_result = labels[1 - at], labels[at], labels[2]
    shape = side.shape(kernel)
    outputs = [axis for axis, label in enumerate(of_kernel) if label in of_result]
    inputs = [axis for axis in range(len(shape)) if axis not in outputs]
    if any(of_kernel[axis] not in of_x for axis in inputs):
        return None
    terms = {"kernel": kernel_term(kernel, shape, shape, outputs, inputs, [])}
    for name in filter(side.weights_in, step.inputs[2:]):
        if (bias := flat_term(side, name)).form[0] == terms["kernel"].form[0]:
            terms["bias"] = bias
    input_axes = tuple(of_x.index(of_kernel[axis]) for axis in inputs)
    output_axes = tuple(of_result.index(of_kernel[axis]) for axis in outputs if shape[axis] > 1)
    return Layer("product", step, (step,), terms, x, input_axes, step.output, output_axes)


def _subscripts(side: Side, step: Step) -> tuple[str, str, str] | None:
    """The axes of both factors and of the result, as `einsum` names them."""
    ranks = [len(side.shape(name)) for name in (*step.inputs[:2], step.output)]
    if step.op == "Gemm":
        return "km" if step.attrs.get("transA") else "mk", "nk" if step.attrs.get("transB") else "kn", "mn"
    if step.op == "MatMul":
        batch = _LETTERS[: max(0, max(ranks[:2]) - 2)]
        left, right = (batch + "y#")[-ranks[0] :], ((batch + "#z")[-ranks[1] :] if ranks[1] > 1 else "#")
        return left, right, batch + "y" * (ranks[0] > 1) + "z" * (ranks[1] > 1)
    parts = step.attrs["equation"].replace(" ", "").replace("->", ",").split(",")
    if len(parts) != 3 or len(step.inputs) != 2:
        return None
    hidden = ("9876543210"[10 - (rank - len(part) + 3) :] for part, rank in zip(parts, ranks, strict=True))
    first, second, result = (part.replace("...", axes) for part, axes in zip(parts, hidden, strict=True))
    return first, second, result


def recurrent_terms(side: Side, inputs: Sequence[str]) -> dict[str, Term]:
    """Of the inputs of ONNX's LSTM, GRU or RNN."""
    shape = side.shape(inputs[1])
    terms = {"kernel": kernel_term(inputs[1], shape, shape, [0], [2], [1])}
    for at, name in enumerate(inputs):
        if at in _RECURRENT_ROLES and side.weights_in(name):
            terms[_RECURRENT_ROLES[at]] = flat_term(side, name, shape[0])
    return terms


def _affine(side: Side, step: Step) -> Layer | None:
    if (found := affine_terms.of_step(side, step, None, {})) is None:
        return None
    x = side.graph.parents(step.output)[0]
    return Layer("affine", step, (step,), found.terms, x, found.axes, step.output, found.axes, epsilon=found.epsilon)


def _multiplied_out_norm(side: Side, step: Step) -> Layer | None:
    """TensorFlow's `x * a + (shift - mean * a)`, from the step `a = scale / deviation` on."""
    graph = side.graph
    products = graph.readers(step.output)
    if step.op != "Mul" or [(each.op, len(graph.parents(each.output))) for each in products] != [("Mul", 2)] * 2:
        return None
    of_mean, of_x = sorted(
        products, key=lambda each: side.size(graph.parents(each.output)[each.inputs[0] == step.output])
    )
    later = [*graph.readers(of_mean.output), *graph.readers(of_x.output)]
    if [each.op for each in later] != ["Sub", "Add"] or later[0].output not in later[1].inputs:
        return None
    names = {"scale": step.inputs[side.varies(step.inputs[0])], "shift": later[0].inputs[0]}
    if not all(map(side.weights_in, names.values())):
        return None
    x, rank = of_x.inputs[of_x.inputs[0] == step.output], len(side.shape(step.output))
    axes = spread_axes(side, names["scale"], rank)
    terms = {role: aligned_term(side, name, rank, axes) for role, name in names.items()}
    return Layer("affine", step, (step, of_mean, of_x, *later), terms, x, axes, later[1].output, axes)


def _operands(side: Side, step: Step, weighted: list[str]) -> Iterator[Layer]:
    for name in dict.fromkeys(part for each in weighted for part in _summands(side, each) or [each]):
        yield Layer("operand", step, (), {"operand": flat_term(side, name)}, "", ())


def _summands(side: Side, name: str) -> list[str]:
    """The weighted parts of a fixed tensor that is a sum, such as a bias for positions and a mask. Else none."""
    if (step := side.graph.maker.get(name)) is None or not side.weights_in(name):
        return []
    if step.op in MOVES - {"Concat"}:
        return _summands(side, step.inputs[0])
    if step.op != "Where" and (step.op != "Add" or any(side.scalar(each) is not None for each in step.inputs)):
        return []
    weighted = (each for each in step.inputs if side.weights_in(each) and side.holds_floats(each))
    return [part for each in weighted for part in _summands(side, each) or [each]]


def _with_tail(side: Side, layer: Layer) -> Layer:
    """Add the steps that follow for as long as they alone read its channels, and bring roles that come later."""
    name, axes, between = layer.output, layer.output_axes, list[Step]()
    while name not in side.graph.outputs and len(readers := side.graph.readers(name)) == 1:
        step = readers[0]
        if _divides_by_deviation(side, step, name, axes) and layer.terms.keys() == {"scale"}:
            name, between = step.output, [*between, step]
            continue
        if step.inputs[0] == name and (after := _axes_after(side, step, axes)) is not None:
            name, axes, between = step.output, after, [*between, step]
            continue
        found = None if step.op in NORMS or step.op == "PRelu" else affine_terms.of_step(side, step, axes, layer.terms)
        if found is None or any("Gather" in ops_before(side, term.name) for term in found.terms.values()):
            break
        terms = found.terms
        if terms.keys() == {"shift"} and layer.terms.keys() == {"kernel"}:
            terms = {"bias": terms["shift"]}
        if not _follows(layer, terms):
            break
        steps, epsilon = (*layer.steps, *between, step), layer.epsilon or found.epsilon
        name, between = step.output, []
        layer = replace(layer, steps=steps, terms=layer.terms | terms, output=name, output_axes=axes, epsilon=epsilon)
    return layer


def _divides_by_deviation(side: Side, step: Step, name: str, axes: Shape) -> bool:
    """A norm may scale first, as in `scale * (x - mean) / deviation + shift`."""
    if step.op not in ("Div", "Mul") or step.inputs[0] != name or not side.varies(step.inputs[1]):
        return False
    shape, other = side.shape(name), side.shape(step.inputs[1])
    return len(shape) == len(other) and bool(axes) and all(other[axis] == 1 for axis in axes)


def _follows(layer: Layer, terms: dict[str, Term]) -> bool:
    """A scale that is divided by a deviation may come before the mean, as in a BatchNorm that is multiplied out."""
    if any(term.form[0] != layer.channels for term in terms.values()) or terms.keys() & layer.terms.keys():
        return False
    latest = max(AFFINE_ROLES.index(role) if role in AFFINE_ROLES else -1 for role in layer.terms)
    if terms.keys() == {"mean", "shift"}:
        return "variance" in layer.terms
    return min(map(AFFINE_ROLES.index, terms)) > latest


def _axes_after(side: Side, step: Step, axes: Shape) -> Shape | None:
    """Where the channels lie after a step that only moves values, and keeps the channels whole."""
    if step.op not in COPIES | RESHAPES | {"Slice", "Transpose"} or len(side.graph.parents(step.output)) > 1:
        return None
    before, after = side.shape(step.inputs[0]), side.shape(step.output)
    axes = tuple(axis for axis in axes if before[axis] > 1)
    if step.op == "Transpose":
        order = list(step.attrs.get("perm", range(len(before))[::-1]))
        return tuple(order.index(axis) for axis in axes)
    if step.op == "Slice":
        return axes if before != after and all(before[axis] == after[axis] for axis in axes) else None
    if not axes or before == after:
        return axes
    if axes != tuple(axis for axis in range(axes[0], axes[-1] + 1) if before[axis] > 1):
        return None
    start, stop = math.prod(before[: axes[0]]), math.prod(before[: axes[-1] + 1])
    counts = [math.prod(after[:axis]) for axis in range(len(after) + 1)]
    if start not in counts or stop not in counts:
        return None
    return tuple(axis for axis, size in enumerate(after) if size > 1 and start <= counts[axis] < stop)
