"""What a recurrent layer does at each step. ONNX's own ops serve where they can, and a loop where they cannot."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from regraft.core.errors import RegraftError
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.activations import hard_sigmoid_slope
from regraft.formats.keras.ops.convolution import channels_of, stored_kernel
from regraft.formats.keras.ops.windows import convolution_window, padded_window
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.convolution import convolve
from regraft.ops.dense import dense
from regraft.ops.joining import split
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.recurrent import recurrent_layer, scan_steps
from regraft.ops.shapes import full, reshape, unsqueeze
from regraft.ops.sizes import Size, product
from regraft.ops.slicing import part

_ONNX_ACTIVATIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu", "hard_sigmoid": "HardSigmoid"}
_USUAL = {"ifgo": ["Sigmoid", "Tanh", "Tanh"], "zrn": ["Sigmoid", "Tanh"], "h": ["Tanh"]}


class Cell(ABC):
    """One cell over one sequence, `xs`, in which time comes first. `gates` is the order of its weights' blocks."""

    def __init__(self, g: Builder, layer: LayerCall, xs: Value) -> None:
        layer.ignore("unit_forget_bias", "implementation", "consume_less", "use_bias")
        layer.refuse_training("dropout", "recurrent_dropout")
        self.g, self.layer, self.xs = g, layer, xs
        self.gates = "ifgo" if "LSTM" in layer.op else "zrn" if "GRU" in layer.op else "h"
        self.state_names = "hc" if "LSTM" in layer.op else "h"

    @property
    @abstractmethod
    def state_sizes(self) -> list[Size]:
        """Of each of its states, without the batch."""

    @abstractmethod
    def run(self, states: Sequence[Value | None], lengths: Value | None) -> list[Value]:
        """The results of all steps, and then the states after `lengths` steps. None stands for zeros, or for all."""

    def zeros(self) -> Value:
        return full(self.g, [self.g.size(self.xs, 1), *self.state_sizes], 0, self.layer.dtype)

    def _activate(self, x: Term) -> Term:
        return Term(self.g, self.layer.activate(x.value, default="tanh"))

    def _gate(self, x: Term) -> Term:
        return Term(self.g, self.layer.activate(x.value, "recurrent_activation", "sigmoid"))

    def _blocks(self, x: Value) -> list[Term]:
        return [Term(self.g, block) for block in split(self.g, x, len(self.gates), axis=self._channel_axis)]

    @property
    def _channel_axis(self) -> int:
        return -1

    def _lstm_step(self, sums: Value, cell: Value) -> list[Value]:
        write, keep, candidate, show = self._blocks(sums)
        new = self._gate(keep) * cell + self._gate(write) * self._activate(candidate)
        return [(self._gate(show) * self._activate(new)).value, new.value]

    @abstractmethod
    def _step(self, terms: Value, states: Sequence[Value]) -> list[Value]:
        """The new states. `terms` are what this step's input adds to the gates."""

    def _scan(self, terms: Value, states: Sequence[Value | None], lengths: Value | None) -> list[Value]:
        g, first = self.g, [self.zeros() if state is None else state for state in states]
        limits = None if lengths is None else Term(g, unsqueeze(g, lengths, range(1, g.rank(first[0]))))

        def step(time: Value, old: list[Value]) -> list[Value]:
            new = self._step(g.op("Gather", terms, time), old)
            if limits is not None:
                new = [where(limits > time, *pair).value for pair in zip(new, old, strict=True)]
            new = [g.declare(state, g.shape(start)) for state, start in zip(new, first, strict=True)]
            return [*new, new[0]]

        last, (ys,) = scan_steps(g, g.size(terms, 0), first, step)
        return [ys, *last]


class DenseCell(Cell):
    """An LSTM, a GRU or a SimpleRNN. Its kernels are kept as (gates * units, in)."""

    def __init__(self, g: Builder, layer: LayerCall, xs: Value) -> None:
        super().__init__(g, layer, xs)
        (self.units,) = layer.sizes("units", 1)
        width, is_gru = len(self.gates) * self.units, self.gates == "zrn"
        kernel, recurrent = self._joined("kernel", g.shape(xs)[2]), self._joined("recurrent_kernel", self.units)
        bias = self._joined("bias") if layer.has("bias") or layer.has(f"{self.gates[0]}/bias") else None
        is_cudnn = bias is not None and g.shape(bias) == (2 * width,)
        self.reset_after = is_gru and bool(layer.attr("reset_after", layer.op == "CuDNNGRU"))
        if is_cudnn:  # Each gate's block is stored as its transpose would lie in memory.
            kernel, recurrent = self._from_cudnn(kernel), self._from_cudnn(recurrent)
        self.kernel, self.recurrent = g.transpose(kernel, [1, 0]), g.transpose(recurrent, [1, 0])
        self.biases: list[Value] = [] if bias is None else [bias]
        if bias is not None and (is_cudnn or self.reset_after):
            both = reshape(g, bias if is_cudnn else layer.weight("bias", (2, width)), [2 * width])
            self.biases = [part(g, both, 0, 0, width), part(g, both, 0, width, 2 * width)]
        elif layer.has("bias"):
            layer.weight("bias", (width,))
        if is_cudnn and is_gru and not self.reset_after:
            raise RegraftError("its weights are those of a CuDNNGRU, which needs reset_after=True")

    def _joined(self, role: str, *rows: int | None) -> Value:
        """Keras 1 has a weight for each gate."""
        if self.layer.has(role):
            return self.layer.weight(role, (*rows, len(self.gates) * self.units) if rows else None)
        blocks = (self.layer.weight(f"{gate}/{role}", (*rows, self.units)) for gate in self.gates)
        return self.g.op("Concat", *blocks, axis=-1)

    def _from_cudnn(self, kernel: Value) -> Value:
        g, rows, gates = self.g, self.g.size(kernel, 0), len(self.gates)
        blocks = g.transpose(reshape(g, kernel, [rows, gates, self.units]), [1, 0, 2])
        return g.transpose(reshape(g, blocks, [gates * self.units, rows]), [1, 0])

    @property
    def state_sizes(self) -> list[Size]:
        return [self.units]

    def _onnx_activations(self) -> list[str] | None:
        """None if ONNX has no name for one of them."""
        own = self.layer.activation_name(default="tanh")
        gate = None if self.gates == "h" else self.layer.activation_name("recurrent_activation", "sigmoid")
        names = {"ifgo": [gate, own, own], "zrn": [gate, own], "h": [own]}[self.gates]
        found = [_ONNX_ACTIVATIONS[name] for name in names if name in _ONNX_ACTIVATIONS]
        return found if len(found) == len(names) and self.layer.dtype.itemsize == 4 else None

    def run(self, states: Sequence[Value | None], lengths: Value | None) -> list[Value]:
        g = self.g
        if (activations := self._onnx_activations()) is None:
            terms = dense(g, self.xs, g.transpose(self.kernel, [1, 0]), self.biases[0] if self.biases else None)
            return self._scan(terms, states, lengths)
        hard = activations.count("HardSigmoid")
        weights = [unsqueeze(g, weight, [0]) for weight in (self.kernel, self.recurrent, *self.biases)]
        ys, *last = recurrent_layer(
            g,
            self.xs,
            *weights,
            gates=self.gates,
            states=[None if state is None else unsqueeze(g, state, [0]) for state in (*states, None)[:2]],
            lengths=lengths,
            activations=None if activations == _USUAL[self.gates] else activations,
            alphas=[hard_sigmoid_slope(self.layer)] * hard or None,
            betas=[0.5] * hard or None,
            reset_after=self.reset_after,
        )
        return [g.op("Squeeze", ys, [1]), *(g.op("Squeeze", state, [0]) for state in last)]

    def _step(self, terms: Value, states: Sequence[Value]) -> list[Value]:
        g, h, kernel = self.g, states[0], self.g.transpose(self.recurrent, [1, 0])
        recurred = dense(g, h, kernel, self.biases[1] if len(self.biases) > 1 else None)
        if self.gates == "ifgo":
            return self._lstm_step(g.op("Add", terms, recurred), states[1])
        if self.gates == "h":
            return [self._activate(Term(g, terms) + recurred).value]
        new, past = self._blocks(terms), self._blocks(recurred)
        update, reset = self._gate(new[0] + past[0]), self._gate(new[1] + past[1])
        kept = reset * past[2] if self.reset_after else (reset * h) @ part(g, kernel, 1, 2 * self.units, 3 * self.units)
        return [(update * h + (1 - update) * self._activate(new[2] + kept)).value]


class ConvolutionCell(Cell):
    """A ConvLSTM. The input's convolution is done for all steps at once."""

    def __init__(self, g: Builder, layer: LayerCall, xs: Value) -> None:
        super().__init__(g, layer, xs)
        window, (self.filters,) = convolution_window(layer), layer.sizes("filters", 1)
        steps, batch, *sample = g.sizes(xs)
        x = reshape(g, xs, [product(g, [steps, batch]), *sample])
        kernel = self._kernel("kernel", window.kernel, channels_of(g, layer, x, window.rank))
        biases = [layer.weight(role) for role in ("bias", *(f"{gate}/bias" for gate in self.gates)) if layer.has(role)]
        bias = g.declare(g.op("Concat", *biases, axis=0), (4 * self.filters,)) if biases else None
        terms = convolve(g, x, kernel, bias, window=window, layout=layer.layout, kernel_layout="oihw")
        self.terms = reshape(g, terms, [steps, batch, *g.sizes(terms)[1:]])
        self.recurrent = self._kernel("recurrent_kernel", window.kernel, self.filters)
        self.window = padded_window(layer, window.kernel, "same")

    def _kernel(self, role: str, size: tuple[int, ...], inputs: int | None) -> Value:
        if self.layer.has(role):
            return stored_kernel(self.g, self.layer, role, size, inputs, 4 * self.filters)
        roles = (f"{gate}/{role}" for gate in self.gates)
        blocks = (stored_kernel(self.g, self.layer, own, size, inputs, self.filters) for own in roles)
        return self.g.op("Concat", *blocks, axis=0)

    @property
    def _channel_axis(self) -> int:
        return 1 if self.layer.layout is CHANNELS_FIRST else -1

    @property
    def state_sizes(self) -> list[Size]:
        sizes = self.g.sizes(self.terms)[2:]
        sizes[min(self._channel_axis, 0)] = self.filters
        return sizes

    def run(self, states: Sequence[Value | None], lengths: Value | None) -> list[Value]:
        return self._scan(self.terms, states, lengths)

    def _step(self, terms: Value, states: Sequence[Value]) -> list[Value]:
        layout = self.layer.layout
        recurred = convolve(self.g, states[0], self.recurrent, window=self.window, layout=layout, kernel_layout="oihw")
        return self._lstm_step(self.g.op("Add", terms, recurred), states[1])
