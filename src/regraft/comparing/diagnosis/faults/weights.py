"""Weights that were copied with the wrong axes, into the wrong place, or not at all."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Trial, computed, moved, redo, together
from regraft.comparing.diagnosis.faults.activations import is_slope
from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor
from regraft.core.transforms import Flip, Invertible, Reshape, Shape, Transpose
from regraft.runtime.tracing.step_graph import AFFINE, WEIGHTY, Step

_SMALL = 2000  # elements of a kernel, below which a trial costs less than ruling it out
_PEERS = 64  # the nearest layers of the same shape
_BATCH_NORM = ("", "scale", "shift", "mean", "variance")
# In x * k + (shift - mean * k), with k = scale / sqrt(variance + epsilon): a weight's user, and the users of that.
_SPELT_OUT = {
    ("Add", "Sqrt"): "the variance",
    ("Mul", "Mul", "Mul"): "the scale",
    ("Mul", "Sub"): "the mean",
    ("Sub", "Add"): "the shift",
}


def kernel_axes(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op not in ("Conv", "ConvTranspose") or step.inputs[1] in lab.graph.varying:
        return
    kernel = lab.value(step.inputs[1])
    for steps, finding, fix in _kernel_mistakes(kernel.shape, lab.mirrored):
        wrong = _view(steps, kernel)
        if _may_hold(lab, step, wrong) and not np.array_equal(wrong.ravel(), kernel.ravel()):
            make = redo(step, {1: partial(transformed, steps)})
            yield Trial("kernel-transposed", make, f"the port's kernel {finding}", fix)


def _kernel_mistakes(shape: Shape, mirrored: bool) -> Iterator[tuple[Sequence[Invertible], str, str]]:
    """The transforms that make the wrong kernel, the finding and the fix."""
    space = tuple(range(2, len(shape)))
    named = {(1, 0, *space): ("input and output axes", "0, 1")}
    if len(space) == 2:
        named[0, 1, 3, 2] = "height and width", "2, 3"
    orders = dict.fromkeys([*named, *itertools.islice(itertools.permutations(range(len(shape))), 120)])
    transposes = list(map(Transpose, orders))
    for wrong in (each for each in transposes if each.result(shape) == shape):
        if wrong.axes in named:
            which, numbers = named[wrong.axes]
            finding = f"has its {which} exchanged"
            fix = f"exchange the kernel's {which} (in PyTorch, weight.transpose({numbers}))"
        else:
            finding, back = "has its axes in another order", wrong if mirrored else wrong.inverse(shape)
            fix = f"permute the kernel, with its channel axes first, by {back.axes}"
        yield [wrong], finding, fix
    yield [Flip(space)], "is mirrored in space", "flip the weight along each axis of space"
    reshaped = "was reshaped where it had to be transposed", "permute the source's kernel, and do not reshape it"
    yield from (([each], *reshaped) for each in transposes if each.result(shape) != shape)
    yield [Reshape((*shape[2:], *shape[1::-1])), Transpose((len(shape) - 1, len(space), *range(len(space))))], *reshaped


def transformed(steps: Sequence[Invertible], weight: Array) -> Array:
    """The transformed values, in the weight's own shape."""
    return _view(steps, weight).reshape(weight.shape)


def _view(steps: Sequence[Invertible], weight: Array) -> Array:
    return reduce(lambda tensor, step: step.apply(tensor), steps, Tensor.of(weight)).numpy()


def _may_hold(lab: Lab, step: Step, kernel: Array) -> bool:
    """False if the other side's next convolutions of this shape show that they have other kernels.

    Only the largest channels' directions are compared, since a folded BatchNorm scales each channel.
    """
    shape, graph = lab.value(step.inputs[1]).shape, lab.theirs.graph
    names = [x.inputs[1] for x in lab.their_steps if x.op == step.op == "Conv" and x.inputs[1] not in graph.varying]
    theirs = [other for other in map(lab.theirs.value, names) if other.shape == shape]
    width = kernel.size // shape[0]
    if not theirs or kernel.size < _SMALL or width < 8:
        return True
    for other in theirs:
        rows = other.reshape(-1, width)
        row = int(np.abs(rows[:, :8]).sum(axis=1).argmax())
        a, b = rows[row].astype(np.float64), kernel.flat[row * width : (row + 1) * width].astype(np.float64)
        if abs(a @ b) >= 0.95 * np.linalg.norm(a) * np.linalg.norm(b):
            return True
    return False


def matrix_axes(lab: Lab, step: Step) -> Iterator[Trial]:
    """The matrix as the step gets it and, if that is another, as it is stored."""
    if step.op not in ("Einsum", "Gather", "Gemm", "Loop", "MatMul"):
        return
    direct = [name for name in step.inputs if name and name not in lab.graph.varying and step.op != "Loop"]
    for name in dict.fromkeys([*direct, *lab.graph.weights(step)]):
        weight = lab.value(name)
        for cut in range(1, weight.ndim) if weight.dtype.kind not in "iub" else ():
            sizes = math.prod(weight.shape[:cut]), math.prod(weight.shape[cut:])
            finding = "the port's matrix was reshaped where it had to be transposed"
            fix = "transpose the source's matrix, and do not reshape it"
            if sizes[0] == sizes[1]:
                finding, fix = "the port's square matrix is transposed", "transpose the weight"
            for view in dict.fromkeys([sizes, sizes[::-1]]) if min(sizes) > 1 else ():
                wrong = partial(transformed, [Reshape(view), Transpose((1, 0))])
                yield Trial("kernel-transposed", computed(name, wrong), finding, fix)


def swapped_within(lab: Lab, step: Step) -> Iterator[Trial]:
    """Two weights of one layer, such as BatchNorm's mean and variance."""
    chain = lab.graph.chain(step)
    names = {name: _role(lab, each, name) for each in chain for name in lab.graph.weights(each)}
    own = lab.graph.weights(step)
    for one, other in itertools.combinations(names, 2):
        if one in own and _form(lab, one) == _form(lab, other):
            yield _exchange([one], [other], names[one], names[other])


def swapped_layers(lab: Lab, step: Step) -> Iterator[Trial]:
    """All the weights of a layer, with or without its bias and its BatchNorm."""
    graph = lab.graph
    if not graph.weights(step):
        return
    chain, peers = graph.chain(step), [other for other in _nearest(lab, step) if other.op == step.op]
    for length in range(1, len(chain) + 1):
        own = list(dict.fromkeys(name for each in chain[:length] for name in graph.weights(each)))
        forms, tried = [_form(lab, name) for name in own], 0
        for peer in peers:
            theirs = list(dict.fromkeys(name for each in graph.chain(peer)[:length] for name in graph.weights(each)))
            if tried < _PEERS and theirs != own and [_form(lab, name) for name in theirs] == forms:
                tried += 1
                if step.op != "Conv" or _may_hold(lab, step, lab.value(peer.inputs[1])):
                    one, other = lab.layer(step.output), lab.layer(peer.output)
                    yield _exchange(own, theirs, f"the weights of {one}", f"those of {other}")


def swapped_alone(lab: Lab, step: Step) -> Iterator[Trial]:
    """One weight, with any other of its shape. A layer's only weight is a matter for `swapped_layers`."""
    for name in lab.graph.weights(step) if len(lab.graph.weights(step)) > 1 or step.op not in WEIGHTY else ():
        others = ((peer, other) for peer in _nearest(lab, step) for other in lab.graph.weights(peer))
        fitting = ((peer, other) for peer, other in others if other != name and _form(lab, other) == _form(lab, name))
        for peer, other in itertools.islice(fitting, _PEERS):
            one = f"{_role(lab, step, name)} of {lab.layer(step.output)}"
            two = f"{_role(lab, peer, other)} of {lab.layer(peer.output)}"
            if step.op != "Conv" or name != step.inputs[1] or _may_hold(lab, step, lab.value(other)):
                yield _exchange([name], [other], one, two)


def not_loaded(lab: Lab, step: Step) -> Iterator[Trial]:
    """Vectors that kept their initial zeros or ones."""
    if lab.mirrored or step.op == "PRelu" or is_slope(lab, step):
        return
    vectors = [name for name in lab.graph.weights(step) if len(_form(lab, name)) == 1]
    groups = [{name: fresh} for name in vectors for fresh in (0, 1)]
    if step.op == "BatchNormalization" and set(step.inputs[1:]) <= set(vectors):
        initial = list(zip(step.inputs[1:], (1, 0, 0, 1), strict=True))
        groups += [dict(initial[2:]), dict(initial[:2]), dict(initial)]
    for group in groups:
        make = together(*(computed(name, partial(np.full_like, fill_value=x)) for name, x in group.items()))
        told = " and ".join(_role(lab, step, name) for name in group)
        finding = f"the port has {' and '.join(map(str, group.values()))} for {told}"
        yield Trial("missing-weights", make, finding, f"copy {told} from the source", omits=True)


def _exchange(ours: Sequence[str], others: Sequence[str], one: str, other: str) -> Trial:
    make = moved(dict(zip([*ours, *others], [*others, *ours], strict=True)))
    return Trial("swapped-weights", make, f"in place of {one}, the port has {other}", f"exchange {one} and {other}")


def _form(lab: Lab, name: str) -> tuple[int, ...]:
    return tuple(size for size in lab.graph.stored[name].shape if size != 1)


def _nearest(lab: Lab, step: Step) -> list[Step]:
    graph = lab.graph
    others = [other for other in graph.steps if other is not step and other.output in graph.varying]
    return sorted(others, key=lambda other: abs(graph.place[other] - graph.place[step]))


def _role(lab: Lab, step: Step, name: str) -> str:
    if step.op == "BatchNormalization" and name in step.inputs:
        return f"the {_BATCH_NORM[step.inputs.index(name)]}"
    if step.op in ("Conv", "ConvTranspose", "Gemm") and name in step.inputs:
        return "the bias" if step.inputs.index(name) == 2 else "the kernel"
    if step.op in AFFINE and any(each.op == "Sqrt" for each in lab.graph.fixed_steps(step)):
        user = lab.graph.users(name)[0]
        return _SPELT_OUT.get((user.op, *sorted(x.op for x in lab.graph.users(user.output))), name)
    if step.op in ("Add", "Mul") and name in step.inputs and len(_form(lab, name)) == 1:
        return "the bias" if step.op == "Add" else "the scale"
    return name
