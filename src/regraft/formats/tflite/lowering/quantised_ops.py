"""Every op computes in float. This turns its quantised inputs into real numbers, and rounds its results again.

With `dequantised` the tensors between ops hold real numbers too. They are then clamped to their ranges but not rounded,
since a clamp may be all that is left of an activation.
"""

import numpy as np

from regraft.core.dtypes import DType, is_float
from regraft.core.grid import Grid
from regraft.core.tensor import Tensor
from regraft.formats.tflite.lowering.variables import states_of
from regraft.formats.tflite.network import Operator, TensorInfo
from regraft.graph.builder import Builder
from regraft.graph.common import Value, origin_of
from regraft.graph.formulas import Term
from regraft.graph.initialisers import initialiser, role_by_name, tensor_of
from regraft.graph.known_values import SIZES
from regraft.ops.quantisation import clamp_to_grid, from_levels, to_levels

_FLOAT = np.dtype(np.float32)

# The places of the data, the kernel and the bias.
_WEIGHTED = {
    **dict.fromkeys(["CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], (0, 1, 2)),
    **dict.fromkeys(["CONV_3D_TRANSPOSE", "TRANSPOSE_CONV"], (2, 1, 3)),
}
# These take the stored integers for the numbers themselves.
_IGNORE_GRIDS = frozenset(["BITCAST", "CAST", "ZEROS_LIKE"])
# These only move the cells of their first input.
_MOVING = frozenset(
    """BROADCAST_TO DENSIFY DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND RESHAPE REVERSE_V2 SLICE SPACE_TO_DEPTH SPLIT_V
    SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK""".split()
)
# These never rescale, even if the file gives their result another grid than their input.
_KEEP_LEVELS = _MOVING | frozenset(
    """AVERAGE_POOL_2D BATCH_TO_SPACE_ND DYNAMIC_UPDATE_SLICE FILL MAX_POOL_2D MAXIMUM MINIMUM MIRROR_PAD PACK PAD PADV2
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SELECT SELECT_V2 SPACE_TO_BATCH_ND SPLIT TOPK_V2""".split()
)
# The grid of these results spans all that they can be.
_BOUNDED = frozenset(["L2_NORMALIZATION", "LOGISTIC", "SOFTMAX", "TANH"])


def narrow_grid(tensor: TensorInfo) -> Grid | None:
    """Converters also put scales on indices and sizes, so that of a wide integer counts only where its op says so."""
    return tensor.grid if tensor.grid and tensor.grid.dtype.itemsize <= 2 else None


class QuantisedOps:
    def __init__(self, *, dequantised: bool) -> None:
        self._dequantised = dequantised
        self._float_weights: dict[tuple[Value, Grid | None], Value] = {}

    def dtype(self, tensor: TensorInfo) -> DType | None:
        return _FLOAT if self._dequantised and narrow_grid(tensor) else tensor.dtype

    def constant(self, g: Builder, tensor: TensorInfo) -> Value:
        """A variable that has no values starts at zero, which in a quantised one is its zero point."""
        values, grid = tensor.values, narrow_grid(tensor)
        if values is None:
            zero = np.array(grid.zero_points[0] if grid and not self._dequantised else 0).astype(self.dtype(tensor))
            return g.constant(np.broadcast_to(zero, tensor.allocated))
        values = _as_float(values, grid) if grid and self._dequantised else values
        if values.ndim and (tensor.grid or is_float(values.dtype)):
            return g.weight(values, tensor.name, role_by_name(tensor.name))
        return g.constant(values.numpy()) if values.size <= SIZES else g.weight(values, tensor.name, "constant")

    def real_input(self, g: Builder, op: Operator, place: int, x: Value) -> Value:
        """What the op computes with."""
        tensor, grid = op.inputs[place], _input_grid(op, place)
        assert tensor is not None
        if self._dequantised and (own := narrow_grid(tensor)):
            return _regridded(g, x, own, grid)
        if grid is None:
            is_half = is_float(g.dtype(x)) and g.dtype(x).itemsize < 4
            return self._float_weight(x, None) if is_half and op.outputs[0].dtype == _FLOAT else x
        if self._dequantised and x.const_value is not None:
            return self._float_weight(x, grid)
        return x if _moves_weights(op) else from_levels(g, x, grid)

    def stored_result(self, g: Builder, op: Operator, tensor: TensorInfo, y: Value) -> Value:
        """What the op's result `tensor` holds."""
        grid = tensor.grid if op.type == "QUANTIZE" or op.type in _WEIGHTED else narrow_grid(tensor)
        if grid is not None and op.type in _IGNORE_GRIDS:
            return _regridded(g, g.cast(y, _FLOAT), None, grid) if self._dequantised else y
        if grid is None or not is_float(g.dtype(y)):
            return y
        if not (self._dequantised and narrow_grid(tensor)):
            return to_levels(g, y, grid)
        joins_its_like = op.type == "CONCATENATION" and all(x and x.grid == grid for x in op.inputs)
        return y if joins_its_like or op.type in _KEEP_LEVELS or op.type in _BOUNDED else clamp_to_grid(g, y, grid)

    def inner_grids(self, op: Operator) -> list[Grid | None]:
        """What a recurrent op rounds to at every step: the grids of its states, and then of its intermediates."""
        return [None if self._dequantised else narrow_grid(x) for x in (*states_of(op), *op.intermediates)]

    def _float_weight(self, x: Value, grid: Grid | None) -> Value:
        """One float32 weight in the place of a stored one, so that every writer sees a plain layer."""
        if (stored := tensor_of(x)) is not None and (x, grid) not in self._float_weights:
            self._float_weights[x, grid] = initialiser(_as_float(stored, grid), origin_of(x))
        return self._float_weights.get((x, grid), x)


def _as_float(stored: Tensor, grid: Grid | None) -> Tensor:
    return stored.astype(_FLOAT) if grid is None else Tensor(stored.shape, _FLOAT, lambda: grid.real(stored.numpy()))


def _input_grid(op: Operator, place: int) -> Grid | None:
    """The grid by which the op reads an input. None if it takes the stored numbers as they are."""
    tensor = op.inputs[place]
    if tensor is None or tensor.dtype is None or tensor.dtype.kind not in "iu" or op.type in _IGNORE_GRIDS:
        return None
    if op.type in _WEIGHTED and place == _WEIGHTED[op.type][2]:
        return _bias_grid(op, tensor.dtype) or tensor.grid
    if op.type in ("DEQUANTIZE", "QUANTIZE") or states_of(op):
        return tensor.grid
    grid, result = narrow_grid(tensor), narrow_grid(op.outputs[0])
    return result if op.type in _KEEP_LEVELS and grid and result and not result.per_channel else grid


def _bias_grid(op: Operator, dtype: DType) -> Grid | None:
    """A bias is added to the sum of the products, whatever scale the file gives it."""
    data, kernel = (x.grid if x else None for x in (op.inputs[place] for place in _WEIGHTED[op.type][:2]))
    if data is None or kernel is None:
        return None
    scales = np.float32(data.scales[0]) * np.array(kernel.scales, np.float32)
    return Grid(dtype, tuple(scales.tolist()), (0,) * len(scales))


def _moves_weights(op: Operator) -> bool:
    """Then it is given the levels, so that a run does not dequantise a whole table for one of its rows."""
    first = op.inputs[0]
    if op.type not in _MOVING or first is None or first.grid is None or op.outputs[0].grid is None:
        return False
    return first.values is not None or first.grid.per_channel


def _regridded(g: Builder, x: Value, old: Grid | None, new: Grid | None) -> Value:
    """Real numbers, as the same levels would be read by another grid. With no grid, each level stands for itself."""
    if old == new or any(grid and grid.per_channel for grid in (old, new)):
        return x
    levels = Term(g, x) / old.scales[0] + old.zero_points[0] if old else Term(g, x)
    return ((levels - new.zero_points[0]) * new.scales[0] if new else levels).value
