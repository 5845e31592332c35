"""The table of rules, and what a rule gives.

A rule gets an op's first argument by position, and the others under the names in the op's schema. It returns one of:

- an `OnnxOp`: the one ONNX step that computes the op's results;
- tensors, which it has computed from simpler ops: these are recorded, and so spell the op out;
- None, if it does not cover these arguments.

It also gets `record(onnx_op, compute)`, which records an ONNX step that PyTorch has no op for, and returns its results.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch

from regraft.core.op_tables import F, registering
from regraft.runtime.recording.tensors import AtenOp, TorchTensor


class OnnxOp:
    """An input that is a list stands for a constant of int64."""

    def __init__(self, op: str, *inputs: TorchTensor | list[int] | None, **attrs: object) -> None:
        self.op, self.inputs = op, inputs
        self.attrs = {name: tuple(x) if isinstance(x, list) else x for name, x in attrs.items() if x is not None}


Spelling: TypeAlias = OnnxOp | TorchTensor | Sequence[TorchTensor] | None
Operand: TypeAlias = TorchTensor | float
Record: TypeAlias = Callable[[OnnxOp, Callable[[], Any]], Any]
T = TypeVar("T")

RULES: dict[str, Callable[..., Spelling]] = {}


def aten_op(*ops: str) -> Callable[[F], F]:
    return registering(RULES, ops)


def bound(rule: Callable[..., T], op: AtenOp, args: Sequence[object], kwargs: Mapping[str, object]) -> Callable[..., T]:
    declared = op._schema.arguments
    named = {each.name: each.default_value for each in declared}
    named |= {**dict(zip(named, args, strict=False)), **kwargs}
    first = named.pop(declared[0].name)
    return partial(rule, first, **named)


def like(x: TorchTensor, value: Operand, dtype: torch.dtype | None = None) -> TorchTensor:
    """A number or a tensor in the type of `x`, or in `dtype`. ONNX promotes no types."""
    if isinstance(value, torch.Tensor):
        return value.to(dtype or x.dtype)
    return torch.scalar_tensor(value, dtype=dtype or x.dtype, device=x.device)
