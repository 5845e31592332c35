"""TensorFlow spells a dilated convolution as SpaceToBatchND, a plain convolution, and BatchToSpaceND.

All three are built as they stand, so each can be fetched. The last then finds the other two behind its input, and
builds one dilated convolution in their place; what nobody reads is dropped.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import Array
from regraft.formats.tensorflow.ops.convolutions import convolution
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, static_shape
from regraft.graph.numpy_ops import REARRANGING, evaluate
from regraft.lower.dataflow.tensor_lists import Item

_SPREADS = ("SpaceToBatch", "SpaceToBatchND")
_GATHERS = ("BatchToSpace", "BatchToSpaceND")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")

Call = tuple[Node, Sequence[Value]]


class Dilations:
    def __init__(self) -> None:
        self._calls: dict[Value, Call] = {}

    def improved(self, g: Builder, node: Node, inputs: Sequence[Item], results: Sequence[Item | None]) -> Value | None:
        """Is shown every node that is built, and returns a plainer form of its result if there is one."""
        call = node, [x for x in inputs if isinstance(x, Value)]
        if node.op in _GATHERS:
            return self._dilated(g, call)
        follows = node.op in (*_CONVOLUTIONS, "ExpandDims", "Squeeze") and call[1][0] in self._calls
        if (follows or node.op in _SPREADS) and isinstance(results[0], Value):
            self._calls.setdefault(results[0], call)
        return None

    def _chain(self, g: Builder, gather: Call) -> list[Call]:
        """The three calls that end in `gather`, or the five of a convolution over one axis. Otherwise it is empty."""
        chain = [gather]
        while chain[0][0].op not in _SPREADS and len(chain) < 5 and chain[0][1][0] in self._calls:
            chain.insert(0, self._calls[chain[0][1][0]])
        ops = [node.op for node, _ in chain]
        if ops[0] not in _SPREADS or ops[len(ops) // 2] not in _CONVOLUTIONS:
            return []
        if ops[1::2] == ["ExpandDims", "Squeeze"]:
            added, dropped = g.known(chain[1][1][1]), chain[3][0].attrs.get("squeeze_dims")
            return chain if added in (1, -3) and dropped in ([1], [-3]) else []
        return chain if len(ops) == 3 else []

    def _dilated(self, g: Builder, gather: Call) -> Value | None:
        if not (chain := self._chain(g, gather)):
            return None
        (conv, (wide, kernel)), (x, *_, paddings), flat = chain[len(chain) // 2], chain[0][1], len(chain) == 5
        block = _block(g, chain[0])
        if block is None or block != _block(g, gather) or len(block) != g.rank(x) - 2 or not _is_plain(conv):
            return None
        net = g.op("Sub", g.cast(paddings, np.int64), g.cast(gather[1][-1], np.int64))
        if (known := _Sums(g).constant(net)) is not None:
            if known.min() < 0:
                return None
            net = g.constant(known)
        with g.layer(conv.name, conv.op):
            whole = [0] * (g.rank(wide) - len(block))
            pads = g.ints([*whole, g.op("Gather", net, 0, axis=1), *whole, g.op("Gather", net, 1, axis=1)])
            x = g.channels_first(g.op("Unsqueeze", x, [1]) if flat else x)
            dilated = replace(conv, attrs={**conv.attrs, "dilations": [1, *[1] * flat, *block, 1]})
            y = convolution(g, dilated, g.channels_last(g.op("Pad", x, pads)), kernel)
        return g.op("Squeeze", y, [1]) if flat else y


class _Sums:
    """Integers as sums of unknowns. At a dynamic size the paddings and the crops share a term, which cancels.

    Each unknown stands as a huge power of two, so that plain integer arithmetic keeps the terms apart.
    """

    _UNIT = 1 << 80

    def __init__(self, g: Builder) -> None:
        self._g, self._next = g, self._UNIT
        self._sums: dict[Value, Array] = {}

    def constant(self, x: Value) -> Array | None:
        sums = self._of(x, depth=24)
        return sums.astype(np.int64) if sums.size and np.abs(sums).max() < self._UNIT >> 20 else None

    def _of(self, x: Value, depth: int) -> Array:
        if x not in self._sums:
            found = self._g.known(x)
            found = self._computed(x, depth) if found is None and depth else found
            if found is None:
                found = np.empty(static_shape(x) or () if self._g.known_sizes(x) is not None else 0, object)
                for index in range(found.size):
                    found.flat[index], self._next = self._next, self._next * self._UNIT
            self._sums[x] = found.astype(object)
        return self._sums[x]

    def _computed(self, x: Value, depth: int) -> Array | None:
        node = x.producer()
        if node is None or node.op_type not in ("Add", "Sub", "Cast", *REARRANGING) or len(node.outputs) != 1:
            return None
        moved = len(node.inputs) if node.op_type in ("Add", "Concat", "Sub") else 1
        inputs = [y for y in node.inputs if y is not None and self._g.known_sizes(y) is not None]
        fixed = [self._g.known(y) for y in inputs[moved:]]
        if len(inputs) != len(node.inputs) or any(y is None for y in fixed):
            return None
        sums = [self._of(y, depth - 1) for y in inputs[:moved]]
        results = sums if node.op_type == "Cast" else evaluate(node.op_type, [*sums, *fixed], attributes_of(node))
        return results[0] if results else None


def _block(g: Builder, call: Call) -> list[int] | None:
    node, inputs = call
    sizes = g.known(inputs[1]) if node.op.endswith("ND") else np.full(2, node.attr("block_size"))
    return None if sizes is None else [int(size) for size in sizes]


def _is_plain(conv: Node) -> bool:
    steps = {*conv.attr("strides"), *conv.attr("dilations", [])}
    return steps == {1} and conv.attr("padding") == "VALID" and conv.attr("data_format", "NHWC") in ("NHWC", "NDHWC")
