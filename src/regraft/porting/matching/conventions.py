"""How each framework stores its layers.

A kernel has its outputs last in TensorFlow and first in PyTorch and Caffe. A bias shows which, unless the kernel is
square; then the model's other kernels of that spelling do, or else the spelling itself. A transposed convolution needs
nothing of its own: both layouts swap its inputs and outputs alike.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from regraft.core.weights import Weights
from regraft.porting.layouts import is_window, squeezed
from regraft.porting.matching import recurrent
from regraft.porting.matching.layers import (
    BIAS,
    HIDDEN,
    MEAN,
    NORM,
    VARIANCE,
    WEIGHT,
    WEIGHTED,
    Layer,
    Shape,
    View,
    rearranged,
    transposed,
)
from regraft.porting.matching.names import Name
from regraft.porting.matching.roles import BARE, FACTOR, POINTWISE, Bundle, bundles

_OUTPUTS_FIRST = ("weight", "blob")
_CERTAIN = (*_OUTPUTS_FIRST, "kernel", "weights")
_FUSED = ("qkv", "in_proj", "c_attn", "query_key_value")
_EITHER_WAY = "it fits whether or not it is transposed, and neither its name nor the other layers show which is right"
_GATES = "this is a recurrent cell, and the port must cut its gates in the same order"
_INTERLEAVED = "query, key and value may be stored one after the other, as assumed here, or head by head"


def layers_of(weights: Weights) -> list[Layer]:
    found = [part for bundle in bundles(weights) for part in _separated(bundle)]
    habits: dict[str, set[bool]] = defaultdict(set)
    for bundle in found:
        if (last := _shown_last(bundle)) is not None:
            habits[bundle.spelling].add(last)
    return _scales_joined([_cell(bundle, habits) or _layer(bundle, habits) for bundle in found])


def reconcile(sources: list[Layer], targets: list[Layer]) -> tuple[list[Layer], list[Layer]]:
    """Where tensors can be read in several ways, choose the way that the other side has a layer for."""
    fused = [any(map(_is_fused, layers)) for layers in (sources, targets)]
    if not all(fused):
        sources, targets = ([part for layer in layers for part in _unfused(layer)] for layers in (sources, targets))
    sources = _chosen(sources, targets)
    return sources, _chosen(targets, sources)


def _chosen(layers: list[Layer], others: list[Layer]) -> list[Layer]:
    wanted = {other.signature for other in others}
    chosen = []
    for layer in layers:
        first, *more = [way for way in (layer, *layer.readings) if way.signature in wanted] or [layer]
        if any(way.kind == first.kind and way.channels_last != first.channels_last for way in more):
            first.views[WEIGHT] = replace(first.weight, doubt=_EITHER_WAY)
        chosen.append(first)
    return chosen


def _separated(bundle: Bundle) -> Iterator[Bundle]:
    """A separable convolution is two layers. Caffe's old blobs have four axes, whatever they hold."""
    if bundle.spelling == "blob" and bundle.shapes.get(WEIGHT, ())[:2] == (1, 1) and len(bundle.shapes[WEIGHT]) == 4:
        biases = math.prod(bundle.shapes.get(BIAS, ()))
        bundle.spelling = "old blob" if biases == bundle.shapes[WEIGHT][2] > 1 else "blob"
    if POINTWISE not in bundle.tensors or WEIGHT not in bundle.tensors:
        yield bundle
        return
    for word, roles in (("depthwise", {WEIGHT: WEIGHT}), ("pointwise", {POINTWISE: WEIGHT, BIAS: BIAS})):
        tensors = {new: bundle.tensors[old] for old, new in roles.items() if old in bundle.tensors}
        shapes = {new: bundle.shapes[old] for old, new in roles.items() if old in bundle.tensors}
        yield Bundle(Name(f"{bundle.name.text}/{word}"), bundle.position, tensors, shapes, "kernel")


def _shown_last(bundle: Bundle) -> bool | None:
    """Whether the shapes show that the kernel's outputs come last."""
    shape = bundle.shapes.get(WEIGHT, ())
    if len(shape) == 4 and (first := is_window(*shape[:2])) != is_window(*shape[2:]):
        return first
    if len(shape) == 2 and shape[0] != shape[1] and BIAS in bundle.shapes:
        return {shape[0]: False, shape[1]: True}.get(math.prod(bundle.shapes[BIAS]))
    return None


def _cell(bundle: Bundle, habits: Mapping[str, set[bool]]) -> Layer | None:
    """A cell with one kernel is a dense layer to a port that writes the cell out."""
    if (cell := recurrent.read(bundle)) and HIDDEN not in bundle.tensors:
        dense = _layer(bundle, habits)
        cell.readings = [replace(dense, views={role: replace(v, doubt=_GATES) for role, v in dense.views.items()})]
    return cell


def _layer(bundle: Bundle, habits: Mapping[str, set[bool]]) -> Layer:
    views = {role: View((name,), bundle.shapes[role], doubt=bundle.doubt) for role, name in bundle.tensors.items()}
    stored = bundle.shapes.get(WEIGHT, ())
    slopes = bundle.spelling in (BARE, "gamma", "g", "scale") or (bundle.spelling == "blob" and stored[:3] == (1, 1, 1))
    if len(stored) < 2 or (slopes and len(squeezed(stored)) < 2) or MEAN in views:
        return Layer(bundle.name, NORM, _averaged(views), bundle.position)
    if bundle.spelling == "old blob":
        views[WEIGHT] = rearranged(bundle.tensors[WEIGHT], stored[2:], "1 1 o i", "o i")
        return Layer(bundle.name, WEIGHTED, views, bundle.position)
    if _is_table(bundle):
        return Layer(bundle.name, WEIGHTED, views, bundle.position, table=True)
    last, certain = _orientation(bundle, habits)
    ways = [*_kernel_views(bundle, last), *([] if certain else _kernel_views(bundle, not last))]
    if BIAS in views and len(views[BIAS].shape) == 2 and len(stored) == 3:
        views[BIAS] = rearranged(bundle.tensors[BIAS], (math.prod(views[BIAS].shape),), "h d", "(h d)", h=stored[1])
    layer, *readings = (
        Layer(bundle.name, WEIGHTED, {**views, WEIGHT: way}, bundle.position, bool(way.forward)) for way in ways
    )
    layer.readings = readings
    return layer


def _is_table(bundle: Bundle) -> bool:
    """Tables are stored alike everywhere. PyTorch's need no telling apart, as its layout is the standard one."""
    stored = bundle.shapes[WEIGHT]
    if BIAS in bundle.tensors or bundle.spelling in _OUTPUTS_FIRST:
        return False
    own = Name(bundle.name.parts[-1].text).meanings if bundle.name.parts else frozenset()
    named = bool(own & {"embedding", "position", "token", "table"}) and len(squeezed(stored)) <= 2
    return bundle.spelling.startswith("embedding") or (named and bundle.spelling != "kernel")


def _orientation(bundle: Bundle, habits: Mapping[str, set[bool]]) -> tuple[bool, bool]:
    """Whether the outputs come last, and whether that is certain."""
    usual = True in habits.get("kernel", ()) if bundle.spelling == BARE else bundle.spelling not in _OUTPUTS_FIRST
    if bundle.spelling in ("kernel", "blob") or bundle.spelling.startswith("depthwise"):
        return usual, True
    habit = habits.get(bundle.spelling, set())
    if (shown := _shown_last(bundle)) is not None and (len(bundle.shapes[WEIGHT]) == 2 or habit == {shown}):
        return shown, True
    if len(habit) == 1 and bundle.spelling not in (BARE, "variable"):
        (last,) = habit
        # GPT-2 stores its dense layers the other way round, but not its tables, which have no bias.
        return (last, True) if last == usual or BIAS in bundle.tensors else (usual, False)
    return usual, bundle.spelling in _CERTAIN and not habit


def _kernel_views(bundle: Bundle, last: bool) -> list[View]:
    """The likeliest first."""
    name, stored, meanings = bundle.tensors[WEIGHT], bundle.shapes[WEIGHT], bundle.name.meanings
    if not last:
        return [View((name,), stored)]
    *window, inputs, outputs = stored
    views = [transposed(name, stored, (len(window) + 1, len(window), *range(len(window))))]
    if not 0 < len(window) <= 3:
        return views
    if len(window) == 1 and (heads := _heads(name, stored, meanings)):
        return [heads, *views]
    axes = " ".join("dhw"[-len(window) :])
    depthwise = rearranged(name, (inputs * outputs, 1, *window), f"{axes} c m", f"(c m) 1 {axes}", m=outputs)
    biases = math.prod(bundle.shapes.get(BIAS, (0,)))
    if "depthwise" in meanings or bundle.spelling.startswith("depthwise") or biases == inputs * outputs > outputs:
        grouped = inputs == 1 and outputs > 1  # an ordinary convolution with groups, which is the same either way
        return views if grouped else [depthwise, *views]
    doubt = "a convolution stands for a dense layer here, whose inputs may be flattened in another order"
    flat = rearranged(
        name,
        (outputs, math.prod(stored[:-1])),
        f"{axes} i o",
        f"o (i {axes})",
        **dict(zip(axes.split(), window, strict=True)),
    )
    return [*views, *([depthwise] if outputs == 1 else []), replace(flat, doubt=doubt)]


def _heads(name: str, stored: Shape, meanings: frozenset[str]) -> View | None:
    """Keras and Flax keep an attention layer's heads on an axis of their own."""
    if meanings & {"query", "key", "value"}:
        return rearranged(name, (stored[1] * stored[2], stored[0]), "i h d", "(h d) i", h=stored[1])
    if {"attention", "output"} <= meanings:
        return rearranged(name, (stored[2], stored[0] * stored[1]), "h d o", "o (h d)", h=stored[0])
    return None


def _averaged(views: dict[str, View]) -> dict[str, View]:
    """Caffe's statistics are sums, which its third blob counts."""
    if (factor := views.pop(FACTOR, None)) is not None:
        for role in (MEAN, VARIANCE):
            views[role] = replace(views[role], tensors=views[role].tensors + factor.tensors, forward=("ratio = true",))
    return views


def _scales_joined(layers: list[Layer]) -> list[Layer]:
    """Caffe's BatchNorm and the Scale that follows it are one layer elsewhere."""
    joined = set()
    for layer, after in itertools.pairwise(layers):
        summed = MEAN in layer.views and len(layer.views[MEAN].tensors) > 1
        if summed and after.signature == layer.signature and MEAN not in after.views:
            layer.views |= after.views
            joined.add(after)
    return [layer for layer in layers if layer not in joined]


def _is_fused(layer: Layer) -> bool:
    named = layer.name.text.lower().endswith(_FUSED)
    return named and layer.kind == WEIGHTED and layer.shape[0] % 3 == 0 and WEIGHT in layer.views


def _unfused(layer: Layer) -> Iterator[Layer]:
    if not _is_fused(layer):
        yield layer
        return
    rows, text = layer.shape[0] // 3, layer.name.text
    scope = next(text[: -len(ending)] for ending in _FUSED if text.lower().endswith(ending))
    doubt = _INTERLEAVED if text.lower().endswith("query_key_value") else ""
    for piece, word in enumerate(("query", "key", "value")):
        views = {}
        for role, view in layer.views.items():
            axis = -1 if view.forward else 0
            cut = (f"slice = {{ axis = {axis}, start = {piece * rows}, stop = {(piece + 1) * rows} }}",)
            views[role] = replace(view, shape=(rows, *view.shape[1:]), cut=cut, piece=piece, doubt=view.doubt or doubt)
        yield Layer(Name(f"{scope}/{word}"), WEIGHTED, views, layer.position, layer.channels_last)
