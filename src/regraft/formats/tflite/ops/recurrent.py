"""The fused recurrent ops. Each gives its outputs, and then the new value of each of its states.

They are spelt out as loops: ONNX's LSTM cannot clip its cell, which the converter asks of every Keras LSTM. The product
with the input is taken for all steps at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.grid import Grid
from regraft.formats.tflite import tflite_op
from regraft.formats.tflite.ops.activations import FUSED
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, plain
from regraft.ops.dense import dense
from regraft.ops.normalisation import standardise
from regraft.ops.operands import ranked, within
from regraft.ops.quantisation import rounded
from regraft.ops.recurrent import scan_steps
from regraft.ops.shapes import reshape
from regraft.ops.slicing import END, part, reverse

Optional = Value | None
Activation = Callable[[Term], Term]

_GATES = "ifgo"  # the order of an LSTM's inputs of each kind
_LSTM_WEIGHTS = 17
_GATE_LIMIT = 8  # of a 16-bit number with 12 bits behind the point


class _Cell(Protocol):
    def sums(self, g: Builder, x: Value, extra: Optional) -> list[Value]:
        """What does not depend on the states. `extra` is a second input, which has kernels of its own."""

    def step(self, g: Builder, sums: Sequence[Value], states: Sequence[Value]) -> list[Value]:
        """The new states. The first is the output."""


def _activation(node: Node) -> Activation:
    return FUSED[node.choice("fused_activation_function", *FUSED)]


def _given(x: Optional, what: str) -> Value:
    if x is None:
        raise RegraftError(f"it has no {what}")
    return x


def _product(g: Builder, x: Value, kernel: Optional, bias: Optional = None) -> Term:
    """Kernels are (out, in)."""
    return Term(g, dense(g, x, g.transpose(_given(kernel, "kernel"), [1, 0]), bias))


def _clipped(x: Term, limit: float) -> Term:
    return x.op("Clip", -limit, limit) if limit > 0 else x


@dataclass(frozen=True)
class _Plain:
    """`extra_kernel` is for the second input."""

    activation: Activation
    kernel: Optional
    recurrent_kernel: Optional
    bias: Optional
    extra_kernel: Optional = None

    def sums(self, g: Builder, x: Value, extra: Optional) -> list[Value]:
        total = _product(g, x, self.kernel, self.bias)
        return [(total if extra is None else total + _product(g, extra, self.extra_kernel)).value]

    def step(self, g: Builder, sums: Sequence[Value], states: Sequence[Value]) -> list[Value]:
        return [self.activation(_product(g, states[0], self.recurrent_kernel) + sums[0]).value]


class _Lstm:
    """Its states are the output and the cell. With no input gate, the cell takes in as much as it forgets."""

    def __init__(
        self,
        node: Node,
        weights: Sequence[Optional],
        *,
        norms: Sequence[Optional] = (),
        extra_kernels: Sequence[Optional] = (),
        grids: Sequence[Grid | None] = (),
    ) -> None:
        self._activation = _activation(node)
        self._grids = dict(zip(("output", "cell", *_GATES, "hidden"), grids, strict=False))
        self._cell_clip, self._projection_clip = node.attr("cell_clip"), node.attr("proj_clip")
        self._is_diagonal = node.attr("diagonal_recurrent_tensors", False)
        self._kernels, self._recurrent = _by_gate(_GATES, weights[:4]), _by_gate(_GATES, weights[4:8])
        self._peepholes, self._biases = _by_gate("ifo", weights[8:11]), _by_gate(_GATES, weights[11:15])
        self._projection, self._projection_bias = weights[15:_LSTM_WEIGHTS]
        self._norms, self._extra_kernels = _by_gate(_GATES, norms), _by_gate(_GATES, extra_kernels)
        if not self._kernels.keys() == self._recurrent.keys() >= set("fgo"):
            raise RegraftError("it lacks the kernels of a gate")

    def sums(self, g: Builder, x: Value, extra: Optional) -> list[Value]:
        """With layer normalisation, the bias is added after that."""
        totals = []
        for gate, kernel in self._kernels.items():
            total = _product(g, x, kernel, None if gate in self._norms else self._biases.get(gate))
            totals.append(total if extra is None else total + _product(g, extra, self._extra_kernels.get(gate)))
        return [self._saturated(gate, total).value for gate, total in zip(self._kernels, totals, strict=True)]

    def _saturated(self, gate: str, total: Term) -> Term:
        """The integer kernel holds a gate's sum in 16 bits, and saturates after each term."""
        if self._grids.get("cell") is None:
            return total
        grid = self._grids.get(gate) if gate in self._norms else None
        return total.op("Clip", *(grid.ends if grid else (-_GATE_LIMIT, _GATE_LIMIT)))

    def step(self, g: Builder, sums: Sequence[Value], states: Sequence[Value]) -> list[Value]:
        by_gate, (output, old) = dict(zip(self._kernels, sums, strict=True)), states

        def total(gate: str, cell: Value) -> Term:
            kernel = self._recurrent[gate]
            y = (Term(g, output) * kernel if self._is_diagonal else _product(g, output, kernel)) + by_gate[gate]
            y = self._saturated(gate, y)
            if gate in self._peepholes:
                y = self._saturated(gate, y + Term(g, cell) * self._peepholes[gate])
            if gate not in self._norms:
                return y
            normal = Term(g, standardise(g, y.value, [-1], eps=1e-8)[0])
            return normal * self._norms[gate] + _given(self._biases.get(gate), "bias")

        keep = total("f", old).op("Sigmoid")
        write = total("i", old).op("Sigmoid") if "i" in by_gate else 1 - keep
        cell = _clipped(keep * old + write * self._activation(total("g", old)), self._cell_clip).value
        cell = rounded(g, cell, self._grids.get("cell"))
        shown = total("o", cell).op("Sigmoid") * self._activation(Term(g, cell))
        if self._projection is not None:
            hidden = rounded(g, shown.value, self._grids.get("hidden"))
            shown = _clipped(_product(g, hidden, self._projection, self._projection_bias), self._projection_clip)
        return [rounded(g, shown.value, self._grids.get("output")), cell]


def _by_gate(gates: str, weights: Sequence[Optional]) -> dict[str, Value]:
    """An empty tensor stands for an absent one in old files."""
    pairs = zip(gates, weights, strict=False)
    return {gate: x for gate, x in pairs if x is not None and 0 not in Builder.shape(x)}


def _for_batch(g: Builder, state: Optional, batch: int | Value) -> Value:
    """A state is stored for the batch size that the file declares, which for a dynamic one is 1."""
    state = _given(state, "state")
    if g.rank(state) == 2 and isinstance(batch, int) and g.shape(state)[0] == batch:
        return state
    rows = state if g.rank(state) == 2 else reshape(g, state, [batch, -1])
    return g.declare(g.op("Expand", rows, g.ints([batch, 1])), (None, g.shape(rows)[1]))


def _scan(
    g: Builder,
    node: Node,
    cell: _Cell,
    x: Value,
    states: Sequence[Optional],
    extra: Optional = None,
    *,
    backwards: bool = False,
) -> list[Value]:
    """The outputs of all steps, and then the last states. An input of two axes is one step."""
    if g.rank(x) == 2:
        after = cell.step(g, cell.sums(g, x, extra), [_for_batch(g, state, g.size(x, 0)) for state in states])
        return [after[0], *after]
    time = 0 if node.attr("time_major", True) else 1
    sums, steps = cell.sums(g, ranked(g, x, 3), extra), g.size(x, time)
    sums = [reverse(g, total, [time]) if backwards else total for total in sums]
    first = [_for_batch(g, state, g.size(x, 1 - time)) for state in states]

    def step(index: Value, before: list[Value]) -> list[Value]:
        after = cell.step(g, [g.op("Gather", total, index, axis=time) for total in sums], before)
        after = [g.declare(y, g.shape(old)) for y, old in zip(after, first, strict=True)]
        return [*after, after[0]]

    if steps == 0:
        raise RegraftError("its input has no steps")
    last, (outputs,) = scan_steps(g, steps, first, step)
    outputs = g.declare(outputs, (g.shape(x)[time], *g.shape(first[0])))
    return [g.transpose(reverse(g, outputs, [0]) if backwards else outputs, [time, 1 - time, 2]), *last]


def _both_ways(
    g: Builder,
    node: Node,
    cells: Sequence[_Cell],
    x: Value,
    states: Sequence[Sequence[Optional]],
    extra: Optional,
    *,
    crossed: bool,
) -> list[Value]:
    """A second input is added to the first if it has kernels, and is otherwise what the backward cell reads."""
    added, behind = (extra, x) if crossed else (None, extra or x)
    ahead, *forward_states = _scan(g, node, cells[0], x, states[0], added)
    back, *backward_states = _scan(g, node, cells[1], behind, states[1], added, backwards=True)
    outputs = [g.op("Concat", ahead, back, axis=2)] if node.attr("merge_outputs") else [ahead, back]
    return [*outputs, *forward_states, *backward_states]


@tflite_op("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def plain_layer(
    g: Builder, node: Node, x: Value, kernel: Value, recurrent: Value, bias: Value, state: Value
) -> list[Value]:
    return _scan(g, node, _Plain(_activation(node), kernel, recurrent, bias), x, [state])


@tflite_op("BIDIRECTIONAL_SEQUENCE_RNN")
def plain_layer_both_ways(g: Builder, node: Node, x: Value, *inputs: Optional) -> list[Value]:
    """Each way has three weights and a state. The second input and its two kernels follow."""
    extra, *extra_kernels = _filled(inputs, 8, 11)[8:]
    ways = inputs[:4], inputs[4:8]
    cells = [_Plain(_activation(node), w[0], w[1], w[2], more) for w, more in zip(ways, extra_kernels, strict=True)]
    return _both_ways(g, node, cells, x, [way[3:] for way in ways], extra, crossed=extra_kernels[0] is not None)


@tflite_op("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(g: Builder, node: Node, x: Value, *inputs: Optional) -> list[Value]:
    """After the weights come the two states, and then the scales of layer normalisation."""
    node.choice("kernel_type", "FULL")
    rest = _filled(inputs, 19, 23)[_LSTM_WEIGHTS:]
    cell = _Lstm(node, inputs, norms=rest[2:], grids=node.attr("inner_grids"))
    return _scan(g, node, cell, x, rest[:2])


@tflite_op("BIDIRECTIONAL_SEQUENCE_LSTM")
def lstm_both_ways(g: Builder, node: Node, x: Value, *inputs: Optional) -> list[Value]:
    """After the weights of both ways come their states, the second input, and its kernels."""
    rest = _filled(inputs, 38, 47)[2 * _LSTM_WEIGHTS :]
    extra, extra_kernels = rest[4], (rest[5:9], rest[9:])
    cells = [_Lstm(node, inputs[way * _LSTM_WEIGHTS :], extra_kernels=extra_kernels[way]) for way in (0, 1)]
    return _both_ways(g, node, cells, x, [rest[:2], rest[2:4]], extra, crossed=extra_kernels[0][1] is not None)


def _filled(inputs: Sequence[Optional], least: int, most: int) -> list[Optional]:
    """The inputs after the first, with None for those at the end that an older file lacks."""
    within("the number of inputs", len(inputs) + 1, least + 1, most + 1)
    return [*inputs, *[None] * (most - len(inputs))]


@tflite_op("SVDF")
def svdf(g: Builder, node: Node, x: Value, kernel: Value, taps: Value, bias: Optional, state: Value) -> list[Value]:
    """Each filter remembers its last few features, and weighs them by `taps`. A unit is the sum of `rank` filters."""
    batch, (filters, memory) = g.size(ranked(g, x, 2), 0), g.sizes(ranked(g, taps, 2))
    (grid,) = node.attr("inner_grids")
    past = part(g, reshape(g, _for_batch(g, state, batch), [batch, filters, memory]), 2, 1, END)
    window = Term(g, past).op("Concat", g.op("Unsqueeze", rounded(g, _product(g, x, kernel).value, grid), [2]), axis=2)
    rank = within("rank", node.attr("rank"), 1, 1 << 16)
    by_filter = reshape(g, (window * taps).op("ReduceSum", [2]).value, [batch, -1, rank])
    y = Term(g, by_filter).op("ReduceSum", [2], keepdims=0)
    y, activation = y if bias is None else y + bias, _activation(node)
    is_integer = node.attr("output_dtypes")[0].kind == "i"  # that kernel only clamps to the range of its output
    return [plain(y if is_integer else activation(y)), reshape(g, window.value, [batch, -1])]
