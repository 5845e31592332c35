"""Recurrent layers: one ONNX step for each layer of the stack, with the gates put in ONNX's order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from regraft.core.gates import ONNX_GATES, PYTORCH_GATES, gate_order
from regraft.runtime.recording.aten_ops.table import RULES, OnnxOp, Record, Spelling, aten_op, like
from regraft.runtime.recording.tensors import TorchTensor

_CELLS = {"lstm": ("LSTM", None), "gru": ("GRU", None), "rnn_tanh": ("RNN", "Tanh"), "rnn_relu": ("RNN", "Relu")}


def _stack(
    kind: str,
    x: TorchTensor,
    hx: TorchTensor | Sequence[TorchTensor],
    params: Sequence[TorchTensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    record: Record,
    batch_first: bool = False,
    batch_sizes: TorchTensor | None = None,
    **_: object,
) -> Spelling:
    """A packed sequence is padded, and its lengths go to each layer. Projections are left to PyTorch's composition."""
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if len(params) != num_layers * directions * each or (train and dropout):
        return None
    x, finals, lengths = x.transpose(0, 1) if batch_first else x, [], None
    if batch_sizes is not None:
        x, real = _padded(x, batch_sizes)
        lengths = real.sum(0).int()
    for layer in range(num_layers):
        own = params[layer * directions * each :][: directions * each]
        states = [h[layer * directions : (layer + 1) * directions] for h in (hx if kind == "lstm" else [hx])]
        one = _RecurrentLayer(kind, x, lengths, states, own)
        y, *last = record(one.onnx_op(), one.results)
        x = y.transpose(1, 2).flatten(2) if bidirectional else y.squeeze(1)
        finals.append(last)
    if batch_sizes is not None:
        x = x.reshape(-1, x.shape[2]).index_select(0, real.reshape(-1).nonzero().reshape(-1))
    return x.transpose(0, 1) if batch_first else x, *(torch.cat(parts) for parts in zip(*finals, strict=True))


def _padded(data: TorchTensor, batch_sizes: TorchTensor) -> tuple[TorchTensor, TorchTensor]:
    """A packed sequence as (steps, batch, ...), and which of those are real. The padding holds any values."""
    batch = int(batch_sizes[0])
    real = (torch.arange(batch) < batch_sizes.unsqueeze(1)).to(data.device)
    return data.index_select(0, real.reshape(-1).cumsum(0) - 1).reshape(-1, batch, *data.shape[1:]), real


@aten_op("_pad_packed_sequence")
def unpacked(
    data: TorchTensor, batch_sizes: TorchTensor, batch_first: bool, padding_value: float, total_length: int, **_: object
) -> Spelling:
    if total_length > len(batch_sizes) or data.ndim != 2:
        return None
    x, real = _padded(data, batch_sizes)
    x = torch.where(real.unsqueeze(2), x, like(x, padding_value))
    return x.transpose(0, 1) if batch_first else x, real.sum(0)


@dataclass(frozen=True)
class _RecurrentLayer:
    """One layer of a stack of the PyTorch op `kind`, with its inputs."""

    kind: str
    x: TorchTensor
    lengths: TorchTensor | None
    states: Sequence[TorchTensor]
    params: Sequence[TorchTensor]

    def onnx_op(self) -> OnnxOp:
        (op, activation), directions = _CELLS[self.kind], len(self.states[0])
        order, each = gate_order(PYTORCH_GATES[op], ONNX_GATES[op]), len(self.params) // directions
        blocks = [weight.chunk(len(order)) for weight in self.params]
        weights = [torch.cat([gates[place] for place in order]) for gates in blocks]
        kernel, recurrent, *biases = (torch.stack(weights[at::each]) for at in range(each))
        return OnnxOp(
            op,
            *(self.x, kernel, recurrent, torch.cat(biases, 1) if biases else None, self.lengths, *self.states),
            hidden_size=self.states[0].shape[-1],
            direction="bidirectional" if directions == 2 else "forward",
            linear_before_reset=1 if op == "GRU" else None,
            activations=activation and [activation] * directions,
        )

    def results(self) -> Sequence[TorchTensor]:
        """As ONNX lays them out."""
        directions, start = len(self.states[0]), self.states if self.kind == "lstm" else self.states[0]
        run, has_biases = getattr(torch, self.kind), len(self.params) == 4 * directions
        settings = self.params, has_biases, 1, 0.0, False, directions == 2
        if self.lengths is None:
            y, *last = run(self.x, start, *settings, False)
        else:
            packed = pack_padded_sequence(self.x, self.lengths.cpu())
            y, *last = run(packed.data, packed.batch_sizes, start, *settings)
            y, _ = pad_packed_sequence(packed._replace(data=y))
        return y.unflatten(2, (directions, -1)).transpose(1, 2), *last


RULES.update({kind: partial(_stack, kind) for kind in _CELLS})
