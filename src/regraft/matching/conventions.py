"""How each framework stores its layers.

A kernel has its outputs last in TensorFlow and first in PyTorch and Caffe. A bias shows which, unless the kernel is
square; then the model's other kernels of that spelling do, or else the spelling itself. A transposed convolution needs
nothing of its own: both layouts swap its inputs and outputs alike. Flax's alone is stored as an ordinary one, mirrored.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto

from regraft.core.source import Source
from regraft.core.transforms import Flip, Ratio, Rearrange, Transpose
from regraft.matching import recurrent
from regraft.matching.layers import BIAS, HIDDEN, MEAN, NORM, VARIANCE, WEIGHT, WEIGHTED, Layer, StandardLayout
from regraft.matching.names import given_name
from regraft.matching.roles import BARE, FACTOR, POINTWISE, Bundle, bundles
from regraft.recipe.kernel_layouts import is_window, squeezed

_OUTPUTS_FIRST = ("weight", "blob")
_CERTAIN = (*_OUTPUTS_FIRST, "kernel", "weights")
GATES = "this is a recurrent cell, and the port must cut its gates in the same order"
_MIRRORED = "it is taken for a transposed convolution of Flax, and mirrored; remove `flip` if it has transpose_kernel"


class WeightStorage(Enum):
    """How a model stores what it calls `weight`."""

    PYTORCH = auto()
    CHANNELS_LAST = auto()  # MLX's kernels are (out, height, width, in)
    TRANSPOSED = auto()  # dense layers are (in, out), and no bias shows it


class Conventions:
    """One model's tensors, which can be read as layers in each of its `dialects`."""

    def __init__(self, model: Source) -> None:
        found = bundles(model.weights)
        if model.layer_names:
            found = [replace(bundle, name=given_name(bundle.name.text, model.layer_names)) for bundle in found]
        self._bundles = [part for bundle in found for part in _separated(bundle)]
        self._habits: dict[str, set[bool]] = defaultdict(set)
        for bundle in self._bundles:
            if (last := _shown_last(bundle)) is not None:
                self._habits[bundle.spelling].add(last)

    @property
    def dialects(self) -> list[WeightStorage]:
        weights = [bundle for bundle in self._bundles if bundle.spelling == "weight" and HIDDEN not in bundle.tensors]
        ranks = {len(bundle.shapes[WEIGHT]) for bundle in weights}
        shown = any(len(bundle.shapes[WEIGHT]) == 2 and _shown_last(bundle) is not None for bundle in weights)
        return [
            WeightStorage.PYTORCH,
            *([WeightStorage.CHANNELS_LAST] if ranks & {3, 4, 5} else []),
            *([WeightStorage.TRANSPOSED] if 2 in ranks and not shown else []),
        ]

    def layers(self, dialect: WeightStorage) -> list[Layer]:
        habits = self._habits if dialect != WeightStorage.CHANNELS_LAST else self._habits | {"weight": {False}}
        return _scales_joined([_cell(bundle, habits) or _layer(bundle, habits, dialect) for bundle in self._bundles])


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
        yield Bundle(bundle.name.inside(word), bundle.position, tensors, shapes, "kernel")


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
        dense = _layer(bundle, habits, WeightStorage.PYTORCH)
        cell.readings = [replace(dense, views={role: replace(v, doubt=GATES) for role, v in dense.views.items()})]
    return cell


def _layer(bundle: Bundle, habits: Mapping[str, set[bool]], dialect: WeightStorage) -> Layer:
    views = {role: StandardLayout.of(name, bundle.shapes[role]) for role, name in bundle.tensors.items()}
    views = {role: replace(view, doubt=bundle.doubt) for role, view in views.items()}
    plain = Layer(bundle.name, WEIGHTED, views, bundle.position, spelling=bundle.spelling)
    if _is_norm(bundle):
        return replace(plain, kind=NORM, views=_averaged(views))
    if bundle.spelling == "old blob":
        return replace(plain, views=views | {WEIGHT: views[WEIGHT].then(Rearrange("1 1 o i -> o i"))})
    if _is_table(bundle, dialect):
        return replace(plain, table=True)
    if BIAS in views and len(views[BIAS].shape) == 2 and len(bundle.shapes[WEIGHT]) == 3:
        views[BIAS] = views[BIAS].then(Rearrange("h d -> (h d)"))
    layer, *readings = (
        replace(plain, views=views | {WEIGHT: way}, channels_last=bool(way.forward))
        for way in _ways(bundle, habits, dialect)
    )
    layer.readings = readings
    return layer


def _is_norm(bundle: Bundle) -> bool:
    """Any layer that has only vectors counts as one, such as a PReLU."""
    stored = bundle.shapes.get(WEIGHT, ())
    slopes = bundle.spelling in (BARE, "gamma", "g", "scale") or (bundle.spelling == "blob" and stored[:3] == (1, 1, 1))
    return len(stored) < 2 or (slopes and len(squeezed(stored)) < 2) or MEAN in bundle.tensors


def _is_table(bundle: Bundle, dialect: WeightStorage) -> bool:
    """Tables are stored alike everywhere. PyTorch's need no telling apart, as its layout is the standard one."""
    if BIAS in bundle.tensors or (bundle.spelling in _OUTPUTS_FIRST and dialect != WeightStorage.TRANSPOSED):
        return False
    named = bundle.name.is_of_a_table and len(squeezed(bundle.shapes[WEIGHT])) <= 2
    return bundle.spelling.startswith("embedding") or (named and bundle.spelling != "kernel")


def _ways(bundle: Bundle, habits: Mapping[str, set[bool]], dialect: WeightStorage) -> list[StandardLayout]:
    """The ways in which a kernel may be stored, the likeliest first."""
    plain = StandardLayout.of(bundle.tensors[WEIGHT], bundle.shapes[WEIGHT])
    rank = len(plain.shape)
    if bundle.spelling == "weight" and dialect == WeightStorage.CHANNELS_LAST and rank > 2:
        return [plain.then(Transpose((0, rank - 1, *range(1, rank - 1))))]
    if bundle.spelling == "weight" and dialect == WeightStorage.TRANSPOSED and rank == 2:
        return [plain.then(Transpose((1, 0))), plain]
    last, certain = _orientation(bundle, habits)
    transposed = _outputs_last(bundle, plain)
    usual, other = (transposed, [plain]) if last else ([plain], transposed)
    return usual if certain else [*usual, *other]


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


def _outputs_last(bundle: Bundle, plain: StandardLayout) -> list[StandardLayout]:
    *window, inputs, outputs = plain.shape
    meanings, rank = bundle.name.meanings, len(window)
    kernel = plain.then(Transpose((rank + 1, rank, *range(rank))))
    if not 0 < rank <= 3:
        return [kernel]
    if rank == 1 and (heads := _heads(meanings)):
        return [plain.then(heads), kernel]
    axes = " ".join("dhw"[-rank:])
    depthwise = plain.then(Rearrange(f"{axes} c m -> (c m) 1 {axes}"))
    if _is_depthwise(bundle):
        grouped = inputs == 1 and outputs > 1  # an ordinary convolution with groups, which is the same either way
        return [kernel] if grouped else [depthwise, kernel]
    doubt = "a convolution stands for a dense layer here, whose inputs may be flattened in another order"
    flat = replace(plain.then(Rearrange(f"{axes} i o -> o (i {axes})")), doubt=doubt)
    return [*_or_mirrored(bundle, plain, kernel), *([depthwise] if outputs == 1 else []), flat]


def _is_depthwise(bundle: Bundle) -> bool:
    *_, inputs, outputs = bundle.shapes[WEIGHT]
    named = "depthwise" in bundle.name.meanings or bundle.spelling.startswith("depthwise")
    return named or math.prod(bundle.shapes.get(BIAS, (0,))) == inputs * outputs > outputs


def _or_mirrored(bundle: Bundle, plain: StandardLayout, kernel: StandardLayout) -> list[StandardLayout]:
    """Flax keeps its weights under `params`, and calls the layer `ConvTranspose` unless it is told a name."""
    name, rank = bundle.name, len(plain.shape) - 2
    automatic = name.own.startswith("convtranspose")
    if "up" not in name.meanings or not (automatic or "params" in name.words):
        return [kernel]
    steps = Flip(tuple(range(rank))), Transpose((rank, rank + 1, *range(rank)))
    mirrored = replace(plain.then(*steps), doubt=_MIRRORED)
    return [mirrored] if automatic else [kernel, mirrored]


def _heads(meanings: frozenset[str]) -> Rearrange | None:
    """Keras and Flax keep an attention layer's heads on an axis of their own."""
    if meanings & {"query", "key", "value"}:
        return Rearrange("i h d -> (h d) i")
    return Rearrange("h d o -> o (h d)") if {"attention", "output"} <= meanings else None


def _averaged(views: dict[str, StandardLayout]) -> dict[str, StandardLayout]:
    """Caffe's statistics are sums, which its third blob counts."""
    if (factor := views.pop(FACTOR, None)) is not None:
        for role in (MEAN, VARIANCE):
            views[role] = replace(views[role], tensors=views[role].tensors + factor.tensors, cut=(Ratio(),))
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
