"""Turn the ops that PyTorch dispatches into steps.

The recorder sits below autograd, where ops such as `linear`, `layer_norm` and `lstm` still arrive whole. Each op runs
as it would have, and becomes the first of these that applies:

1. a constant, if it reads nothing that comes from an input, a parameter or a buffer;
2. the ONNX steps that its rule in `aten_ops` gives;
3. the ops that PyTorch itself composes it of;
4. an opaque step, which is replayed through PyTorch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from regraft.runtime.recording import aten_ops, replay
from regraft.runtime.recording.aten_ops.table import OnnxOp
from regraft.runtime.recording.memory import Memory, overwritten
from regraft.runtime.recording.replay import results_of, tensors_in, written_by
from regraft.runtime.recording.tape import Tape
from regraft.runtime.recording.tensors import AtenOp, TorchTensor, is_plain

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_SHAPE_ONLY = frozenset(
    "empty_like full_like new_empty new_empty_strided new_full new_ones new_zeros ones_like rand_like randint_like "
    "randn_like zero_ zeros_like".split()
)
_LEAVING, _ENTERING = "resolve_conj", "lift_fresh"  # what `numpy()` and `tolist()` dispatch, and `torch.tensor`


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Name the inputs and the weights, run the module within `recording`, and ask for the `name` of each result."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape, self.memory = tape, Memory()
        self._left: dict[str, None] = {}
        self._paused = False

    @contextmanager
    def recording(self) -> Iterator[None]:
        with torch._C._AutoDispatchBelowAutograd(), self:
            yield

    def know(self, tensor: TorchTensor, name: str) -> None:
        self.memory.bind(tensor, name)
        self.memory.hold(tensor, name)

    def name(self, tensor: TorchTensor) -> str:
        """A tensor that was changed through another view of its storage gets a step that says so."""
        history = self.memory.history(tensor)
        if len(history) == 1:
            return history[0].name
        names = [each.name for each in history]
        if all(map(self.tape.is_constant, names)):
            name = self.tape.constant()
        else:
            call = partial(overwritten, [each.view for each in history])
            (name,) = self.tape.step("Overwrite", names, 1, {}, call)
        self.know(tensor, name)
        return name

    def from_outside(self, tensor: TorchTensor) -> None:
        """Values that Python or NumPy made may come from any tensor that was handed to them."""
        if self._left:
            self.know(tensor, *self.tape.step("Python", list(self._left), 1, {}, replay.unseen))

    def __torch_dispatch__(
        self, op: AtenOp, types: object, args: Sequence[TorchTensor] = (), kwargs: Mapping[str, object] | None = None
    ) -> object:
        kwargs, kind = kwargs or {}, op.overloadpacket.__name__
        run = partial(op, *args, **kwargs)
        if self._paused:
            return run()
        if kind == _ENTERING and args[0].numel() > 1:
            self.from_outside(args[0])
        given = tensors_in((args, kwargs))
        inputs = [] if kind in _SHAPE_ONLY else [self.name(tensor) for tensor in given]
        if kind == _LEAVING and self.tape.varies(inputs[0]):
            self._left[inputs[0]] = None
        written = written_by(op, args, kwargs)
        if all(map(self.tape.is_constant, inputs)):
            return self._run(run, written, lambda results: [self.tape.constant() for _ in results])

        start = self.tape.mark()
        spelling = self._spelling(op, args, kwargs)
        if spelling is None and op.has_kernel_for_dispatch_key(_COMPOSITE) and all(map(is_plain, given)):
            with self.recording():
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        if isinstance(spelling, OnnxOp):
            return self._run_onnx_op(spelling, run, written)
        spelt = [(self.name(tensor), _form(tensor)) for tensor in tensors_in(spelling)]
        call = replay.through_pytorch(op, args, kwargs)

        def names(results: Sequence[TorchTensor]) -> Sequence[str]:
            if [form for _, form in spelt] == [_form(result) for result in results]:
                return [name for name, _ in spelt]
            return self.tape.step(op._schema.name, inputs, len(results), {}, call)

        return self._run(run, written, names, start)

    def _spelling(self, op: AtenOp, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        """The ops that a rule uses are recorded like any others."""
        if (rule := aten_ops.rule_for(op, args, kwargs)) is None:
            return None
        with self.recording():
            try:
                return rule(record=self._own_step)
            except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):  # another overload, or a misuse
                return None

    def _own_step(self, onnx_op: OnnxOp, compute: Callable[[], object]) -> object:
        self._paused = True
        try:
            return self._run_onnx_op(onnx_op, compute, [])
        finally:
            self._paused = False

    def _run_onnx_op(self, onnx_op: OnnxOp, run: Callable[[], object], written: Sequence[TorchTensor]) -> object:
        inputs = [self._operand(each) for each in onnx_op.inputs]
        return self._run(run, written, lambda results: self.tape.step(onnx_op.op, inputs, len(results), onnx_op.attrs))

    def _operand(self, operand: TorchTensor | list[int] | None) -> str:
        if isinstance(operand, list):
            return self.tape.constant(np.array(operand, np.int64))
        return "" if operand is None else self.name(operand)

    def _run(
        self,
        run: Callable[[], object],
        written: Sequence[TorchTensor],
        names: Callable[[Sequence[TorchTensor]], Sequence[str]],
        start: int | None = None,
    ) -> object:
        """Each name given since the mark `start` gets the op's real result, in place of what a rule worked out."""
        start = self.tape.mark() if start is None else start
        for tensor in written:
            self.memory.protect(tensor)
        returned = run()
        if results := results_of(returned, written):
            for tensor, name in zip(results, names(results), strict=True):
                self.memory.bind(tensor, name, any(tensor is each for each in written))
                if self.tape.is_newer(name, start):
                    self.memory.hold(tensor, name)
        return returned


def _form(tensor: TorchTensor) -> object:
    return None if tensor.is_nested else (tensor.shape, torch.float32 if tensor.is_quantized else tensor.dtype)
