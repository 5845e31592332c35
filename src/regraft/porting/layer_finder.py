"""Read a trace as layers. Each use of a weight belongs to one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from regraft.porting import affine_terms
from regraft.porting.kernel_layers import kernel_layer
from regraft.porting.layers import Layer, weights_of
from regraft.porting.side import MOVES, Side
from regraft.porting.tails import with_tail
from regraft.porting.terms import aligned_term, flat_term, spread_axes
from regraft.runtime.tracing.step_graph import Step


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
        layer = _layer_at(side, step, inflate)
        for found in [layer] if layer else _operands(side, step, weighted):
            if not _is_constant(side, found):
                layers.append(found)
                taken.update(found.steps)
    return [_described(side, layer) for layer in layers]


def _layer_at(side: Side, step: Step, inflate: bool) -> Layer | None:
    """None if the step's weights are mere operands."""
    layer = kernel_layer(side, step, inflate) or _multiplied_out_norm(side, step) or _affine(side, step)
    if layer is None or (layer.is_lone and _summands(side, layer.terms["shift"].name)):
        return None
    return with_tail(side, layer) if layer.kind in ("product", "affine") and step.op != "PRelu" else layer


def _described(side: Side, layer: Layer) -> Layer:
    """With a variance, its buffers are those of a BatchNorm. Others may be constants, such as a mask."""
    weights = {role: [side.origins[x] for x in side.weights_in(term.name)] for role, term in layer.terms.items()}
    buffers = (role for role, listed in weights.items() if not any(weight.trained for weight in listed))
    name = next(iter(weights.values()))[0].name
    return replace(layer, name=name, optional=frozenset(() if "variance" in weights else buffers))


def _is_constant(side: Side, layer: Layer) -> bool:
    """Such as the sines of a rotation, which come from a stored list of frequencies."""
    moved = all(side.ops_before(term.name) <= MOVES for term in layer.terms.values())
    return not moved and _described(side, layer).is_optional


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
