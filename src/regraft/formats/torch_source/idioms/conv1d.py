"""TensorFlow's one-dimensional convolution, which is a two-dimensional one over an image of one row."""

import re

import onnx_ir as ir

from regraft.formats.torch_source.idioms.patterns import match, only_use
from regraft.formats.torch_source.ops.convolution import convolution_layer
from regraft.formats.torch_source.ops.windows import SizedWindow
from regraft.formats.torch_source.syntax import Expr
from regraft.formats.torch_source.translator import Translator, idiom
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Value, attributes_of, layer_of
from regraft.graph.origins import permutation

_ROW = ("=", "row", ("Unsqueeze", "x", "added"))
_CONVOLVED = ("=", "y", ("Conv", ("=", "image", [_ROW, ("Transpose", _ROW)]), "kernel"))


@idiom("Squeeze")
def convolution_of_one_row(t: Translator, node: ir.Node) -> Expr | None:
    found = match(t, ("Squeeze", _CONVOLVED, "dropped"), node.outputs[0])
    conv = found["y"].producer() if found and only_use(found["y"]) else None
    if found is None or conv is None or len(conv.inputs) > 2 or "float" not in holds(found["x"]):
        return None
    kernel, attributes = t.stored(found["kernel"]), attributes_of(conv)
    if kernel is None or kernel.tensor.ndim != 4 or kernel.tensor.shape[2] != 1 or _axes(t, found["dropped"]) != [2]:
        return None
    whole, added = SizedWindow.over(found["image"], kernel.tensor.shape[2:], attributes), _axes(t, found["added"])
    moving = found["image"].producer() if found["image"] is not found["row"] else None
    order = list(permutation(moving) if moving else range(4))
    if added != [order.pop(2)] or any(whole.pads[0]):
        return None
    order = [axis - (axis > added[0]) for axis in order]
    x = t(found["x"]) if order == [0, 1, 2] else t(found["x"]).permute(*order)
    window = SizedWindow(
        whole.kernel[1:], whole.strides[1:], whole.dilations[1:], whole.pads[1:], whole.same, whole.sizes[1:]
    )
    weight = kernel.reshape([*kernel.tensor.shape[:2], *window.kernel])
    hint = re.sub(r"/conv1d$", "", layer_of(conv).name, flags=re.IGNORECASE)
    return convolution_layer(t, x, window, {"weight": weight}, attributes.get("group", 1), found["kernel"], hint=hint)


def _axes(t: Translator, axes: Value) -> list[int]:
    known = t.known(axes)
    return [] if known is None else list((known % 4).ravel())
