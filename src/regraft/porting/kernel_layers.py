"""The steps that have a kernel: matrix products, convolutions, tables and recurrences."""

from collections.abc import Sequence

from regraft.porting.layers import RECURRENT, Layer
from regraft.porting.side import Side
from regraft.porting.terms import Term, flat_term, kernel_term
from regraft.runtime.tracing.step_graph import Step

_RECURRENT_ROLES = {2: "recurrent", 3: "biases", 5: "state", 6: "cell", 7: "peepholes"}
_LETTERS = "abcdefghijklmnopqrstuvwx"


def kernel_layer(side: Side, step: Step, inflate: bool) -> Layer | None:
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
