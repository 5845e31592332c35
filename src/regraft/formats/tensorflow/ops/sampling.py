"""Random numbers. They have TensorFlow's distributions, but are other draws, whatever the seeds."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import DType
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import loop
from regraft.graph.formulas import Term, smaller, where
from regraft.ops import sampling
from regraft.ops.operands import Integers


def _draw(g: Builder, node: Node, op: str, shape: Integers, dtype: DType) -> Term:
    node.ignore("seed", "seed2")
    return sampling.draw(g, op, shape, dtype)


@tensorflow_op("RandomUniform")
def uniform(g: Builder, node: Node, shape: Value) -> Value:
    node.ignore("seed", "seed2")
    return sampling.uniform(g, shape, node.attr("dtype"))


@tensorflow_op("RandomUniformInt")
def uniform_integers(g: Builder, node: Node, shape: Value, low: Value, high: Value) -> Value:
    count = Term(g, g.cast(high, np.int64)) - g.cast(low, np.int64)
    fraction = _draw(g, node, "RandomUniformLike", shape, np.dtype(np.float64))
    offset = smaller((fraction * count.cast(np.float64)).cast(np.int64), count - 1)
    return (offset + g.cast(low, np.int64)).cast(g.dtype(low)).value


@tensorflow_op("RandomStandardNormal")
def normal(g: Builder, node: Node, shape: Value) -> Value:
    return _draw(g, node, "RandomNormalLike", shape, node.attr("dtype")).cast(node.attr("dtype")).value


@tensorflow_op("TruncatedNormal")
def truncated_normal(g: Builder, node: Node, shape: Value) -> Value:
    """What lies two deviations out is drawn again."""

    def any_outside(state: list[Value]) -> Value:
        return (abs(Term(g, state[0])).op("ReduceMax", keepdims=0) >= 2).value

    def redraw(state: list[Value]) -> list[Value]:
        return [where(abs(Term(g, state[0])) < 2, state[0], normal(g, node, shape)).value]

    return loop(g, [normal(g, node, shape)], any_outside, redraw)[0]


@tensorflow_op("RandomShuffle")
def shuffle(g: Builder, node: Node, x: Value) -> Value:
    count = [g.size(x, 0) if g.rank(x) else 1]
    keys = _draw(g, node, "RandomUniformLike", count, np.dtype(np.float64))
    return g.op("Gather", x, g.ops("TopK", 2, keys.value, g.ints(count))[1]) if g.rank(x) else x


@tensorflow_op("Multinomial")
def multinomial(g: Builder, node: Node, logits: Value, count: Value) -> Value:
    node.ignore("seed", "seed2")
    return g.cast(sampling.multinomial(g, logits, count), node.attr("output_dtype", np.int64))
