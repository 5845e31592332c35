"""Find attention in a graph, and read it into one form.

It is a softmax between two products of varying tensors, each a MatMul or an Einsum. What lies between the first product
and the softmax is measured and not parsed: scores of 0 show the mask and the bias, and scores of 1 the scale.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from regraft.comparing.axis_orders import inverse
from regraft.comparing.diagnosis.experiments import Lab
from regraft.comparing.diagnosis.faults.attention import rotary
from regraft.comparing.diagnosis.faults.attention.form import Attention, split
from regraft.core.dtypes import Array, is_float
from regraft.runtime.tracing.measures import MASKED
from regraft.runtime.tracing.step_graph import MOVING, WEIGHTY, Step, StepGraph

_MOST_BETWEEN = 8  # steps after the softmax: dropout, a cast, a guard against NaN
_SPARE_LETTERS = "01234567"  # for the axes that an ellipsis stands for


@dataclass(frozen=True)
class AttentionLayer:
    """`scores` multiplies the queries by the keys, and `context` the tensor `weights` by the values."""

    scores: Step
    softmax: Step
    context: Step
    weights: str

    def read(self, lab: Lab) -> Attention:
        """Raises ValueError if the axes are not those of attention."""
        *operands, result = _letters(lab, self.scores)
        *batch, query, key = list(result)
        (feature,) = set(operands[0]) - set(result)
        names = self.scores.inputs[:: 1 if query in operands[0] else -1]
        sizes = self._batch_and_heads(lab)
        queries, keys = (
            _arranged(lab, self.scores, name, [*batch, position, feature], sizes)
            for name, position in zip(names, (query, key), strict=True)
        )
        (other,) = set(self.context.inputs) - {self.weights}
        batch, _, key, feature = self._context_axes(lab)
        values = _arranged(lab, self.context, other, [*batch, key, feature], sizes)
        turn = _rotary(lab, names[0], queries.shape) if queries.shape == keys.shape else None
        queries, keys = turn.reversed().turn(queries, keys) if turn else (queries, keys)
        factors = [_factor(lab, name) for name in names]
        scale, bias, hidden = self._measured(lab, (*sizes, queries.shape[2], keys.shape[2]))
        return Attention(
            queries / factors[0], keys / factors[1], values, scale * math.prod(factors), bias, hidden, turn
        )

    def written(self, lab: Lab, attention: Attention) -> Array:
        """The result of the form, as the tensor that `context` makes."""
        own, letters = lab.value(self.context.output), _letters(lab, self.context)[2]
        batch, query, _, feature = self._context_axes(lab)
        axes = tuple(map(letters.index, [*batch, query, feature]))
        result = split(attention.result(), self._batch_and_heads(lab)[1])
        return np.asarray(result.reshape([own.shape[axis] for axis in axes]).transpose(inverse(axes)), own.dtype)

    def _context_axes(self, lab: Lab) -> tuple[list[str], str, str, str]:
        """The letters of the batch and the heads, of the queries, of the keys and of the features."""
        *operands, result = _letters(lab, self.context)
        weights, values = operands[:: 1 if self.context.inputs[0] == self.weights else -1]
        (key,), (feature,) = set(weights) - set(result), set(values) - set(weights)
        *_, query = (letter for letter in weights if letter not in values)
        return [letter for letter in weights if letter not in (query, key)], query, key, feature

    def _batch_and_heads(self, lab: Lab) -> tuple[int, int]:
        """Where the two share an axis, the width of the merged heads tells them apart."""
        name, (batch, _, _, feature) = self.context.output, self._context_axes(lab)
        sizes = dict(zip(_letters(lab, self.context)[2], lab.value(name).shape, strict=True))
        count = math.prod(sizes[letter] for letter in batch)
        if len(batch) > 1:
            return sizes[batch[0]], count // sizes[batch[0]]
        while (readers := lab.graph.readers(name)) and readers[0].op in MOVING:
            name = readers[0].output
        heads, rest = divmod(lab.ours.values[name].shape[-1], sizes[feature])
        return (count, 1) if rest or not heads or count % heads else (count // heads, heads)

    def _measured(self, lab: Lab, shape: tuple[int, ...]) -> tuple[float, Array, Array]:
        """The scale, the bias and the mask."""
        scores, logits = self.scores.output, self.softmax.inputs[0]
        zero, one = (
            lab.through({scores: np.full_like(lab.value(scores), fill)}, logits)[logits].reshape(shape)
            for fill in (0, 1)
        )
        hidden = zero.astype(np.float32) < MASKED
        bias = np.where(hidden, 0, zero).astype(np.float32)
        place = np.where(hidden, np.inf, np.abs(bias)).argmin()
        return float(one.flat[place]) - float(zero.flat[place]), _compact(bias), _compact(hidden)


def among(graph: StepGraph, steps: Sequence[Step]) -> Iterator[AttentionLayer]:
    """The layers that hold one of these steps, or whose merged heads one of them reads."""
    near = {step.output for step in steps}
    near |= {graph.root(name) for step in steps for name in graph.parents(step.output)}
    for softmax in (step for step in graph.steps if step.op == "Softmax" and step.output in graph.varying):
        layer = _layer(graph, softmax)
        if layer and not near.isdisjoint(step.output for step in (layer.scores, softmax, layer.context)):
            yield layer


def _layer(graph: StepGraph, softmax: Step) -> AttentionLayer | None:
    before = graph.since_product(softmax.output)
    makers = graph.in_order(parent for name in before for parent in graph.parents(name))
    scores = next((step for step in makers if _is_product(graph, step)), None)
    name = softmax.output
    for _ in range(_MOST_BETWEEN):
        readers = graph.readers(name)
        if context := next((step for step in readers if _is_product(graph, step)), None):
            return AttentionLayer(scores, softmax, context, name) if scores else None
        if not readers or readers[-1].op in WEIGHTY:
            break
        name = readers[-1].output
    return None


def _is_product(graph: StepGraph, step: Step) -> bool:
    return step.op in ("Einsum", "MatMul") and len(step.inputs) == len(set(graph.parents(step.output))) == 2


def _letters(lab: Lab, product: Step) -> list[str]:
    """The axes of its two operands and of its result, as in an Einsum's equation."""
    equation = product.attrs.get("equation", "...ij,...jk->...ik").replace(" ", "")
    names = (*product.inputs, product.output)
    terms = zip(equation.replace("->", ",").split(","), (lab.ours.values[name].ndim for name in names), strict=True)
    return [term.replace("...", _SPARE_LETTERS[len(_SPARE_LETTERS) - (rank - len(term) + 3) :]) for term, rank in terms]


def _arranged(lab: Lab, product: Step, name: str, wanted: Sequence[str], sizes: tuple[int, int]) -> Array:
    """An operand as (batch, heads, positions, features). One that the heads share is repeated."""
    letters = _letters(lab, product)
    own, x = letters[product.inputs.index(name)], lab.value(name)
    lengths = dict(zip(letters[2], lab.value(product.output).shape, strict=True))
    x = x.transpose([own.index(letter) for letter in wanted if letter in own])
    x = np.expand_dims(x, [axis for axis, letter in enumerate(wanted) if letter not in own])
    x = np.broadcast_to(x, (*(lengths[letter] for letter in wanted[:-2]), *x.shape[-2:]))
    return x.reshape(*sizes, *x.shape[-2:]).astype(np.float32)


def _factor(lab: Lab, name: str) -> float:
    """The part of the scale that is applied to the queries or the keys before their product."""
    graph, factor = lab.graph, 1.0
    while graph.op(name := graph.root(name)) in ("Div", "Mul") and len(graph.parents(name)) == 1:
        step = graph.maker[name]
        number = lab.scalar(step.inputs[1]) or (step.op == "Mul" and lab.scalar(step.inputs[0]))
        if not number:
            break
        factor *= number if step.op == "Mul" else 1 / number
        (name,) = graph.parents(name)
    return factor


def _rotary(lab: Lab, queries: str, shape: tuple[int, ...]) -> rotary.Rotary | None:
    """The turn between the earliest tensor that it fits and the queries. Either may have its heads first or last."""
    graph, recorded = lab.graph, lab.ours.values
    names = graph.since_product(queries)
    if not any(graph.op(name) in ("Neg", "RotaryEmbedding", "Sub") for name in names) or shape[2] < 2:
        return None
    names |= {parent for name in names for parent in graph.parents(name)}

    def layouts(name: str) -> list[Array]:
        x = recorded[name].astype(np.float64)
        return [x.reshape(shape), split(x.reshape(shape[0], shape[2], -1), shape[1])]

    fitting = (x for x in graph.varying if x in names and is_float(recorded[x].dtype))
    for name in (name for name in fitting if recorded[name].size == math.prod(shape)):
        for found in filter(None, (rotary.between(x, y) for x in layouts(name) for y in layouts(queries))):
            return found
    return None


def _compact(array: Array) -> Array:
    """With one head for all, if they are alike."""
    return array[:, :1] if (array == array[:, :1]).all() else array
