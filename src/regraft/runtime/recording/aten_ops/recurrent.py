"""Recurrent layers: one ONNX step for each layer of the stack, with the gates put in ONNX's order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from regraft.runtime.recording.aten_ops.table import RULES, OnnxOp, Record, Spelling, aten_op, like
from regraft.runtime.recording.tensors import TorchTensor


@dataclass(frozen=True)
class _Cell:
    """`gates` gives, for each of ONNX's gates, its place among PyTorch's."""

    name: str
    op: str
    gates: tuple[int, ...]
    activation: str | None = None

    def reordered(self, weight: TorchTensor) -> TorchTensor:
        blocks = weight.chunk(len(self.gates))
        return torch.cat([blocks[gate] for gate in self.gates])


def _stack(
    cell: _Cell,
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
        states = [h[layer * directions : (layer + 1) * directions] for h in (hx if cell.op == "LSTM" else [hx])]
        y, *last = record(_onnx_op(cell, x, lengths, states, own), partial(_layer, cell, x, lengths, states, own))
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


def _onnx_op(
    cell: _Cell,
    x: TorchTensor,
    lengths: TorchTensor | None,
    states: Sequence[TorchTensor],
    params: Sequence[TorchTensor],
) -> OnnxOp:
    directions = len(states[0])
    each = len(params) // directions
    kernel, recurrent, *biases = (torch.stack([cell.reordered(w) for w in params[at::each]]) for at in range(each))
    return OnnxOp(
        cell.op,
        *(x, kernel, recurrent, torch.cat(biases, 1) if biases else None, lengths, *states),
        hidden_size=states[0].shape[-1],
        direction="bidirectional" if directions == 2 else "forward",
        linear_before_reset=1 if cell.op == "GRU" else None,
        activations=cell.activation and [cell.activation] * directions,
    )


def _layer(
    cell: _Cell,
    x: TorchTensor,
    lengths: TorchTensor | None,
    states: Sequence[TorchTensor],
    params: Sequence[TorchTensor],
) -> Sequence[TorchTensor]:
    """One layer's results, as ONNX lays them out."""
    directions, start = len(states[0]), states if cell.op == "LSTM" else states[0]
    run, settings = getattr(torch, cell.name), (params, len(params) == 4 * directions, 1, 0.0, False, directions == 2)
    if lengths is None:
        y, *last = run(x, start, *settings, False)
    else:
        packed = pack_padded_sequence(x, lengths.cpu())
        y, *last = run(packed.data, packed.batch_sizes, start, *settings)
        y, _ = pad_packed_sequence(packed._replace(data=y))
    return y.unflatten(2, (directions, -1)).transpose(1, 2), *last


for _cell in (
    _Cell("lstm", "LSTM", (0, 3, 1, 2)),
    _Cell("gru", "GRU", (1, 0, 2)),
    _Cell("rnn_tanh", "RNN", (0,), "Tanh"),
    _Cell("rnn_relu", "RNN", (0,), "Relu"),
):
    RULES[_cell.name] = partial(_stack, _cell)
