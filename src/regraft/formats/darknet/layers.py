"""Work out what each section of a cfg reads, its shape at the cfg's own size, and the weights that it stores.

A weights file has neither names nor shapes, so this is the only key to it. Where the forks store a layer differently,
`pjreddie` chooses between the original and AlexeyAB's.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from regraft.core.errors import RegraftError, within
from regraft.core.text import shape_text
from regraft.core.window import Window, output_size
from regraft.formats.darknet.cfg import LARGEST, Section

if TYPE_CHECKING:
    from regraft.graph.common import Value

INPUT = "input"
HEADS = ("yolo", "Gaussian_yolo", "region", "detection")
LOSSES = ("cost", "contrastive")
STATISTICS = ("scales", "rolling_mean", "rolling_variance")

# Sections share code here that they do not share in Darknet, where only the ones listed look these keys up.
_READ_ONLY_BY = {
    **dict.fromkeys(("cbn", "flipped"), ("convolutional",)),
    **dict.fromkeys(("stride_x", "stride_y"), ("convolutional", "local_avgpool", "maxpool")),
    **dict.fromkeys(("hidden_filters", "output_filters"), ("crnn",)),
    "antialiasing": ("convolutional", "maxpool"),
    "dilation": ("conv_lstm", "convolutional", "crnn"),
    "flatten": ("reorg",),
    "logistic": ("rnn",),
    "maxpool_depth": ("maxpool",),
    "padding": ("conv_lstm", "convolutional", "crnn", "deconvolutional", "local_avgpool", "maxpool"),
    "peephole": ("conv_lstm",),
}


class Image(NamedTuple):
    channels: int
    height: int = 1
    width: int = 1


@dataclass
class Layer(Section):
    """A section in its place. This is what an op's function is given.

    sources the shapes of its `inputs`, and `shape` its own.
    stored  the shapes of its weights, in the order of the file.
    owner   the name under which those are stored: its own, unless it shares another layer's.
    parts   the layers inside a recurrent one, in the order of the file.
    tree    the parent of each class, if it has a hierarchy.
    weights the values of `stored`, while a graph is built.
    """

    name: str
    inputs: list[str]
    sources: list[Image]
    shape: Image
    owner: str
    pjreddie: bool
    stored: dict[str, tuple[int, ...]] = field(default_factory=dict)
    parts: "dict[str, Layer]" = field(default_factory=dict)
    tree: Sequence[int] = ()
    weights: "dict[str, Value]" = field(default_factory=dict)

    @property
    def place(self) -> str:
        return f"layer {self.name}, [{self.kind}] at line {self.line}"

    @property
    def is_known(self) -> bool:
        return self.kind in _RULES or self.kind in _SAME_SHAPE

    def holders(self) -> "Iterator[Layer]":
        """Those of itself and its parts that have weights in the file."""
        return (layer for layer in (self, *self.parts.values()) if layer.stored and layer.owner == layer.name)

    def windows(self) -> tuple[Window, Window | None]:
        """The window of a convolution or a pool, and that of the blur which takes over its stride, if it has one."""
        window = _pool_window(self) if self.kind.endswith("pool") else _kernel_window(self)
        if not (blur := self.integer("antialiasing")):
            return window, None
        size, pad = (2, 0) if blur == 2 else (3, 1)
        return replace(window, strides=(1, 1)), Window.of((size, size), strides=window.strides, before=(pad, pad))


def _strides(layer: Layer) -> tuple[int, int]:
    stride = layer.count("stride")
    return layer.count("stride_y", stride), layer.count("stride_x", stride)


def _kernel_window(layer: Layer) -> Window:
    size = layer.count("size")
    pad = size // 2 if layer.integer("pad") else layer.integer("padding", least=0)
    dilation = layer.count("dilation") if size > 1 else 1
    if dilation > 1 and 2 * pad + 1 != size:
        raise RegraftError("Darknet misreads its own memory unless a dilated kernel is odd and has pad=1")
    return Window.of((size, size), strides=_strides(layer), dilations=(dilation,) * 2, before=(pad * dilation,) * 2)


def _pool_window(layer: Layer) -> Window:
    size = layer.count("size", layer.count("stride"))
    total = layer.integer("padding", size - 1, least=0)
    return Window.of((size, size), strides=_strides(layer), before=(total // 2,) * 2, after=(total - total // 2,) * 2)


def _windowed(layer: Layer, channels: int) -> Image:
    sizes = list(layer.sources[0][1:])
    for window in filter(None, layer.windows()):
        axes = zip(sizes, window.pads, window.spans, window.strides, strict=True)
        sizes = [output_size(size + sum(pads), span, stride) for size, pads, span, stride in axes]
    return Image(channels, *sizes)


def _statistics(layer: Layer, count: int) -> dict[str, tuple[int, ...]]:
    return dict.fromkeys(STATISTICS if layer.integer("batch_normalize") or layer.integer("cbn") else (), (count,))


def _convolutional(layer: Layer) -> Image:
    channels, filters, size = layer.sources[0].channels, layer.count("filters"), layer.count("size")
    groups = 1 if layer.integer("xnor") and not layer.pjreddie else max(layer.integer("groups"), 1)
    if channels % groups or filters % groups:
        raise RegraftError(f"groups={groups} does not divide its {channels} channels and {filters} filters")
    kernel = (filters, channels // groups, size, size)
    layer.stored = {"biases": (filters,), **_statistics(layer, filters), "weights": kernel}
    return _windowed(layer, filters)


def _deconvolutional(layer: Layer) -> Image:
    (channels, *sizes), filters, window = layer.sources[0], layer.count("filters"), _kernel_window(layer)
    layer.stored = {"biases": (filters,), **_statistics(layer, filters), "weights": (channels, filters, *window.kernel)}
    margin = window.kernel[0] - 2 * window.before[0]
    return Image(filters, *((size - 1) * stride + margin for size, stride in zip(sizes, window.strides, strict=True)))


def _local(layer: Layer) -> Image:
    size, shape = layer.count("size"), _windowed(layer, layer.count("filters"))
    if layer.integer("pad") and size != 2 * layer.integer("pad") + 1:
        raise RegraftError("Darknet misreads its own memory unless pad is 0 or half of an odd size")
    layer.stored = {"biases": shape, "weights": (*shape[1:], shape.channels, layer.sources[0].channels, size, size)}
    return shape


def _connected(layer: Layer) -> Image:
    count = layer.count("output")
    layer.stored = {"biases": (count,), "weights": (count, math.prod(layer.sources[0])), **_statistics(layer, count)}
    return Image(count)


def _batchnorm(layer: Layer) -> Image:
    layer.stored = dict.fromkeys(STATISTICS if layer.pjreddie else ("biases", *STATISTICS), (layer.shape.channels,))
    return layer.shape


def _implicit(layer: Layer) -> Image:
    layer.stored = {"weights": (shape := Image(layer.count("filters", 128), layer.count("atoms")))}
    return shape


def _maxpool(layer: Layer) -> Image:
    if layer.integer("maxpool_depth"):
        return layer.shape._replace(channels=layer.count("out_channels"))
    return _windowed(layer, layer.shape.channels)


def _route(layer: Layer) -> Image:
    if len({source[1:] for source in layer.sources}) > 1:
        raise RegraftError(f"it joins images of different sizes: {' and '.join(map(shape_text, layer.sources))}")
    return layer.sources[0]._replace(channels=sum(x.channels for x in layer.sources) // layer.count("groups"))


def _shortcut(layer: Layer) -> Image:
    widths = {"none": 0, "per_feature": 1, "per_layer": 1, "per_channel": layer.shape.channels}
    if (kind := layer.text("weights_type", "none")) not in widths:
        raise RegraftError(f"weights_type={kind} is unknown")
    layer.stored = {"weights": (len(layer.sources), widths[kind])} if widths[kind] else {}
    return layer.shape


def _upsample(layer: Layer) -> Image:
    stride = layer.integer("stride", 2)
    return Image(layer.shape.channels, *(n * stride if stride >= 0 else n // -stride for n in layer.shape[1:]))


def _reorg(layer: Layer) -> Image:
    (channels, height, width), stride = layer.shape, layer.count("stride")
    if layer.integer("reverse"):
        return Image(channels // stride**2, height * stride, width * stride)
    return Image(channels * stride**2, height // stride, width // stride)


def _part(layer: Layer, name: str, source: Image, count: int, activation: str) -> Image:
    """Add a convolution or a connected layer, which has the recurrent layer's own settings."""
    kind = "convolutional" if layer.kind in ("crnn", "conv_lstm") else "connected"
    defaults = {"size": "3", "pad": str(int("output_filters" in layer.options))}  # only pjreddie's has that key
    options = {**defaults, **layer.options, "filters": str(count), "output": str(count), "activation": activation}
    path = f"{layer.name}/{name}"
    part = layer.parts[name] = Layer(kind, layer.line, options, path, [], [source], source, path, layer.pjreddie)
    return _RULES[kind](part)


def _rnn(layer: Layer) -> Image:
    activation, count = layer.text("activation", "logistic"), layer.count("output", layer.count("output_filters"))
    hidden = count if layer.pjreddie and layer.kind == "rnn" else layer.count("hidden", layer.count("hidden_filters"))
    state = _part(layer, "input", layer.shape, hidden, activation)
    _part(layer, "state", state, hidden, {1: "logistic", 2: "loggy"}.get(layer.integer("logistic"), activation))
    return _part(layer, "output", state, count, activation)


def _gated(layer: Layer) -> Image:
    count, is_gru = layer.count("output"), layer.kind == "gru"
    state = layer.shape._replace(channels=count) if layer.kind == "conv_lstm" else Image(count)
    gates = "zrh" if is_gru else "ifog" if layer.pjreddie and layer.kind == "lstm" else "figo"
    sides = ("input", "state") if is_gru and not layer.pjreddie else ("state", "input")
    names = [f"cell_{gate}" for gate in "fio" if layer.integer("peephole")]
    activation = layer.text("activation", "linear") if layer.kind == "conv_lstm" else "linear"
    for name in names + [f"{side}_{gate}" for side in sides for gate in gates]:
        _part(layer, name, layer.shape if name.startswith("input") else state, count, activation)
    return state


def _unknown(layer: Layer) -> Image:
    """A fork's section is taken to keep its shape and store nothing, unless the user adds these keys."""
    layer.stored = {"weights": (count,)} if (count := layer.integer("nweights", least=0)) else {}
    return Image(*(layer.count(key, n) for key, n in zip(("out_c", "out_h", "out_w"), layer.shape, strict=True)))


_SAME_SHAPE = (*HEADS, *LOSSES, *"activation dropout empty iseg l2norm logistic normalization sam softmax".split())
_RULES: dict[str, Callable[[Layer], Image]] = {
    "avgpool": lambda layer: Image(layer.shape.channels),
    "batchnorm": _batchnorm,
    "connected": _connected,
    "conv_lstm": _gated,
    "convolutional": _convolutional,
    "crnn": _rnn,
    "crop": lambda layer: Image(layer.shape.channels, layer.count("crop_height"), layer.count("crop_width")),
    "deconvolutional": _deconvolutional,
    "gru": _gated,
    "history": lambda layer: layer.shape._replace(channels=layer.shape.channels * layer.count("history_size", 4)),
    "implicit": _implicit,
    "local": _local,
    "local_avgpool": _maxpool,
    "lstm": _gated,
    "maxpool": _maxpool,
    "reorg": _reorg,
    "reorg3d": _reorg,
    "rnn": _rnn,
    "route": _route,
    "scale_channels": lambda layer: layer.sources[-1],
    "shortcut": _shortcut,
    "upsample": _upsample,
}


def input_image(net: Section) -> Image:
    with within("[net]"):
        if "inputs" in net.options and not all(net.integer(key) for key in Image._fields):
            return Image(net.count("inputs"))
        if missing := [key for key in Image._fields if key not in net.options]:
            raise RegraftError(f"it has no {missing[0]}=", "Darknet reads only keys that are in lower case")
        return Image(*map(net.count, Image._fields))


def lay_out(sections: Sequence[Section], pjreddie: bool) -> list[Layer]:
    """`sections` begin with [net]. A layer that follows a loss reads what that loss read."""
    layers: list[Layer] = []
    previous, shape = INPUT, input_image(sections[0])
    for section in sections[1:]:
        name = str(len(layers))
        layer = Layer(section.kind, section.line, section.options, name, [previous], [shape], shape, name, pjreddie)
        if layer.kind in _RULES:
            layer.options = {key: text for key, text in section.options.items() if _is_read(key, layer.kind)}
        with within(layer.place):
            _connect(layer, layers)
            _measure(layer, layers)
        layers.append(layer)
        previous, shape = _result_of(layer), layer.shape
    return layers


def _is_read(key: str, kind: str) -> bool:
    return key not in _READ_ONLY_BY or kind in _READ_ONLY_BY[key]


def _result_of(layer: Layer) -> str:
    return layer.inputs[0] if layer.kind in LOSSES else layer.name


def _earlier(layer: Layer, key: str, layers: Sequence[Layer]) -> list[Layer]:
    indices = layer.integers(key)
    if not indices or not all(-len(layers) <= index < len(layers) for index in indices):
        raise RegraftError(f"{key}={layer.text(key)} must name layers that come before it")
    return [layers[index] for index in indices]


def _connect(layer: Layer, layers: Sequence[Layer]) -> None:
    others = []
    if layer.kind == "route":
        layer.inputs, layer.sources, others = [], [], _earlier(layer, "layers", layers)
    elif layer.kind in ("sam", "scale_channels", "shortcut") or (not layer.is_known and "from" in layer.options):
        others = _earlier(layer, "from", layers)
    layer.inputs += [_result_of(other) for other in others]
    layer.sources += [other.shape for other in others]


def _measure(layer: Layer, layers: Sequence[Layer]) -> None:
    if layer.kind not in _SAME_SHAPE:
        layer.shape = _RULES.get(layer.kind, _unknown)(layer)
    if min(layer.shape) < 1 or math.prod(layer.shape) > LARGEST:
        raise RegraftError(f"it would turn {shape_text(layer.sources[0])} into {shape_text(layer.shape)}")
    if layer.kind == "convolutional" and "share_index" in layer.options:
        other = _earlier(layer, "share_index", layers)[0]
        if other.stored != layer.stored:
            raise RegraftError(f"its weights have other shapes than those of layer {other.name}, which it shares")
        layer.owner = other.owner
