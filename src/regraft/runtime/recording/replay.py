"""Run one recorded step again, on other values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from regraft.core.dtypes import Array, DType, dtype_name, is_float
from regraft.core.errors import RegraftError
from regraft.runtime.recording.tensors import AtenOp, TorchTensor, to_array, to_tensor
from regraft.runtime.tracing.step_graph import Step
from regraft.runtime.tracing.step_runner import StepRunner

OPSET, IR_VERSION = 21, 10

Replay = Callable[[Sequence[Array]], list[Array]]


def tensors_in(nested: object) -> list[TorchTensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def written_by(op: AtenOp, args: Sequence[object], kwargs: Mapping[str, object]) -> list[TorchTensor]:
    """The arguments whose values an op changes. One such as `unsqueeze_` changes only how they are viewed."""
    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return []
    declared = op._schema.arguments
    given = {**dict(zip((each.name for each in declared), args, strict=False)), **kwargs}
    return tensors_in([given.get(each.name) for each in declared if each.alias_info and each.alias_info.is_write])


def results_of(returned: object, written: Sequence[TorchTensor]) -> list[TorchTensor]:
    return list({id(tensor): tensor for tensor in (*tensors_in(returned), *written)}.values())


@dataclass(frozen=True)
class _TensorArgument:
    """The place of a tensor among an op's arguments. `grid` is the scale, zero point and type of a quantised one."""

    device: torch.device
    grid: tuple[float, int, torch.dtype] | None

    @classmethod
    def of(cls, tensor: TorchTensor) -> "_TensorArgument":
        gridded = tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine
        return cls(tensor.device, (tensor.q_scale(), tensor.q_zero_point(), tensor.dtype) if gridded else None)

    def filled(self, array: Array) -> TorchTensor:
        tensor = to_tensor(array).to(self.device)
        return tensor if self.grid is None else torch.quantize_per_tensor(tensor, *self.grid)


def through_pytorch(op: AtenOp, args: Sequence[object], kwargs: Mapping[str, object]) -> Replay:
    """The same call, with arrays in the places of its tensors."""
    slots = tree_map_only(torch.Tensor, _TensorArgument.of, (args, kwargs))

    def replay(arrays: Sequence[Array]) -> list[Array]:
        waiting = iter(arrays)
        args, kwargs = tree_map_only(_TensorArgument, lambda slot: slot.filled(next(waiting)), slots)
        with torch.no_grad():
            return [to_array(result) for result in results_of(op(*args, **kwargs), written_by(op, args, kwargs))]

    return replay


def unseen(arrays: Sequence[Array]) -> list[Array]:
    raise RegraftError("it was computed outside PyTorch")


class Replayer:
    """A trace's `evaluate`. Where ONNX Runtime lacks a kernel for a float type, it computes in float32 and rounds."""

    def __init__(self) -> None:
        self._runner = StepRunner({"": OPSET}, IR_VERSION)

    def __call__(self, step: Step, arrays: Sequence[Array | None]) -> list[Array]:
        if step.call:
            return _opaque(step, step.call, [x for x in arrays if x is not None])
        if step.op == "Cast":
            with np.errstate(all="ignore"):
                return [np.asarray(arrays[0]).astype(ir.DataType(step.attrs["to"]).numpy())]
        floats = [x.dtype for x in arrays if x is not None and is_float(x.dtype) and x.dtype != np.float32]
        if floats and dtype_name(floats[0]) != "float64":
            return self._in_float32(step, arrays, floats[0])
        try:
            return self._runner(step, arrays)
        except RegraftError:
            if not floats:
                raise
        return self._in_float32(step, arrays, floats[0])

    def _in_float32(self, step: Step, arrays: Sequence[Array | None], dtype: DType) -> list[Array]:
        singles = [x.astype(np.float32) if x is not None and is_float(x.dtype) else x for x in arrays]
        with np.errstate(over="ignore"):
            return [y.astype(dtype) if is_float(y.dtype) else y for y in self._runner(step, singles)]


def _opaque(step: Step, call: Replay, arrays: Sequence[Array]) -> list[Array]:
    try:
        results = call(arrays)
    except Exception as error:  # any op of PyTorch's or of an extension, on values that it was not meant for
        raise RegraftError(f"{step.op} cannot be run alone", str(error)[:300]) from error
    if len(results) != len(step.outputs):
        raise RegraftError(f"{step.op} gives another number of results for these inputs")
    return results
