"""The table of rules, and what a rule gives.

A rule gets an op's first argument by position, and the others under the names in the op's schema. It returns one of:

- a `Twin`: the one ONNX step that computes the op's results;
- tensors, which it has computed from simpler ops: these are recorded, and so spell the op out;
- None, if it does not cover these arguments.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from regraft.comparing.recording.tensors import TorchTensor
from regraft.core.registering import F, registering


class Twin:
    """An input that is a list stands for a constant of int64."""

    def __init__(self, op: str, *inputs: TorchTensor | list[int] | None, **attrs: object) -> None:
        self.op, self.inputs = op, inputs
        self.attrs = {name: tuple(x) if isinstance(x, list) else x for name, x in attrs.items() if x is not None}


Spelling: TypeAlias = Twin | TorchTensor | Sequence[TorchTensor] | None
Operand: TypeAlias = TorchTensor | float

RULES: dict[str, Callable[..., Spelling]] = {}


def twin_of(*ops: str) -> Callable[[F], F]:
    return registering(RULES, ops)


def rule_for(op: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Callable[..., Spelling] | None:
    """With the arguments bound. An op that works in place has the rule of the one that does not."""
    rule = RULES.get(op.overloadpacket.__name__.removesuffix("_")) if op.namespace == "aten" else None
    if rule is None:
        return None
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
