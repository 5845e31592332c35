"""Put an image's preprocessing in front of a graph. `run` and `convert` share this, so they agree."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.source import Channels
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.graph.assembly import value_namer
from regraft.graph.channels import channel_axis
from regraft.graph.common import Graph, SourceLayer, Value, dtype_of, is_required, shape_of
from regraft.graph.initialisers import initialiser


@dataclass(frozen=True)
class Preprocessing:
    """`(pixels - mean) * scale`, after RGB has become BGR if `bgr`.

    Both are in the network's channel order: one number or one for each channel. `mean` may also be a whole image,
    (channels, height, width).
    """

    mean: Array | None = None
    scale: Array | None = None
    bgr: bool = False


def bake(graph: Graph, steps: Preprocessing, channels: Channels) -> None:
    """The ops that this adds mean the same in every opset since 7."""
    main = graph.model.graph
    source = _image_input(graph, channels)
    shape, dtype = shape_of(source), dtype_of(source)
    axis = channel_axis(shape, channels, lambda: source)
    if not is_float(dtype) and (steps.mean is not None or steps.scale is not None):
        raise RegraftError(f"{source.name} takes {dtype}, so --mean and --scale cannot apply to it")
    plan: list[tuple[str, str, Array, dict[str, int]]] = []
    if steps.bgr:
        if axis is None or shape is None or shape[axis] not in (3, None):
            raise RegraftError(f"--bgr needs three channels, and {source.name} is {shape_text(shape)}")
        plan.append(("bgr", "Gather", np.array([2, 1, 0], np.int64), {"axis": axis}))
    for flag, op, values in (("mean", "Sub", steps.mean), ("scale", "Mul", steps.scale)):
        if values is not None:
            plan.append((flag, op, _aligned(values, flag, shape, axis).astype(dtype), {}))

    fresh = value_namer(main)
    users, nodes, x = list(source.uses()), [], source
    for flag, op, values, attrs in plan:
        name = fresh(f"{source.name}/{flag}")
        operand = initialiser(Tensor.of(values), name=fresh(f"{name}/values"))
        main.register_initializer(operand)
        y = Value(name=name, type=source.type, shape=source.shape)
        nodes.append(ir.node(op, [x, operand], attrs, outputs=[y], name=name))
        nodes[-1].meta["layer"] = SourceLayer(name, op)
        x = y
    for user, position in users:
        user.replace_input_with(position, x)
    if len(main):
        main.insert_before(main[0], nodes)


def _image_input(graph: Graph, channels: Channels) -> Value:
    inputs = [value for value in graph.model.graph.inputs if is_required(value)]
    images = [value for value in inputs if channel_axis(shape_of(value), channels, lambda: None) is not None] or inputs
    if len(images) != 1:
        names = ", ".join(value.name or "" for value in images) or "none"
        raise RegraftError(f"--mean, --scale and --bgr need exactly one input that is an image; there are: {names}")
    return images[0]


def _aligned(values: Array, flag: str, shape: Shape | None, axis: int | None) -> Array:
    if values.size == 1:
        return values.reshape(())
    if shape is None or axis is None or shape[axis] not in (len(values), None):
        raise RegraftError(f"--{flag} has {len(values)} channels, which does not fit an input of {shape_text(shape)}")
    last = axis == len(shape) - 1
    if values.ndim == 1:
        return values if last else values.reshape(-1, 1, 1)
    height, width = shape[-3:-1] if last else shape[-2:]
    if height is None or width is None or height > values.shape[1] or width > values.shape[2]:
        averages = ",".join(f"{number:.2f}" for number in values.mean((1, 2)))
        raise RegraftError(
            f"the mean image is {shape_text(values.shape)}, which does not cover an input of {shape_text(shape)}",
            f"its average is --mean {averages}",
        )
    top, left = (values.shape[1] - height) // 2, (values.shape[2] - width) // 2
    centre = values[:, top : top + height, left : left + width]  # as Caffe's data layers crop it
    return centre.transpose(1, 2, 0) if last else centre
