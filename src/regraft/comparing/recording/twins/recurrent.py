"""Recurrent layers: one ONNX step for each layer of the stack, with the gates put in ONNX's order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from regraft.comparing.recording.tensors import TorchTensor
from regraft.comparing.recording.twins.table import RULES, Record, Spelling, Twin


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
    batch_first: bool | None = None,
    **_: object,
) -> Spelling:
    """Packed sequences and projections are left to PyTorch's own composition."""
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if batch_first is None or len(params) != num_layers * directions * each or (train and dropout):
        return None
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for layer in range(num_layers):
        own = params[layer * directions * each :][: directions * each]
        states = [h[layer * directions : (layer + 1) * directions] for h in (hx if cell.op == "LSTM" else [hx])]
        y, *last = record(_twin(cell, x, states, own), partial(_layer, cell, x, states, own))
        x = y.transpose(1, 2).flatten(2) if bidirectional else y.squeeze(1)
        finals.append(last)
    return x.transpose(0, 1) if batch_first else x, *(torch.cat(parts) for parts in zip(*finals, strict=True))


def _twin(cell: _Cell, x: TorchTensor, states: Sequence[TorchTensor], params: Sequence[TorchTensor]) -> Twin:
    directions = len(states[0])
    each = len(params) // directions
    kernel, recurrent, *biases = (torch.stack([cell.reordered(w) for w in params[at::each]]) for at in range(each))
    return Twin(
        cell.op,
        *(x, kernel, recurrent, torch.cat(biases, 1) if biases else None, None, *states),
        hidden_size=states[0].shape[-1],
        direction="bidirectional" if directions == 2 else "forward",
        linear_before_reset=1 if cell.op == "GRU" else None,
        activations=cell.activation and [cell.activation] * directions,
    )


def _layer(
    cell: _Cell, x: TorchTensor, states: Sequence[TorchTensor], params: Sequence[TorchTensor]
) -> Sequence[TorchTensor]:
    """One layer's results, as ONNX lays them out."""
    directions, start = len(states[0]), states if cell.op == "LSTM" else states[0]
    biased = len(params) == 4 * directions
    y, *last = getattr(torch, cell.name)(x, start, params, biased, 1, 0.0, False, directions == 2, False)
    return y.unflatten(2, (directions, -1)).transpose(1, 2), *last


for _cell in (
    _Cell("lstm", "LSTM", (0, 3, 1, 2)),
    _Cell("gru", "GRU", (1, 0, 2)),
    _Cell("rnn_tanh", "RNN", (0,), "Tanh"),
    _Cell("rnn_relu", "RNN", (0,), "Relu"),
):
    RULES[_cell.name] = partial(_stack, _cell)
