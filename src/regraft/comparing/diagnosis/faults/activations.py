"""An activation that is another, missing or one too many.

Frameworks spell GELU or swish out in several steps. So an activation is any run of element-wise steps on one tensor,
and it gets its name from what it computes.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Make, Trial, computed, redo
from regraft.core.dtypes import Array, is_float
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import Step

Function = Callable[[Array], Array]

_BENDING = frozenset(
    "Celu Clip Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Max Min Mish PRelu Relu Selu Sigmoid Softplus Softsign "
    "Tanh ThresholdedRelu Where".split()
)
_ELEMENTWISE = _BENDING | frozenset("Abs Add Cast Div Greater Identity Less Log Mul Neg Pow Reciprocal Sub".split())
_LONGEST = 60  # steps in one activation
_SLOPES = (0.01, 0.1, 0.2, 0.3)
_NONE = "none"
_SAMPLE = 4096  # values by which an activation is named


def another(lab: Lab, step: Step) -> Iterator[Trial]:
    for start in _starts(lab, step):
        x, y = lab.value(start), lab.value(step.output)
        if not is_float(y.dtype) or x.shape != y.shape:
            continue
        places = np.append(np.arange(0, x.size, max(1, x.size // _SAMPLE) | 1), [x.argmin(), x.argmax()])
        functions = _functions(lab, step, x)
        errors = {name: measures.error(y.flat[places], _apply(f, x.flat[places])) for name, f in functions.items()}
        own = min(errors, key=lambda name: max(errors[name], 5e-7))
        own = own if errors[own] < max(1e-5, measures.resolution(y.dtype)) else _unlisted(lab, step)
        for name, function in functions.items():
            if errors[name] > 5e-7 and name != own and (not lab.fitting or lab.may_give(function, x)):
                yield _in_place_of(lab, computed(step.output, partial(_apply, function), start), own, name)


def extra(lab: Lab, name: str) -> Iterator[Trial]:
    """For all that read a tensor, or for one of them, as in the branch of a residual block."""
    if lab.mirrored:
        return
    x, after, readers = lab.value(name), lab.layer(name), lab.graph.readers(name)
    functions = {told: f for told, f in _functions(lab, None, x).items() if told != _NONE and lab.may_give(f, x)}
    for told, function in (functions | _softmaxes(x, [1, -1] if name in lab.graph.outputs else [])).items():
        finding = f"the port applies {told} after {after}, and the source does not"
        fix, apply = f"remove the {told}, which is this layer or comes just before it", partial(_apply, function)
        yield Trial("activation", computed(name, apply), finding, fix)
        for reader in (each for each in readers if len(readers) > 1 and each.output in lab.scope):
            yield Trial("activation", redo(reader, {reader.inputs.index(name): apply}), finding, fix)


def softmax(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op not in ("Softmax", "LogSoftmax"):
        return
    x, y = lab.value(step.inputs[0]), lab.value(step.output)
    functions = _softmaxes(x, list(range(x.ndim))) | {"sigmoid": _sigmoid, _NONE: lambda x: x}
    own = min(functions, key=lambda name: measures.error(y, _apply(functions[name], x)))
    for name in (name for name in functions if name != own):
        yield _in_place_of(lab, computed(step.output, partial(_apply, functions[name]), step.inputs[0]), own, name)


def _in_place_of(lab: Lab, make: Make, own: str, other: str) -> Trial:
    if other == _NONE:
        return lab.lacking("activation", make, own)
    return lab.setting("activation", make, "the activation", own, other)


def _unlisted(lab: Lab, step: Step) -> str:
    sloped = any(is_slope(lab, maker) for maker in lab.graph.in_order(lab.graph.parents(step.output)))
    return "PReLU" if sloped or step.op == "PRelu" else f"that of {lab.layer(step.output)}"


def _starts(lab: Lab, step: Step) -> list[str]:
    """The tensors of which the step's result is an activation. A part of a swish or a GELU is none."""
    graph = lab.graph
    parents, readers = graph.parents(step.output), graph.readers(step.output)
    alone = parents if step.op in _BENDING and len(parents) == 1 else []
    if any(len(graph.parents(reader.output)) > 1 and run_starts(lab, reader) for reader in readers):
        return [] if step.op in ("HardSigmoid", "Sigmoid") else alone
    goes_on = all(_is_elementwise(lab, reader) and len(graph.parents(reader.output)) == 1 for reader in readers)
    if goes_on and len(parents) == 1 and step.output not in graph.outputs:
        return alone
    return list(dict.fromkeys([*run_starts(lab, step), *alone]))


def run_starts(lab: Lab, step: Step) -> list[str]:
    """Each tensor from which element-wise steps alone, one of them bending, lead to this one. The earliest is first."""
    graph = lab.graph
    starts: list[str] = []
    waiting, bends = {step.output}, False
    for _ in range(_LONGEST):
        latest = max(waiting, key=graph.position)
        if latest not in graph.maker or not _is_elementwise(lab, graph.maker[latest]):
            break
        bends |= graph.op(latest) in _BENDING
        waiting = waiting - {latest} | set(graph.parents(latest))
        if not waiting:
            break
        if len(waiting) == 1 and bends:
            starts = [*waiting, *starts]
    return starts


def _is_elementwise(lab: Lab, step: Step) -> bool:
    fixed = [name for name in step.inputs if name and name not in lab.graph.varying]
    return step.op in _ELEMENTWISE and (is_slope(lab, step) or all(lab.scalar(name) is not None for name in fixed))


def is_slope(lab: Lab, step: Step) -> bool:
    """The product in a PReLU that is spelt out, as Keras does."""
    graph = lab.graph
    rectified = [name for name in graph.parents(step.output) if graph.op(name) == "Relu"]
    return step.op == "Mul" and any(graph.op(each) == "Neg" for name in rectified for each in graph.parents(name))


def _functions(lab: Lab, step: Step | None, x: Array) -> dict[str, Function]:
    """The usual activations, and those with a slope or a bound that fits the extremes of either side's results."""

    def erf(x: Array) -> Array:
        return np.asarray(lab.ours.run(Step("Erf", ("x",), ("y",)), [x.astype(np.float32)])["y"])

    functions: dict[str, Function] = {
        _NONE: lambda x: x,
        "ReLU": lambda x: np.maximum(x, 0),
        "ReLU6": lambda x: np.clip(x, 0, 6),
        "GELU": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
        "GELU's tanh form": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
        "GELU's sigmoid form": lambda x: x * _sigmoid(1.702 * x),
        "SiLU (swish)": lambda x: x * _sigmoid(x),
        "hard swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        "hard swish with slope 0.2": lambda x: x * np.clip(x / 5 + 0.5, 0, 1),
        "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
        "ELU": _elu(1),
        "SELU": lambda x: 1.0507009873554805 * _elu(1.6732632423543772)(x),
        "softplus": lambda x: np.logaddexp(x, 0),
        "softsign": lambda x: x / (1 + np.abs(x)),
        "sigmoid": _sigmoid,
        "hard sigmoid with slope 1/6": lambda x: np.clip(x / 6 + 0.5, 0, 1),
        "hard sigmoid with slope 0.2": lambda x: np.clip(x / 5 + 0.5, 0, 1),
        "tanh": np.tanh,
        "hard tanh": lambda x: np.clip(x, -1, 1),
    }
    functions |= {f"leaky ReLU with slope {slope}": _leaky(slope) for slope in _SLOPES}
    results = [lab.theirs.sketch(name) for name in lab.index.of_size(x.size)[:3] if lab.fitting]
    least, most = float(x.min()), float(x.max())
    for sketch in [*results, *([measures.Sketch(lab.value(step.output))] if step and results else [])]:
        low, high = sketch.summary[:2].tolist()
        if least < low < 0 and math.isclose(high, most, rel_tol=1e-3):
            slope, alpha = _rounded(low / least), _rounded(low / math.expm1(least))
            functions.setdefault(f"leaky ReLU with slope {slope}", _leaky(slope))
            functions.setdefault(f"ELU with alpha {alpha}", _elu(alpha))
        if low == 0 and 0 < high < most:
            functions.setdefault(f"ReLU capped at {_rounded(high)}", _capped(_rounded(high)))
    return functions


def _softmaxes(x: Array, axes: list[int]) -> dict[str, Function]:
    def logarithm(axis: int) -> Function:
        return lambda x: x - np.logaddexp.reduce(x, axis, keepdims=True)

    def plain(axis: int) -> Function:
        return lambda x: np.exp(logarithm(axis)(x.astype(np.float64)))

    real = [axis for axis in dict.fromkeys(axis % x.ndim for axis in axes if x.ndim) if x.shape[axis] > 1]
    over = {axis: f" over the axis of size {x.shape[axis]} (axis {axis})" * (len(real) > 1) for axis in real}
    return {
        f"{name}{over[a]}": make(a) for name, make in (("softmax", plain), ("log-softmax", logarithm)) for a in real
    }


def _apply(function: Function, x: Array) -> Array:
    return np.asarray(function(measures.numeric(x)), x.dtype)


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _leaky(slope: float) -> Function:
    return lambda x: np.where(x > 0, x, slope * x)


def _elu(alpha: float) -> Function:
    return lambda x: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _capped(cap: float) -> Function:
    return lambda x: np.clip(x, 0, cap)
