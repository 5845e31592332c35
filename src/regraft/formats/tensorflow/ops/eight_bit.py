"""The ops that the graph transform `quantize_nodes` puts in place of float ones. Each gives the same integers."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops import convolutions, pooling, products, resizing
from regraft.formats.tensorflow.ops.levels import Range, single, wide
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, round_away, smaller, where
from regraft.ops.checks import require
from regraft.ops.layout import CHANNELS_LAST
from regraft.ops.operands import integer
from regraft.ops.quantisation import clamp
from regraft.ops.resize import image_size, taps
from regraft.ops.shapes import reshape_to, unsqueeze
from regraft.ops.windows import padded

_INT32, _UINT8 = np.dtype(np.int32), np.dtype(np.uint8)


def _ranges(g: Builder, a: Value, b: Value, ends: tuple[Value, ...]) -> tuple[Range, Range]:
    return Range.of(g, a, *ends[:2]), Range.of(g, b, *ends[2:])


def _range_of_product(a: Range, b: Range) -> Range:
    step = (a.high - a.low) / a.steps * ((b.high - b.low) / b.steps)
    return Range(step * -(2.0**31), step * 2.0**31, _INT32)


def _centred(x: Value, own: Range) -> Term:
    return single(Term(own.low.g, x)) - single(own.zero)


def _exact_product(multiply: Callable[[Value], Value], b: Term) -> Term:
    """A float32 sum is exact up to 2^24. With the digits of one factor split in two, the sums stay far below that."""
    high = (b / 16).op("Round")
    upper, lower = (Term(b.g, multiply(digits.value)).cast(np.int32) for digits in (high, b - high * 16))
    return upper * 16 + lower


@tensorflow_op("QuantizedMatMul")
def matmul(g: Builder, node: Node, a: Value, b: Value, *ends: Value) -> list[Value]:
    first, second = _ranges(g, a, b, ends)
    left = require(g, _centred(a, first).value, "a range is empty", *(x.high > x.low for x in (first, second)))
    sums = _exact_product(functools.partial(products.matmul, g, node, left), _centred(b, second))
    return _range_of_product(first, second).results(sums)


@tensorflow_op("QuantizedConv2D")
def convolution(g: Builder, node: Node, x: Value, kernel: Value, *ends: Value) -> list[Value]:
    """The padding is the level of 0. If every value is negative, that lies past 255 and TensorFlow wraps it around."""
    node.choice("out_type", _INT32)
    node.choice("dilations", [1, 1, 1, 1])
    first, second = _ranges(g, x, kernel, ends)
    window, layout = convolutions.geometry(node, g.sizes(g.declare(kernel, (None,) * 4)))
    padding = where(first.zero < 0, 0, first.zero % 256 - first.zero)
    image = padded(g, layout.enter(g, _centred(x, first).value, 4), window, single(padding).value)

    def convolve(digits: Value) -> Value:
        y = g.op("Conv", image, g.transpose(digits, [3, 2, 0, 1]), kernel_shape=window.kernel, strides=window.strides)
        return layout.leave(g, y)

    return _range_of_product(first, second).results(_exact_product(convolve, _centred(kernel, second)))


@tensorflow_op("QuantizedMul")
def multiply(g: Builder, node: Node, a: Value, b: Value, *ends: Value) -> list[Value]:
    first, second = _ranges(g, a, b, ends)
    y = _centred(a, first).cast(np.int32) * _centred(b, second).cast(np.int32)
    return _range_of_product(first, second).results(y)


@tensorflow_op("QuantizedBiasAdd")
def bias_add(g: Builder, node: Node, x: Value, bias: Value, *ends: Value) -> list[Value]:
    node.choice("out_type", _INT32)
    first, second = _ranges(g, x, bias, ends)
    reach = larger(larger(first.high, -first.low), larger(second.high, -second.low)) * 2**17
    total = Range(-reach, reach, _INT32)
    shift = total.levels(second.reals(bias)) + total.level(0.0).cast(np.int32)
    return total.results(total.levels(first.reals(x)) + shift)


@tensorflow_op("QuantizedAdd")
def add(g: Builder, node: Node, a: Value, b: Value, *ends: Value) -> list[Value]:
    """Levels 0 and 1 are converted, and the others follow from them. An operand of one value is converted whole."""
    first, second = _ranges(g, a, b, ends)
    reach = larger(abs(smaller(first.low, second.low)), abs(larger(first.high, second.high))) * 2**14
    total = Range(-reach, reach, _INT32)

    def converted(x: Value, own: Range, alone: Term) -> Term:
        zero, one = (total.level(own.real(Term(g, g.constant(level))), clamped=False) for level in (0, 1))
        stepped = clamp(zero + Term(g, x).cast(np.int64) * (one - zero), total.lowest, total.highest)
        if (known := g.known(alone.value)) is not None and not known:
            return stepped
        return where(alone, total.level(own.real(Term(g, x))), stepped)

    a_alone, b_alone = (Term(g, x).op("Size") == 1 for x in (a, b))
    y = converted(a, first, a_alone) + converted(b, second, b_alone & ~a_alone)
    return total.results(Term(g, require(g, y.value, "a range is empty", *(x.high > x.low for x in (first, second)))))


@tensorflow_op("QuantizedBatchNormWithGlobalNormalization")
def batch_norm(g: Builder, node: Node, *operands: Value) -> list[Value]:
    node.choice("out_type", _INT32)
    triples = (operands[at : at + 3] for at in range(0, 15, 3))
    x, mean, variance, beta, gamma = (Range.of(g, *triple).real(Term(g, triple[0])) for triple in triples)
    scale = 1 / (variance + node.attr("variance_epsilon")).op("Sqrt")
    scale = scale * gamma if node.attr("scale_after_normalization") else scale
    reach = Term(g, g.constant(2.0**20))
    total = Range(-reach, reach, _INT32)
    x, factor, offset, one = (total.level(real).cast(np.int32) for real in (x, scale, -mean * scale + beta, 1.0))
    return total.results(x * factor / one + offset)


@tensorflow_op("QuantizedRelu", "QuantizedRelu6")
def relu(g: Builder, node: Node, x: Value, *ends: Value) -> list[Value]:
    node.attr("out_type", None)  # it has kernels only for the input's
    own, y = Range.of(g, x, *ends), Term(g, x)
    y = larger(y, own.level(0.0).like(y))
    return own.results(smaller(y, own.level(6.0).like(y)) if node.op == "QuantizedRelu6" else y)


@tensorflow_op("QuantizedMaxPool")
def max_pool(g: Builder, node: Node, x: Value, *ends: Value) -> list[Value]:
    return Range.of(g, x, *ends).results(Term(g, pooling.max_pool(g, node, g.cast(x, np.float32))))


@tensorflow_op("QuantizedAvgPool")
def average_pool(g: Builder, node: Node, x: Value, *ends: Value) -> list[Value]:
    """The mean is rounded down. Half of its least fraction is added first, lest a whole number come out just short."""
    mean = Term(g, pooling.average_pool(g, node, g.cast(x, np.float32)))
    return Range.of(g, x, *ends).results((mean + 0.5 / int(np.prod(node.attr("ksize")))).op("Floor"))


@tensorflow_op("QuantizedReshape")
def reshape(g: Builder, node: Node, x: Value, shape: Value, *ends: Value) -> list[Value]:
    return Range.of(g, x, *ends).results(Term(g, reshape_to(g, x, shape)))


@tensorflow_op("QuantizedConcat")
def concat(g: Builder, node: Node, axis: Value, *operands: Value) -> list[Value]:
    count = len(operands) // 3
    xs, ranges = operands[:count], [Range.of(g, *operands[index::count]) for index in range(count)]
    low = smaller(functools.reduce(smaller, (own.low for own in ranges)), 0)
    total = Range(low, functools.reduce(larger, (own.high for own in ranges)), g.dtype(xs[0]))
    parts = (
        where((own.low == total.low) & (own.high == total.high), g.cast(x, np.int32), total.levels(own.reals(x))).value
        for x, own in zip(xs, ranges, strict=True)
    )
    return total.results(Term(g, g.op("Concat", *parts, axis=integer(g, axis, "the axis"))))


@tensorflow_op("QuantizedResizeBilinear")
def resize(g: Builder, node: Node, x: Value, size: Value, *ends: Value) -> list[Value]:
    """In fixed point, with seven bits after the point."""
    if g.dtype(x) != _UINT8:
        raise RegraftError("it is supported only on quint8")
    layout = CHANNELS_LAST
    image = Term(g, layout.enter(g, g.cast(x, np.int32), 4))
    for axis, new in reversed(list(enumerate(image_size(g, size), 2))):
        (before, _), (after, weight) = taps(g, g.size(image.value, axis), new, "linear", resizing.coordinates_of(node))
        assert weight is not None
        first, second = (image.op("Gather", cells, axis=axis) for cells in (before, after))
        share = unsqueeze(g, (weight * 128).cast(np.int32).value, [1][: 3 - axis])
        image = first * 128 + (second - first) * share if axis == 3 else first + (second - first) / 128 * share
    return Range.of(g, x, *ends).results(Term(g, layout.leave(g, ((image + 64) / 128).value)))


@tensorflow_op("RequantizationRange")
def used_range(g: Builder, node: Node, x: Value, *ends: Value) -> list[Value]:
    low, high = (Range.of(g, x, *ends).real(Term(g, x).op(op, keepdims=0)) for op in ("ReduceMin", "ReduceMax"))
    return [smaller(low, 0).value, high.value]


def _shift_right(x: Term, bits: int) -> Term:
    unit = 1 << bits
    return (x - x % unit) / unit


@tensorflow_op("Requantize")
def requantise(g: Builder, node: Node, x: Value, *ends: Value) -> list[Value]:
    """From 32 bits to 8, in fixed point with 16 bits after the point."""
    node.choice("out_type", _UINT8)
    old, new = Range.of(g, x, *ends[:2]), replace(Range.of(g, x, *ends[2:]), dtype=_UINT8)
    span = wide(new.high - new.low)

    def fixed(numerator: Term | int) -> Term:
        return where(span == 0, 0, numerator / span)

    scale = fixed(wide(old.high - old.low) * (255 * 2**16)).cast(np.int64)
    centre = ((old.low + old.high) / 2 * single(fixed(255)) * 2**16).cast(np.int64)
    shift = centre - round_away(fixed(wide(new.low) * 255 * 2**16)).cast(np.int64) + 2**15
    shift = Term(g, require(g, shift.value, "the range must hold 0 or lie below it", (new.low <= 0) & (span >= 0)))
    return new.results(clamp(_shift_right(_shift_right(Term(g, x).cast(np.int64) * scale, 32) + shift, 16), 0, 255))


@tensorflow_op("QuantizeDownAndShrinkRange")
def shrink(g: Builder, node: Node, x: Value, *ends: Value) -> list[Value]:
    return requantise(g, node, x, *ends, *used_range(g, node, x, *ends))
