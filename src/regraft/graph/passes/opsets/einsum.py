"""Einsum as Transposes and MatMuls, two operands at a time."""

import functools
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.einsum_equations import labels_of, subscripts_of
from regraft.graph.formulas import compute
from regraft.graph.passes.rewriting import Results


@dataclass(frozen=True)
class _Operand:
    value: Value
    labels: Sequence[str]


def by_products(g: Builder, node: ir.Node, *inputs: Value) -> Results:
    """None for a diagonal."""
    left, right = subscripts_of(node.attributes["equation"].as_string())
    if any(x.shape is None for x in (*inputs, *node.outputs)):
        return None
    operands = [_Operand(x, labels_of(text, g.rank(x))) for text, x in zip(left, inputs, strict=True)]
    if any(len(set(each.labels)) < len(each.labels) for each in operands):
        return None
    wanted, result = labels_of(right, g.rank(node.outputs[0])), operands[0]
    for index, other in enumerate(operands[1:], 2):
        result = _product(g, result, other, {*wanted, *(label for each in operands[index:] for label in each.labels)})
    return [_arranged(g, _summed(g, result, wanted), wanted)]


def _summed(g: Builder, x: _Operand, kept: Collection[str]) -> _Operand:
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    value = g.op("ReduceSum", x.value, axes, keepdims=0) if axes else x.value
    return _Operand(value, [label for label in x.labels if label in kept])


def _arranged(g: Builder, x: _Operand, labels: Sequence[str]) -> Value:
    return g.transpose(x.value, [x.labels.index(label) for label in labels]) if len(labels) > 1 else x.value


def _sizes(g: Builder, x: _Operand, labels: Sequence[str]) -> list[int | Value]:
    return [g.size(x.value, x.labels.index(label)) for label in labels]


def _matrices(g: Builder, x: _Operand, batch: list[str], rows: list[str], columns: list[str]) -> Value:
    counts = [
        compute(g, lambda *sizes: functools.reduce(operator.mul, sizes, 1), *_sizes(g, x, group))
        for group in (rows, columns)
    ]
    return g.op("Reshape", _arranged(g, x, batch + rows + columns), g.ints([*_sizes(g, x, batch), *counts]))


def _product(g: Builder, a: _Operand, b: _Operand, kept: set[str]) -> _Operand:
    a, b = _summed(g, a, {*kept, *b.labels}), _summed(g, b, {*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    y = g.op("MatMul", _matrices(g, a, batch, rows, inner), _matrices(g, b, batch, inner, columns))
    sizes = [*g.sizes(y)[:-2], *_sizes(g, a, rows), *_sizes(g, b, columns)]
    return _Operand(g.op("Reshape", y, g.ints(sizes)), batch + rows + columns)
