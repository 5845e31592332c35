"""Convolutions. With stored weights they are layers, and with computed ones functions."""

from typing import Any

from regraft.core.window import Window
from regraft.formats.torch_source.members import Constructor, Stored
from regraft.formats.torch_source.ops.windows import SizedWindow, absorb_padding, short, torch_pads
from regraft.formats.torch_source.syntax import Expr, F, Syntax, name, nn
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Attributes, Value

_DEFAULTS = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1, "bias": True}


@translates("Conv")
def convolution(t: Translator, x: Value, w: Value, b: Value | None = None, *, group: int = 1, **geometry: Any) -> Expr:
    window = SizedWindow.over(x, _kernel(t, w, geometry), geometry)
    given = t(x)
    if window.is_even and (padded := absorb_padding(t, x, window)) is not None:
        given, window = padded
    if (tensors := _owned(t, w, b)) is not None:
        return convolution_layer(t, given, window, tensors, group, w, b)
    padded_x = given if window.is_even else window.pad(given)
    return _function(t, f"conv{window.rank}d", padded_x, w, b, _options(window, group))


def convolve(t: Translator, x: Value, w: Value, image: Expr, kernel: Expr, geometry: Attributes) -> Expr:
    """`image` and `kernel` stand for `x` and `w`, and have their shapes."""
    window = SizedWindow.over(x, _kernel(t, w, geometry), geometry)
    options = _changed(_options(window, geometry.get("group", 1)))
    return F.attribute(f"conv{window.rank}d")(image if window.is_even else window.pad(image), kernel, **options)


@translates("DeformConv")
def deformable(
    t: Translator,
    x: Value,
    w: Value,
    offsets: Value,
    b: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Expr:
    """The shape of `offsets` tells the size of the result, and how many groups they have."""
    window = SizedWindow.over(x, _kernel(t, w, geometry), geometry)
    if window.rank != 2:
        raise Unsupported("it is supported only in two dimensions")
    sizes = window.kernel, window.strides, window.before, window.dilations
    seen = t.let(name("deformed_patches")(t(x), t(offsets), *sizes, mask=t(mask) if mask else None), "patches", x)
    kernel = t(w).flatten(1)[:, :, None, None]
    return F.conv2d(seen, kernel, *([] if b is None else [t(b)]), **_changed({"groups": group}))


def convolution_layer(
    t: Translator, x: Expr, window: SizedWindow, tensors: dict[str, Stored], groups: int, *key: object, hint: str = ""
) -> Expr:
    weight = tensors["weight"].tensor
    sizes = {
        "in_channels": weight.shape[1] * groups,
        "out_channels": weight.shape[0],
        "kernel_size": short(window.kernel),
    }
    arguments = sizes | _options(window, groups) | {"bias": "bias" in tensors}
    usual = Constructor.of(nn.attribute(f"Conv{window.rank}d"), _DEFAULTS, **arguments)
    same = Constructor.of(name("Conv2dSame"), _DEFAULTS, **{k: v for k, v in arguments.items() if k != "padding"})
    can_be_same = window.rank == 2 and window.is_same
    layer = t.layer("conv", same if can_be_same and not window.is_even else usual, tensors, *key, hint=hint)
    layer.general = same if can_be_same and weight.dtype == "float32" else None
    return t.call(layer, None, x if window.is_even or can_be_same else window.pad(x))


def _options(window: SizedWindow, groups: int) -> dict[str, Syntax]:
    padding = short(window.before) if window.is_even else 0
    return {"stride": short(window.strides), "padding": padding, "dilation": short(window.dilations), "groups": groups}


@translates("ConvTranspose")
def transposed(t: Translator, x: Value, w: Value, b: Value | None = None, *, group: int = 1, **geometry: Any) -> Expr:
    kernel, wanted = _kernel(t, w, geometry), geometry.get("output_shape", ())
    window = SizedWindow.over(x, kernel, geometry)
    if wanted and None in window.sizes:
        raise Unsupported("it has a fixed output size, but its input's size is dynamic")
    crops = Window.from_onnx(geometry, kernel).crops(window.sizes, geometry.get("output_padding", ()), wanted)
    begin, end = zip(*crops, strict=True)
    # PyTorch crops both sides alike, and may then give back less than a stride at the end.
    growth = [first - last for first, last in crops]
    direct = min(begin) >= 0 and all(0 <= extra < stride for extra, stride in zip(growth, window.strides, strict=True))
    if not direct and min(*begin, *end) < 0 and b is not None:
        whole = transposed(t, x, w, group=group, **geometry)
        return whole + t(b).reshape(-1, *[1] * window.rank)
    options: dict[str, Syntax] = {
        "stride": short(window.strides),
        "padding": short(begin) if direct else 0,
        "output_padding": short(growth) if direct else 0,
        "dilation": short(window.dilations),
        "groups": group,
    }
    crop = torch_pads([(-first, -last) for first, last in crops])
    if (tensors := _owned(t, w, b)) is None:
        result = _function(t, f"conv_transpose{window.rank}d", t(x), w, b, options)
        return result if direct else F.pad(result, crop)
    channels, filters = tensors["weight"].tensor.shape[:2]
    sizes = {"in_channels": channels, "out_channels": filters * group, "kernel_size": short(window.kernel)}
    callee = nn.attribute(f"ConvTranspose{window.rank}d")
    layer = t.layer("deconv", Constructor.of(callee, _DEFAULTS, **sizes, **options, bias=b is not None), tensors, w, b)
    return t.call(layer, x) if direct else F.pad(layer(t(x)), crop)


def _kernel(t: Translator, w: Value, geometry: Attributes) -> list[int]:
    kernel = geometry.get("kernel_shape") or t.shape(w)[2:]
    if None in kernel:
        raise Unsupported("the size of its kernel is not known")
    return [size or 0 for size in kernel]


def _owned(t: Translator, w: Value, b: Value | None) -> dict[str, Stored] | None:
    return t.owned(weight=w, bias=b) if "float" in holds(w) else None


def _function(t: Translator, title: str, x: Expr, w: Value, b: Value | None, options: dict[str, Syntax]) -> Expr:
    return F.attribute(title)(x, t(w), *([] if b is None else [t(b)]), **_changed(options))


def _changed(options: dict[str, Syntax]) -> dict[str, Syntax]:
    return {key: value for key, value in options.items() if value != _DEFAULTS[key]}
