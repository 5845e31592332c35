"""A source's BatchNorm, folded into the kernel and the bias before it, for a target that has no norm there.

The folded tensors are added to the source's side as if it had stored them, each with the steps that make it. So they
can be transposed, split and joined like any other weight.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_lowercase

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor
from regraft.core.transforms import Compute, Shape
from regraft.porting.addresses import AddressSpace
from regraft.porting.expressions import expression_for, joined
from regraft.porting.layers import Layer
from regraft.porting.side import Side
from regraft.porting.stored_weights import StoredWeight
from regraft.porting.terms import Term, flat_term

_NEUTRAL = {"bias": "0", "mean": "0", "scale": "1", "shift": "0"}
_KERNEL = "{kernel} * ({scale} / sqrt({variance} + eps))"
_BIAS = "({bias} - {mean}) * {scale} / sqrt({variance} + eps) + {shift}"


def with_folds(source: Side, layers: Sequence[Layer], targets: Sequence[Layer]) -> list[Layer]:
    """The source's layers, with `folded` terms where the target has a bare layer of that size, and lacks a norm.

    A target that has all its norms, and one in the wrong place, must get the kernel as it is.
    """
    bare = {layer.key for layer in targets if layer.is_bare}
    lacking = _norm_widths(layers) - _norm_widths(targets)
    return [
        replace(layer, folded=_folded(source, layer))
        if layer.key in bare and "variance" in layer.terms and layer.channels in lacking
        else layer
        for layer in layers
    ]


def _norm_widths(layers: Sequence[Layer]) -> Counter[int]:
    norms = (layer for layer in layers if layer.terms.keys() & {"scale", "variance"} and layer.reader.op != "PRelu")
    return Counter(layer.channels for layer in norms)


def _folded(side: Side, layer: Layer) -> dict[str, Term]:
    """Empty if no steps of a recipe can make them."""
    kernel = layer.terms["kernel"]
    numbers, channels = _channel_numbers(kernel), np.arange(layer.channels)
    if numbers.size != layer.channels:  # a transposed convolution in groups
        kernel = replace(kernel, shape=kernel.view, distinct=kernel.view)
        numbers = _channel_numbers(kernel)
    weight = _computed(side, layer, _KERNEL, kernel.shape, numbers)
    bias = _computed(side, layer, _BIAS, channels.shape, channels)
    return {"kernel": replace(kernel, name=weight), "bias": flat_term(side, bias)} if weight and bias else {}


def _channel_numbers(kernel: Term) -> Array:
    """The channel of each of a kernel's values, with a size of 1 on the axes along which that does not change."""
    numbers = kernel.write(np.broadcast_to(np.arange(kernel.form[0], dtype=np.int32)[:, None, None], kernel.form))
    return numbers[tuple(slice(None if np.ptp(numbers, axis).any() else 1) for axis in range(numbers.ndim))]


def _computed(side: Side, layer: Layer, formula: str, shape: Shape, channels: Array) -> str:
    """The name of a new weight, which a formula makes of the layer's terms. Each vector is laid out as `channels`."""
    terms = {role: term for role, term in layer.terms.items() if f"{{{role}}}" in formula}
    letters = dict(zip(terms, ascii_lowercase, strict=False))
    step = Compute(formula.format(**_NEUTRAL | letters), eps=float(f"{layer.epsilon:.7g}"))

    def laid_out(role: str, array: Array) -> Array:
        return array.reshape(shape) if role == "kernel" else terms[role].read(array)[channels, 0]

    space = AddressSpace(side)
    parts = [expression_for(laid_out(role, space.of(term.name)), space) for role, term in terms.items()]
    if not all(parts):
        return ""
    whole = joined(list(filter(None, parts)), step)
    tensor = step.apply([Tensor.of(laid_out(role, side.value(term.name))) for role, term in terms.items()])
    return side.store(tensor, StoredWeight(whole.sources, shape, whole.steps))
