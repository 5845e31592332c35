"""The mistakes that ports make. Each is a small function that yields trials, and a line in one of these tables.

A mistake is made in a block of steps, in one step, or to a tensor on its way between two layers. Likely and cheap
ones come first.
"""

from collections.abc import Callable, Iterator, Sequence

from regraft.comparing.diagnosis.experiments import Lab, Trial
from regraft.comparing.diagnosis.faults import (
    activations,
    attention,
    inputs,
    norms,
    numbers,
    order,
    positions,
    recurrence,
    residuals,
    weights,
    windows,
)
from regraft.runtime.tracing.step_graph import Step

InBlock = Callable[[Lab, Sequence[Step]], Iterator[Trial]]
InStep = Callable[[Lab, Step], Iterator[Trial]]
ToTensor = Callable[[Lab, str], Iterator[Trial]]

# A norm that has moved also looks like one that is left out, so it is tried before that.
IN_BLOCK: tuple[InBlock, ...] = (residuals.norm_places, attention.trials)

# These may leave an error that is below any workable tolerance.
SUBTLE: tuple[InStep, ...] = (numbers.epsilon, activations.another)

IN_STEP: tuple[InStep, ...] = (
    numbers.dropout,
    order.gated_halves,
    *SUBTLE,
    windows.stride,
    windows.padding,
    windows.padding_layer,
    windows.pooling,
    windows.global_pooling,
    windows.dilation,
    windows.resizing,
    weights.kernel_axes,
    weights.matrix_axes,
    recurrence.masking,
    recurrence.gate_order,
    recurrence.variant,
    weights.swapped_within,
    weights.not_loaded,
    order.flattening,
    order.reshaping,
    order.joining,
    order.pixel_shuffle,
    activations.softmax,
    numbers.batch_statistics,
    numbers.factor,
    numbers.left_out,
    residuals.wrong_term,
    positions.offset,
    numbers.scaled_layer,
)

AFTER_STEPS: tuple[InBlock, ...] = (norms.trials,)

# These try every other layer's weights, so they wait until all else has failed.
COSTLY: tuple[InStep, ...] = (weights.swapped_layers, weights.swapped_alone)

TO_INPUT: tuple[ToTensor, ...] = (inputs.channel_order, inputs.scaling)

TO_TENSOR: tuple[ToTensor, ...] = (activations.extra, order.channels_reversed, order.operands)
