"""A quantised trace in real numbers, so that its tensors can be compared with those of a float network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.step_graph import Step, StepGraph
from regraft.runtime.tracing.trace import Trace

# Where an op has the scale of its result, which the zero point follows. Other QLinear ops end with the two.
_SCALE_AT = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7, "QLinearConcat": 0}
_PLAIN = {
    "ConvInteger": "Conv",
    "DequantizeLinear": "Identity",
    "DynamicQuantizeLSTM": "LSTM",
    "DynamicQuantizeMatMul": "MatMul",
    "MatMulBnb4": "MatMul",
    "MatMulInteger": "MatMul",
    "MatMulIntegerToFloat": "MatMul",
    "MatMulNBits": "MatMul",
    "QGemm": "Gemm",
    "QuantizeLinear": "Identity",
}
_KEEPING = frozenset(  # these pass levels on as they are
    "Concat DepthToSpace Expand Flatten Gather Identity MaxPool Pad Reshape Resize Slice Split Squeeze Tile Transpose "
    "Unsqueeze Relu Clip".split()
)


@dataclass(frozen=True)
class Grid:
    """The real numbers that a tensor can hold: `scale * (level - zero)`, from `low` to `high`."""

    scale: float
    zero: float
    low: float
    high: float


class Dequantised(Trace):
    """Each step goes by the op that it stands for, and quantising is a mere copy. Only `raw` can run its steps."""

    def __init__(self, raw: Trace) -> None:
        self.raw, self.grids = raw, dict[str, Grid]()
        values = dict(raw.values)
        for step in raw.graph.steps:
            if step.output in raw.graph.varying and (grid := self._grid(step)):
                for name in filter(None, step.outputs):
                    self.grids[name] = grid
                    if not is_float(values[name].dtype) and name not in raw.graph.outputs:
                        levels = values[name].astype(np.float32) - np.float32(grid.zero)
                        values[name] = levels * np.float32(grid.scale)
        graph, steps = raw.graph, [_plain(step) for step in raw.graph.steps]
        super().__init__(StepGraph(graph.inputs, graph.outputs, graph.labels, steps, graph.stored), values, _refuse)
        self.ends = raw.ends

    def _grid(self, step: Step) -> Grid | None:
        array = self.raw.values.get(step.output)
        if not isinstance(array, np.ndarray):
            return None
        if step.op == "DequantizeLinear" or (step.op in _KEEPING and not is_float(array.dtype)):
            return self.grids.get(step.inputs[0])
        at = _SCALE_AT.get(step.op, len(step.inputs) - 2 if step.op.startswith("QLinear") else None)
        if at is None or is_float(array.dtype) or at >= len(step.inputs):
            return None
        scale, zero = (self.raw.value(name) if name else None for name in (*step.inputs, "")[at : at + 2])
        return _grid(array, scale, zero) if scale is not None and scale.size == 1 else None


def _grid(levels: Array, scale: Array, zero: Array | None) -> Grid:
    step, middle, bounds = float(scale.flat[0]), 0 if zero is None else float(zero.flat[0]), level_range(levels)
    return Grid(step, middle, (bounds[0] - middle) * step, (bounds[1] - middle) * step)


def level_range(levels: Array) -> tuple[int, int]:
    """Unlike NumPy, this knows integers of four bits."""
    limits = ml_dtypes.iinfo(levels.dtype)  # type: ignore[no-untyped-call]
    return limits.min, limits.max


def _plain(step: Step) -> Step:
    op = _PLAIN.get(step.op, step.op.removeprefix("QLinear"))
    if step.op == "QLinearConcat":
        return replace(step, op=op, inputs=step.inputs[2::3])
    return replace(step, op=op, inputs=step.inputs[:1] if op == "Identity" else step.inputs)


def _refuse(step: Step, arrays: Sequence[Array | None]) -> list[Array]:
    raise RegraftError(f"{step.op} cannot run on dequantised values")
