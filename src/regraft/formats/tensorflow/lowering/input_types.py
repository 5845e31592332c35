"""The types of a graph's inputs, as far as its nodes tell them.

Besides placeholders, the results of queues, iterators and decoders are inputs: what lies before them reads files.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.request import Shape, TensorSpec
from regraft.core.tensor import Tensor

PLACEHOLDERS = frozenset(["Placeholder", "PlaceholderV2"])
GRADIENT = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")

_SCALAR_SHAPES_SINCE = 22  # before this GraphDef version, a placeholder's empty shape meant an unknown one
_IMAGES = {"DecodeAndCropJpeg": 0, "DecodeBmp": 0, "DecodeJpeg": 0, "DecodePng": 0, "DecodeGif": 1}
_BOOLEAN = "All Any ApproximateEqual Equal Greater GreaterEqual InTopK InTopKV2 IsFinite IsInf IsNan Less LessEqual "
_BOOLEAN += "LogicalAnd LogicalNot LogicalOr NotEqual"
_FLOAT = "AudioSpectrogram CropAndResize Dequantize Mfcc ResizeArea ResizeBicubic ResizeBilinear ScaleAndTranslate"
_INT = "Bucketize Rank Shape ShapeN Size NonMaxSuppression " + " ".join(f"NonMaxSuppressionV{n}" for n in (2, 3, 4, 5))
_RESULT_TYPES = {
    op: np.dtype(kind)
    for ops, kind in ((_BOOLEAN, bool), (_FLOAT, "f4"), (_INT, "i4"), ("ArgMax ArgMin Where", "i8"))
    for op in ops.split()
}
_RESULT_ATTRS = ("dtype", "DstT", "out_type", "output_type", "element_dtype", "Tout")

_SAME_RANK = re.compile(
    "Abs|BiasAdd|Cast|ClipByValue|Elu|Exp|Identity|LeakyRelu|Log|MirrorPad|Neg|Pad|PadV2|Relu|Relu6|ReverseV2|Rsqrt|"
    "Selu|Sigmoid|Slice|Softmax|Softplus|SpaceToBatchND|Split|Sqrt|Square|Tanh|Tile"
)
_BROADCASTING = frozenset(["Add", "AddV2", "Div", "Maximum", "Minimum", "Mul", "Pow", "RealDiv", "Sub"])
_IMAGE_OPS = (
    "AvgPool BatchNormWithGlobalNormalization Conv2D CropAndResize DepthToSpace DepthwiseConv2dNative "
    "ExtractImagePatches FusedBatchNorm FusedBatchNormV2 LRN MaxPool MaxPoolV2 ResizeArea ResizeBicubic ResizeBilinear "
    "ResizeNearestNeighbor ScaleAndTranslate SpaceToBatch SpaceToDepth"
)
_FIXED_RANKS = {(op, 0): 4 for op in _IMAGE_OPS.split()} | {
    **{(op, 0): 5 for op in ("AvgPool3D", "Conv3D", "MaxPool3D")},
    ("AudioSpectrogram", 0): 2,
    ("Conv2DBackpropInput", 2): 4,
    ("MatMul", 0): 2,
    ("MatMul", 1): 2,
    ("Mfcc", 0): 3,
    ("ReverseSequence", 1): 1,
    ("Switch", 1): 0,
}
_LOOKED_AT = 200

Users = Mapping[Ref, Sequence[tuple[Node, int]]]


def own_inputs(node: Node, producer: int) -> dict[Ref, TensorSpec]:
    """The results of `node` that are inputs of the graph."""
    attrs = node.attrs
    specs: list[TensorSpec] = []
    if node.op in PLACEHOLDERS:
        ambiguous = node.op == "Placeholder" and producer < _SCALAR_SHAPES_SINCE and attrs.get("shape") == ()
        noted = next(iter(_listed(attrs.get("_output_shapes"))), None)  # then a meta graph has the true one here
        specs = [_spec(noted if ambiguous else attrs.get("shape"), attrs.get("dtype"))]
    elif node.op in _IMAGES:
        channels = 3 if _IMAGES[node.op] else attrs.get("channels") or None
        specs = [_spec((*[None] * (2 + _IMAGES[node.op]), channels), attrs.get("dtype", np.dtype(np.uint8)))]
    elif node.op == "DecodeWav":
        samples, channels = (attrs.get(name, -1) for name in ("desired_samples", "desired_channels"))
        audio = tuple(size if isinstance(size, int) and size > 0 else None for size in (samples, channels))
        specs = [TensorSpec(audio, np.dtype(np.float32)), TensorSpec((), np.dtype(np.int32))]
    elif node.op in ("IteratorGetNext", "IteratorGetNextSync"):
        specs = _specs(attrs.get("output_shapes"), attrs.get("output_types"))
    elif node.op.startswith("QueueDequeue"):
        specs = _specs(None, attrs.get("component_types"))
    elif node.op in ("ParseExample", "ParseExampleV2") and not attrs.get("sparse_types"):
        shapes = [None if shape is None else (None, *shape) for shape in _listed(attrs.get("dense_shapes"))]
        specs = _specs(shapes, attrs.get("Tdense"))
    return {Ref(node.name, slot): spec for slot, spec in enumerate(specs)}


def queue_shape(node: Node, slot: int, queue: Node | None) -> Shape | None:
    """A batch's size is left dynamic, since only the queue has to have one."""
    shapes = _listed(None if queue is None else queue.attrs.get("shapes"))
    if slot >= len(shapes) or shapes[slot] is None:
        return None
    return tuple(shapes[slot]) if node.op in ("QueueDequeue", "QueueDequeueV2") else (None, *shapes[slot])


def cut_type(node: Node, slot: int) -> TensorSpec:
    """The type of any other tensor. `_output_shapes` is not used, for it can be stale."""
    attrs = node.attrs
    if node.op == "PlaceholderWithDefault":
        return _spec(attrs.get("shape"), attrs.get("dtype"))
    if isinstance(value := attrs.get("value"), Tensor):
        return TensorSpec(None, value.dtype)
    if slot and node.op not in ("Split", "SplitV", "Switch", "Unpack"):
        return TensorSpec()
    types = [*map(attrs.get, _RESULT_ATTRS), _RESULT_TYPES.get(node.op), attrs.get("Tparams"), attrs.get("T")]
    return TensorSpec(None, next((kind for kind in types if isinstance(kind, np.dtype)), None))


def rank_from_users(ref: Ref, users: Users, nodes: Mapping[str, Node]) -> int | None:
    """The rank that a tensor must have for the ops that read it to run."""
    # Each entry is a later tensor, how many axes it has gained, and the least rank that proves where they came from.
    queue, seen = [(ref, 0, 0)], {ref}
    for tensor, gained, least in queue:
        for node, position in users.get(tensor, ()):
            rank = _required_rank(node, position, nodes)
            if rank is not None and rank >= max(least, gained):
                return rank - gained
            step = _rank_step(node, position, nodes)
            if step is not None and Ref(node.name) not in seen and len(queue) < _LOOKED_AT:
                seen.add(Ref(node.name))
                queue.append((Ref(node.name), gained + step[0], max(least + step[0] * bool(least), step[1])))
    return None


def _required_rank(node: Node, position: int, nodes: Mapping[str, Node]) -> int | None:
    other = _constant(node, 1, nodes) if position == 0 else None
    if other is not None and other.ndim and node.op in ("MirrorPad", "Pad", "PadV2", "Tile", "Transpose"):
        return other.shape[0]
    if node.op == "FusedBatchNormV3" and position == 0:
        return len(node.attrs.get("data_format", "NHWC"))
    return _FIXED_RANKS.get((node.op, position))


def _rank_step(node: Node, position: int, nodes: Mapping[str, Node]) -> tuple[int, int] | None:
    if node.op in _BROADCASTING and (other := _constant(node, 1 - position, nodes)) is not None:
        return 0, other.ndim + 1 if other.ndim else 0
    if node.op == "ConcatV2" and position < len(node.inputs) - 1:
        return 0, 0
    if position != (1 if node.op == "Split" else 0):
        return None
    return (1, 0) if node.op == "ExpandDims" else (0, 0) if _SAME_RANK.fullmatch(node.op) else None


def width_from_users(ref: Ref, users: Users, nodes: Mapping[str, Node]) -> int | None:
    """The last size of a tensor, as the weights of a layer that reads it imply."""
    for node, position in users.get(ref, ()):
        weights, attrs = _constant(node, 1, nodes) if position == 0 else None, node.attrs
        if weights is None:
            continue
        if node.op == "Conv2D" and weights.ndim == 4 and attrs.get("data_format", "NHWC") == "NHWC":
            return weights.shape[2]
        if node.op == "MatMul" and weights.ndim == 2 and not attrs.get("transpose_a"):
            return weights.shape[bool(attrs.get("transpose_b"))]
    return None


def is_dropout_rate(ref: Ref, users: Users) -> bool:
    """`tf.nn.dropout` takes only a scalar, but its placeholder is seldom declared so."""

    def readers(tensor: Ref) -> list[Node]:
        return [node for node, _ in users.get(tensor, ()) if not GRADIENT.search(node.name)]

    def in_dropout(node: Node, depth: int = 3) -> bool:
        if any(part.lower().startswith("dropout") for part in node.name.split("/")[:-1]):
            return True
        later = readers(Ref(node.name)) if depth and node.op in ("Enter", "Identity", "Sub") else ()
        return bool(later) and all(in_dropout(user, depth - 1) for user in later)

    direct = readers(ref)
    return any(map(in_dropout, direct)) and not any(node.op == "Shape" and in_dropout(node) for node in direct)


def is_only_broadcast(ref: Ref, users: Users, depth: int = 4) -> bool:
    """Whether every op that reads it would take a scalar."""
    return all(
        node.op in _BROADCASTING
        or node.op.startswith(("Greater", "Less"))
        or (
            depth > 0
            and node.op in ("Cast", "Enter", "Identity")
            and is_only_broadcast(Ref(node.name), users, depth - 1)
        )
        for node, _ in users.get(ref, ())
    )


def _constant(node: Node, position: int, nodes: Mapping[str, Node]) -> Tensor | None:
    source = nodes.get(node.inputs[position].node) if 0 <= position < len(node.inputs) else None
    if source is not None and source.op == "Identity" and source.inputs:
        source = nodes.get(source.inputs[0].node)
    value = source.attrs.get("value") if source is not None and source.op == "Const" else None
    return value if isinstance(value, Tensor) else None


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _specs(shapes: object, dtypes: object) -> list[TensorSpec]:
    known = dict(enumerate(_listed(shapes)))
    return [_spec(known.get(slot), dtype) for slot, dtype in enumerate(_listed(dtypes))]


def _spec(shape: object, dtype: object) -> TensorSpec:
    return TensorSpec(shape if isinstance(shape, tuple) else None, dtype if isinstance(dtype, np.dtype) else None)
