"""Join ops that the source spells apart and ONNX can say as one. No weight is folded into another.

A tensor between two joined ops is gone afterwards, so a pair is joined only if nothing else reads or outputs it.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.tensor import Tensor
from regraft.core.transforms import Reshape
from regraft.graph.common import Graph, Value, origin_of, shape_of
from regraft.graph.initialisers import array_of, drop_unread_initialisers, initialiser, tensor_of
from regraft.graph.passes.rewriting import only_maker
from regraft.graph.zero_padding import zero_padding

_CONVOLUTIONS = ("Conv", "ConvTranspose")


def fuse(graph: Graph) -> None:
    main = graph.model.graph
    replaced: dict[Value, Value] = {}
    unpadded: set[Value] = set()
    for node in list(main.all_nodes()):
        if node.op_type == "Add" and (result := _join_bias(main, node)) is not None:
            replaced[node.outputs[0]] = result
        elif node.op_type == "Conv":
            unpadded.update(_join_padding(node))
        elif node.op_type == "ReduceMean":
            _pool_globally(node)
    drop_unread_initialisers(main)
    names = {name: replaced.get(value, value) for name, value in graph.names.items()}
    graph.names = {name: value for name, value in names.items() if _is_live(value) and value not in unpadded}


def _is_live(value: Value) -> bool:
    node = value.producer()
    return value.is_graph_input() or value.is_initializer() if node is None else node.graph is not None


def _join_bias(main: ir.Graph, add: ir.Node) -> Value | None:
    """Returns the value that takes the place, and the name, of the sum."""
    for y, bias in (add.inputs, add.inputs[::-1]):
        product, tensor = only_maker(y, add, "MatMul", *_CONVOLUTIONS), tensor_of(bias)
        if product is None or bias is None or tensor is None or not _takes_bias(product, tensor):
            continue
        if tensor.ndim != 1:
            if len(bias.uses()) != 1 or origin_of(bias).role == "constant":
                continue
            bias = initialiser(tensor.reshape([tensor.size]), origin_of(bias).then(Reshape((tensor.size,))), bias.name)
            main.initializers[bias.name or ""] = bias
        op, result = "Gemm" if product.op_type == "MatMul" else product.op_type, add.outputs[0]
        joined = ir.Node("", op, [*product.inputs, bias], product.attributes.values(), name=product.name)
        joined.meta.update(product.meta)
        new = joined.outputs[0]
        new.type, new.shape, new.name = result.type, result.shape, result.name
        assert add.graph is not None
        add.graph.insert_before(add, joined)
        result.replace_all_uses_with(new, replace_graph_outputs=True)
        add.graph.remove([add, product], safe=True)
        return new
    return None


def _takes_bias(product: ir.Node, bias: Tensor) -> bool:
    """Whether it is a dense layer or a convolution with no bias, and `bias` has one number for each of its channels."""
    shape = shape_of(product.outputs[0]) or ()
    dense = product.op_type == "MatMul" and all(x and len(shape_of(x) or ()) == 2 for x in product.inputs)
    if not (dense or product.op_type in _CONVOLUTIONS) or len(product.inputs) != 2 or not shape:
        return False
    per_channel = (1,) * (len(shape) - bias.ndim) + bias.shape == (1, shape[1], *[1] * (len(shape) - 2))
    return per_channel and bias.dtype.kind == "f"


def _join_padding(conv: ir.Node) -> Sequence[Value]:
    """Returns the values that no longer hold the padding."""
    found, reader = zero_padding(conv.inputs[0], array_of), only_maker(conv.inputs[0], conv, "Pad", "Transpose")
    if found is None or reader is None or "SAME" in conv.attributes.get_string("auto_pad", ""):
        return []
    if found.order is None:
        reader = conv
    elif only_maker(reader.inputs[0], reader, "Pad") is None:
        return []
    own = conv.attributes.get_ints("pads", [0] * found.amounts.size)
    conv.attributes.pop("auto_pad", None)
    conv.attributes["pads"] = ir.AttrInt64s("pads", (found.amounts.ravel() + np.array(own)).tolist())
    reader.replace_input_with(0, found.image)
    assert found.pad.graph is not None and found.image.shape is not None
    found.pad.graph.remove(found.pad, safe=True)
    if found.order is None:
        return []
    reader.outputs[0].shape = ir.Shape([found.image.shape[axis] for axis in found.order])
    return reader.outputs


def _pool_globally(mean: ir.Node) -> None:
    """Runtimes keep their own layout through a pool, and must leave it for a reduction."""
    x, axes = mean.inputs[0], array_of(mean.inputs[-1])
    shape = (x and shape_of(x)) or ()
    if x is None or axes is None or len(shape) < 4 or x.dtype != ir.DataType.FLOAT or not all(shape[1:]):
        return
    if mean.attributes.get_int("keepdims", 1) and sorted(axes.ravel() % len(shape)) == list(range(2, len(shape))):
        mean.op_type = "GlobalAveragePool"
        mean.attributes.clear()
        mean.resize_inputs(1)
