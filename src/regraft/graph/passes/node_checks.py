"""What ONNX's definitions demand of a node in a file, and its inference does not check.

A writer that met such a node would fail, or would take an unknown mode for the default.
"""

import onnx
import onnx_ir as ir

from regraft.core.errors import RegraftError, one_of
from regraft.core.request import Shape
from regraft.core.text import shape_text
from regraft.graph import type_inference
from regraft.graph.common import shape_of
from regraft.graph.plain_builder import Inputs

_COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
_SCATTERS = "none add mul max min mean"
_LOSSES = "none sum mean"

# The words that an attribute takes in any opset, by its name alone or with its op.
_KEYWORDS = {
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "direction": "forward reverse bidirectional",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "BitShift.direction": "LEFT RIGHT",
    "DepthToSpace.mode": "DCR CRD",
    "Gelu.approximate": "none tanh",
    "GridSample.mode": "linear bilinear nearest cubic bicubic",
    "GridSample.padding_mode": "zeros border reflection",
    "NegativeLogLikelihoodLoss.reduction": _LOSSES,
    "Pad.mode": "constant reflect edge wrap",
    "Resize.mode": "nearest linear cubic",
    "Resize.coordinate_transformation_mode": f"{_COORDINATES} tf_half_pixel_for_nn",
    "RoiAlign.mode": "avg max",
    "RoiAlign.coordinate_transformation_mode": "half_pixel output_half_pixel",
    "ScatterElements.reduction": _SCATTERS,
    "ScatterND.reduction": _SCATTERS,
    "SoftmaxCrossEntropyLoss.reduction": _LOSSES,
    "Upsample.mode": "nearest linear bilinear",
}
_NUMBERS_FOR_AN_AXIS = {"strides": 1, "dilations": 1, "output_padding": 1, "pads": 2}
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


def check_node(node: ir.Node, inputs: Inputs, version: int) -> None:
    """`inputs` are those of the graph that is being built, whose shapes can be trusted."""
    _check_keywords(node)
    _check_window(node)
    if onnx.defs.has(node.op_type, version):
        _check_operands(node, type_inference.schema(node.op_type, version))
    shapes = [None if x is None else shape_of(x) for x in inputs]
    if len(shapes) > 1 and shapes[0] is not None and shapes[1] is not None and not _fit(node, shapes):
        raise RegraftError(f"{node.op_type} cannot take {', '.join(map(shape_text, shapes))}")


def _check_keywords(node: ir.Node) -> None:
    for name, attr in node.attributes.items():
        words = _KEYWORDS.get(f"{node.op_type}.{name}", _KEYWORDS.get(name, "")).split()
        # ONNX Runtime takes an empty auto_pad for NOTSET, and some exporters write that.
        if words and attr.value not in words and (name, attr.value) != ("auto_pad", ""):
            raise RegraftError(f"its {name} cannot be {str(attr.value)[:40]!r}", one_of(words))


def _check_window(node: ir.Node) -> None:
    """Inference looks at these only if it knows the input's rank."""
    given = {name: attr.value for name, attr in node.attributes.items() if attr.type == ir.AttributeType.INTS}
    for name, each in _NUMBERS_FOR_AN_AXIS.items() if "kernel_shape" in given else ():
        if given.get(name) and len(given[name]) != each * len(given["kernel_shape"]):
            raise RegraftError(f"its {name} {list(given[name])} do not fit its kernel {list(given['kernel_shape'])}")


def _check_operands(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    if len(node.outputs) > schema.max_output:
        raise RegraftError(f"it has {len(node.outputs)} outputs, which is more than {node.op_type} gives")
    for position, x in enumerate(node.inputs if schema.inputs else ()):
        if x is None and schema.inputs[min(position, len(schema.inputs) - 1)].option != _OPTIONAL:
            raise RegraftError(f"its input {position} is missing")


def _fit(node: ir.Node, shapes: list[Shape | None]) -> bool:
    x, other, third = (*shapes, None)[:3]
    assert x is not None and other is not None
    match node.op_type:
        case "Conv" | "ConvTranspose":
            groups = node.attributes.get_int("group", 1)
            if len(x) != len(other) or len(x) < 3 or groups < 1:
                return False
            if node.op_type == "Conv":
                return _agree((x[1],), (other[1] and other[1] * groups,)) and _agree(third, other[:1])
            return _agree((x[1],), other[:1]) and _agree(third, (other[1] and other[1] * groups,))
        case "ScatterND" if other and other[-1] is not None:
            return other[-1] <= len(x) and _agree(third, (*other[:-1], *x[other[-1] :]))
        case "Pad" if len(shapes) < 4 or node.inputs[3] is None:
            return _agree(other, (2 * len(x),))
    return True


def _agree(got: Shape | None, want: Shape) -> bool:
    if got is None:
        return True
    return len(got) == len(want) and all(None in sizes or sizes[0] == sizes[1] for sizes in zip(got, want, strict=True))
