"""Arithmetic on each element, casts, complex numbers and random numbers."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import DType
from regraft.core.errors import RegraftError
from regraft.formats.tflite import tflite_op
from regraft.formats.tflite.ops.activations import clamped
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import sampling, spectra
from regraft.ops.checks import same_shape
from regraft.ops.elementwise import elementwise, fold
from regraft.ops.quantisation import fake_quantise
from regraft.ops.shapes import unsqueeze
from regraft.ops.sizes import entries

_ELEMENTWISE = {
    name: name.lower()
    for names in (
        "ABS ATAN2 CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD LOG MAXIMUM MINIMUM NEG POW RSQRT SIGN SIN SQRT SQUARE",
        "SQUARED_DIFFERENCE EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR",
        "BITWISE_XOR RIGHT_SHIFT",
    )
    for name in names.split()
} | {
    "ROUND": "rint",
    "SELECT_V2": "where",
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MAXIMUM": "maximum",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_MULTIPLY": "mul",
}


def output_dtype(node: Node, slot: int = 0) -> DType:
    dtype: DType = node.attr("output_dtypes")[slot]
    return dtype


@tflite_op(*_ELEMENTWISE)
def on_each(g: Builder, node: Node, *xs: Value) -> Value:
    return elementwise(g, _ELEMENTWISE[node.op], *xs)


@tflite_op("ADD", "DIV", "MUL", "SUB")
def arithmetic(g: Builder, node: Node, a: Value, b: Value) -> Value:
    if g.dtype(a).kind == "c":
        node.choice("fused_activation_function", "NONE")
        return spectra.complex_arithmetic(g, node.op.lower(), a, b)
    return clamped(g, node, elementwise(g, node.op.lower(), a, b))


@tflite_op("ADD_N")
def add_all(g: Builder, node: Node, *xs: Value) -> Value:
    same_shape(g, *xs)
    return fold(g, "add", xs)


@tflite_op("SELECT")
def select(g: Builder, node: Node, condition: Value, yes: Value, no: Value) -> Value:
    """A vector picks whole rows, where broadcasting would pick columns."""
    flags = unsqueeze(g, condition, range(1, g.rank(yes))) if g.rank(condition) == 1 else condition
    return g.op("Where", flags, yes, no)


@tflite_op("DENSIFY", "QUANTIZE")
def unchanged(g: Builder, node: Node, x: Value) -> Value:
    """The reader fills in a sparse tensor, and the front end rounds each result to its grid."""
    return x


@tflite_op("CAST", "DEQUANTIZE")
def cast(g: Builder, node: Node, x: Value) -> Value:
    return spectra.cast(g, x, output_dtype(node))


@tflite_op("BITCAST")
def bitcast(g: Builder, node: Node, x: Value) -> Value:
    source, target = g.dtype(x), output_dtype(node)
    if source != target and not (source.kind in "iu" and target.kind in "iu" and source.itemsize == target.itemsize):
        raise RegraftError(f"it is not supported from {source} to {target}", "only between integers of one width")
    return g.cast(x, target)


@tflite_op("FAKE_QUANT")
def fake_quantisation(g: Builder, node: Node, x: Value) -> Value:
    node.choice("narrow_range", False)
    return fake_quantise(g, x, node.attr("min"), node.attr("max"), bits=node.attr("num_bits"), narrow=False)


@tflite_op("RFFT2D")
def real_fourier(g: Builder, node: Node, x: Value, lengths: Value) -> Value:
    return spectra.real_fourier(g, x, entries(g, lengths, 2))


@tflite_op("COMPLEX_ABS", "IMAG", "REAL")
def from_complex(g: Builder, node: Node, z: Value) -> Value:
    return spectra.magnitude(g, z) if node.op == "COMPLEX_ABS" else spectra.parts_of(g, z)[node.op == "IMAG"]


@tflite_op("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
def random_numbers(g: Builder, node: Node, shape: Value) -> Value:
    node.ignore("seed", "seed2")
    dtype = np.dtype(np.float32)
    if node.op == "RANDOM_UNIFORM":
        return sampling.uniform(g, shape, dtype)
    return sampling.draw(g, "RandomNormalLike", shape, dtype).value


@tflite_op("MULTINOMIAL")
def multinomial(g: Builder, node: Node, logits: Value, count: Value) -> Value:
    node.ignore("seed", "seed2")
    return g.cast(sampling.multinomial(g, logits, count), output_dtype(node))
