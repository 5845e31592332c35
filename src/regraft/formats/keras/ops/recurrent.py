"""Recurrent layers and their wrappers: directions, stacks, masks, and states that are given, returned or kept."""

from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.cells import Cell, ConvolutionCell, DenseCell
from regraft.formats.keras.ops.masked_steps import MaskedSteps
from regraft.formats.keras.ops.merging import combine
from regraft.formats.keras.reading.network import Json, leaves
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.operands import ranked
from regraft.ops.shapes import move_axis
from regraft.ops.sizes import fixed
from regraft.ops.slicing import reverse

_CELLS = ("LSTMCell", "GRUCell", "SimpleRNNCell")
_LAYERS = ("LSTM", "GRU", "SimpleRNN", "CuDNNLSTM", "CuDNNGRU", "RNN", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
_MERGE_MODES = {"sum": "Add", "mul": "Multiply", "ave": "Average"}

keras_layer.ignore("unroll|use_cudnn|enable_caching_device|could_use_gpu_kernel", *_LAYERS, *_CELLS)


@keras_layer(*_CELLS, "StackedRNNCells")
def lone_cell(g: Builder, layer: LayerCall, x: Value, states: Json) -> list[Value]:
    """One step. Inside an RNN, that layer builds the cell."""
    given, xs, last = leaves(states, Value), g.op("Unsqueeze", x, [0]), []
    for settings in _cell_layers(layer):
        cell = DenseCell(g, settings, xs)
        xs, *new = cell.run(_next_states(cell, given), None)
        last += new
    return [g.op("Squeeze", xs, [0]), *last]


def _cell_layers(layer: LayerCall) -> list[LayerCall]:
    if layer.op not in ("RNN", "StackedRNNCells"):
        if layer.op not in (*_CELLS, *_LAYERS) or (layer.is_plugin and layer.op in _CELLS):
            raise RegraftError(f"a plugin cannot define the cell {layer.op}", "define the layer that holds it, by name")
        return [layer]
    return [cell for key in layer.part_keys for cell in _cell_layers(layer.part(key))]


def _next_states(cell: Cell, given: list[Value]) -> list[Value]:
    """Takes the cell's own from the front of the list."""
    if len(given) < len(cell.state_names):
        raise RegraftError("it is given fewer states than it has")
    shape = (None, *fixed(cell.state_sizes))
    return [cell.g.declare(cell.layer.cast(given.pop(0)), shape) for _ in cell.state_names]


def _split_inputs(inputs: Json, initial_state: Json, constants: Json) -> tuple[Value, list[Value]]:
    """Keras 2 lists the first states after the sequence."""
    if constants:
        raise RegraftError("constants are for cells of the user's own, which are not supported")
    x, *listed = leaves(inputs, Value)
    return x, listed or leaves(initial_state, Value)


@keras_layer(*_LAYERS)
def recurrent(
    g: Builder, layer: LayerCall, sequences: Json, initial_state: Json = None, constants: Json = None
) -> list[Value]:
    x, states = _split_inputs(sequences, initial_state, constants)
    return _run(g, layer, x, states, zero_masked=bool(layer.attr("zero_output_for_mask", False)))


def _run(
    g: Builder, layer: LayerCall, x: Value, given: list[Value], *, zero_masked: bool, forgets: bool = False
) -> list[Value]:
    time = 0 if layer.attr("time_major", False) else 1
    backwards, every = [time] if layer.attr("go_backwards", False) else [], layer.attr("return_sequences", False)
    x = x if layer.op.startswith("Conv") else ranked(g, x, 3)
    xs = move_axis(g, reverse(g, layer.cast(x), backwards), time, 0)
    mask = layer.mask[0] if isinstance(layer.mask, list | tuple) else layer.mask
    steps, stateful = None, bool(layer.attr("stateful", False)) and not forgets
    if mask is not None:
        mask = g.op("Squeeze", mask, [2]) if g.rank(mask) == 3 else ranked(g, mask, 2)
        steps = MaskedSteps(g, move_axis(g, reverse(g, g.cast(mask, bool), backwards), time, 0))
    ys, last, states, before = _run_cells(g, layer, steps.packed(xs) if steps else xs, given, steps, stateful)
    if steps:
        ys = steps.cleared(steps.spread(ys, before)) if zero_masked else steps.spread(ys, before)
        last = g.op("Gather", ys, -1)
    return [move_axis(g, ys, 0, time) if every else last, *(states if layer.attr("return_state", False) else ())]


def _repeats_state(layer: LayerCall) -> bool:
    """Before Keras 2.2.5 a masked step gave the first state, where later it gives the last result, or zeros."""
    return not layer.attr("unroll", False) and not layer.version.since(2, 2, 5, tensorflow=(1,))


def _check_stack(layer: LayerCall, *, has_states: bool, is_masked: bool) -> None:
    if has_states and not layer.version.since(2, 2, 3):
        raise RegraftError("before Keras 2.2.3 a stack's states were in another order, which is not supported")
    if is_masked and _repeats_state(layer):
        raise RegraftError("under a mask, this version of Keras mixes up the results of a stack's cells")


def _run_cells(
    g: Builder, layer: LayerCall, xs: Value, given: list[Value], steps: MaskedSteps | None, stateful: bool
) -> tuple[Value, Value, list[Value], Value]:
    """A stack runs one cell after the other. It gives all results, the last, the states, and the result of no step."""
    cells, last, has_given = _cell_layers(layer), [], bool(given)
    shows_states = stateful or bool(layer.attr("return_state", False))
    if len(cells) > 1:
        _check_stack(layer, has_states=has_given or shows_states, is_masked=steps is not None)
    for index, settings in enumerate(cells):
        cell = (ConvolutionCell if settings.op.startswith("Conv") else DenseCell)(g, settings, xs)
        names = _state_names(layer, cell, index)
        first: Sequence[Value | None] = _next_states(cell, given) if has_given else [None] * len(names)
        first = _kept_states(g, cell, names, first) if stateful else first
        xs, *states = cell.run(first, steps.lengths if steps and shows_states and len(names) > 1 else None)
        starts = [cell.zeros() if state is None else state for state in first]
        if steps:
            states = [steps.last(xs, starts[0]), *map(steps.unless_empty, states[1:], starts[1:])]
        g.state.update(zip(names if stateful else (), states, strict=False))
        last += states
    if given:
        raise RegraftError("it is given more states than it has")
    repeats_state = steps and first[0] is not None and _repeats_state(layer)
    return xs, states[0], last, starts[0] if repeats_state else cell.zeros()


def _state_names(layer: LayerCall, cell: Cell, index: int) -> list[str]:
    """`index` is the cell's place in its stack."""
    return [f"{layer.state_name}/{letter}{index or ''}" for letter in cell.state_names]


def _kept_states(g: Builder, cell: Cell, names: Sequence[str], given: Sequence[Value | None]) -> list[Value]:
    """What the last call left. From TensorFlow 2.1 to Keras 3, given states count only while those are zero."""
    shape = fixed([g.size(cell.xs, 1), *cell.state_sizes])
    zeros = Tensor.of(np.broadcast_to(cell.layer.dtype.type(0), [size or 1 for size in shape]))
    kept = [g.state[name] if name in g.state else g.input(name, cell.layer.dtype, shape, zeros) for name in names]
    if None in shape:
        kept = [g.op("Add", state, cell.zeros()) for state in kept]
    starts, version = [state for state in given if state is not None], cell.layer.version
    if not starts or version.since(3) or not version.since(2, 4, tensorflow=(2, 1)):
        return starts or kept
    used = Term(g, g.op("Concat", *kept, axis=0)).op("Abs").op("ReduceMax", keepdims=0) > 0
    return [where(used, *pair).value for pair in zip(kept, starts, strict=True)]


def _zeroes_masked_steps(inner: LayerCall) -> bool:
    """Since TensorFlow 1.14, Bidirectional sets that if it returns sequences. 1.13 always did, and wrote it down."""
    every, written = (bool(inner.attr(key, False)) for key in ("return_sequences", "zero_output_for_mask"))
    if inner.mask is None or written == every:
        return written
    return every if inner.version.since(2, 4, tensorflow=(1, 14) if written else (1, 13)) else written


@keras_layer("Bidirectional")
def bidirectional(
    g: Builder, layer: LayerCall, sequences: Json, initial_state: Json = None, constants: Json = None
) -> list[Value]:
    x, given = _split_inputs(sequences, initial_state, constants)
    half, results = len(given) // 2, []
    for key, name, states in (("layer", "forward", given[:half]), ("backward_layer", "backward", given[half:])):
        inner = layer.part(key, name)
        if inner.is_plugin:
            raise RegraftError(f"a plugin cannot define the {inner.op} inside it", "define the whole layer, by name")
        # From Keras 2.1 to 2.3 the wrapper never updates a state.
        forgets = bool(inner.attr("stateful", False)) and not layer.version.is_tf and layer.version.since(2, 1)
        results.append(_run(g, inner, x, states, zero_masked=_zeroes_masked_steps(inner), forgets=forgets))
    (ahead, *first), (back, *second) = results
    if inner.attr("return_sequences", False):
        back = reverse(g, back, [0 if inner.attr("time_major", False) else 1])
    mode = layer.choice("merge_mode", "concat", *_MERGE_MODES, None)
    if mode is None:
        return [ahead, back, *first, *second]
    y = g.op("Concat", ahead, back, axis=-1) if mode == "concat" else combine(g, _MERGE_MODES[mode], [ahead, back])
    return [y, *first, *second]
