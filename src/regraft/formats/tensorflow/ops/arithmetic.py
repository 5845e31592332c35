"""Element-wise arithmetic, comparisons, logic and casts."""

import re

from regraft.core.dataflow import Node
from regraft.core.dtypes import STRING, is_float
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import spectra
from regraft.ops.checks import require_finite, same_shape
from regraft.ops.elementwise import elementwise, fold, select_rows
from regraft.ops.ordering import bucketise

_ELEMENTWISE = {
    name: re.sub("(?<=.)(?=[A-Z])", "_", name).lower()  # FloorDiv is floor_div
    for names in (
        "Abs Add Ceil ClipByValue Div DivNoNan Floor FloorDiv FloorMod Maximum Minimum Mul MulNoNan Neg Pow Reciprocal",
        "Rint Rsqrt Sign Sqrt Square SquaredDifference Sub TruncateDiv TruncateMod Xdivy",
        "Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Digamma Erf Erfc Exp Expm1 Lgamma Log Log1p Sin Sinh Tan",
        "Xlog1py Xlogy Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual LogicalAnd LogicalNot LogicalOr",
        "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift",
    )
    for name in names.split()
} | {
    "AddV2": "add",
    "Inv": "reciprocal",
    "Invert": "bitwise_not",
    "Mod": "truncate_mod",
    "RealDiv": "div",
    "Round": "rint",
    "SelectV2": "where",
}

tensorflow_op.functions({"Select": select_rows})


@tensorflow_op(*_ELEMENTWISE)
def on_each(g: Builder, node: Node, *xs: Value) -> Value:
    return elementwise(g, _ELEMENTWISE[node.op], *xs)


@tensorflow_op("AddN", "AccumulateNV2")
def add_all(g: Builder, node: Node, *xs: Value) -> Value:
    node.ignore("shape")
    same_shape(g, *xs)
    return fold(g, "add", xs)


@tensorflow_op("Equal", "NotEqual")
def equal(g: Builder, node: Node, a: Value, b: Value) -> Value:
    if not node.attr("incompatible_shape_error", True) and a.shape is not None and b.shape is not None:
        pairs = zip(g.shape(a)[::-1], g.shape(b)[::-1], strict=False)
        if any(len({m, n} - {None, 1}) == 2 for m, n in pairs):
            return g.constant(node.op == "NotEqual")
    return elementwise(g, "equal" if node.op == "Equal" else "not_equal", a, b)


@tensorflow_op("ApproximateEqual")
def approximately_equal(g: Builder, node: Node, a: Value, b: Value) -> Value:
    return g.op("Less", g.op("Abs", g.op("Sub", a, b)), node.attr("tolerance", 1e-5))


@tensorflow_op("Cast")
def cast(g: Builder, node: Node, x: Value) -> Value:
    source, target = g.dtype(x), node.attr("DstT")
    if source != target and STRING in (source, target):
        raise RegraftError("TensorFlow cannot cast strings")
    if node.attr("Truncate", False) and is_float(source) and is_float(target) and target.itemsize <= source.itemsize:
        node.choice("Truncate", False)
    return spectra.cast(g, x, target)


@tensorflow_op("Bucketize")
def bucketize(g: Builder, node: Node, x: Value) -> Value:
    return bucketise(g, x, node.attr("boundaries"))


@tensorflow_op("CheckNumerics", "CheckNumericsV2")
def check_numerics(g: Builder, node: Node, x: Value) -> Value:
    return require_finite(g, x, node.attr("message", ""))
