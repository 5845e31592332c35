"""What MXNet infers from the nodes that read a tensor: an input's type, and the sizes that are written as 0."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.request import Shape, TensorSpec
from regraft.core.tensor import Tensor
from regraft.formats.mxnet.params import dtype_numbered

SIZE_AXES = "__size_axes__"  # for each 0 in a node's shape, the axis of the added input that has this size

Readers = Mapping[Ref, list[tuple[Node, int]]]  # each with the position at which it reads

_KEEPS_SHAPE = re.compile(
    r".*_scalar|elemwise_.*|broadcast_(add|sub|mul|div)|_copy|add_n|where|clip|relu|sigmoid|tanh|"
    r"(zeros|ones)_like|Activation|BatchNorm|BlockGrad|Cast|Dropout|InstanceNorm|LayerNorm|LeakyReLU"
)
_KEEPS_CHANNELS = ("Pad", "Pooling", "UpSampling", "BilinearResize2D", "_image_normalize")
_KEEPS_RANK = "Concat Crop SliceChannel SwapAxis _image_to_tensor reverse slice slice_axis transpose".split()
_KEEPS_BATCH = ("Concat", "Convolution", "FullyConnected", "SliceChannel")


def readers_of(nodes: Mapping[str, Node]) -> Readers:
    readers = defaultdict(list)
    for node in nodes.values():
        for position, ref in enumerate(node.inputs):
            readers[ref].append((node, position))
    return readers


def _downstream(start: Ref, readers: Readers, passes: Callable[[Node], bool]) -> Iterator[tuple[Node, int]]:
    """The nodes that read `start`, directly or through nodes that `passes` accepts. The nearest come first."""
    pending, seen = deque([start]), {start}
    while pending:
        for node, position in readers.get(pending.popleft(), ()):
            yield node, position
            if Ref(node.name) not in seen and passes(node):
                seen.add(Ref(node.name))
                pending.append(Ref(node.name))


def input_type(
    ref: Ref, nodes: Mapping[str, Node], readers: Readers, weights: Mapping[str, Tensor], *, guess: bool
) -> TensorSpec:
    """A symbol seldom declares its inputs, but the first layer with weights tells much. The default type is float32."""
    shape, code = _told_by_layer(ref, nodes, readers, weights, _keeps_channels, guess)
    if shape is None:
        shape, code = _told_by_layer(ref, nodes, readers, weights, _keeps_rank, guess=False)
        shape = shape and (None,) * len(shape)
    declared, code = nodes[ref.node].attrs.get("__shape__"), nodes[ref.node].attrs.get("__dtype__", code)
    if declared and isinstance(declared, tuple) and all(type(size) is int and size < 1 << 40 for size in declared):
        shape = tuple(size if size > 0 else None for size in declared)
    return TensorSpec(shape, np.dtype(np.float32) if code == -1 else dtype_numbered(code))


def _keeps_channels(node: Node) -> bool:
    return bool(_KEEPS_SHAPE.fullmatch(node.op)) or node.op in _KEEPS_CHANNELS


def _keeps_rank(node: Node) -> bool:
    return _keeps_channels(node) or (node.op in _KEEPS_RANK and not node.attrs.get("squeeze_axis"))


def _told_by_layer(
    ref: Ref,
    nodes: Mapping[str, Node],
    readers: Readers,
    weights: Mapping[str, Tensor],
    passes: Callable[[Node], bool],
    guess: bool,
) -> tuple[Shape | None, object]:
    """The shape that the nearest such layer takes, and the number of the type that its kernel declares, or -1."""
    is_cast = False
    for node, position in _downstream(ref, readers, passes):
        is_cast |= node.op in ("Cast", "Embedding", "_image_to_tensor")
        kernel = node.inputs[1].node if len(node.inputs) > 1 else ""
        if (shape := _shape_read_by(node, position, weights.get(kernel), guess)) is not None:
            return shape, -1 if is_cast or kernel not in weights else nodes[kernel].attrs.get("__dtype__", -1)
    return None, -1


def _shape_read_by(node: Node, position: int, kernel: Tensor | None, guess: bool) -> Shape | None:
    if node.op == "RNN" and position in (0, 2, 3):
        return (None,) * 3
    if position or kernel is None or kernel.ndim < 2:
        return None
    if node.op in ("Convolution", "Deconvolution") and isinstance(groups := node.attrs.get("num_group", 1), int):
        space = (None,) * (kernel.ndim - 2)
        if node.attrs.get("layout") in ("NWC", "NHWC", "NDHWC"):
            return (None, *space, None)
        return (None, max(kernel.shape[1] * groups, 0) if node.op == "Convolution" else kernel.shape[0], *space)
    guesses: dict[str, Shape] = {"FullyConnected": (None, kernel.shape[1]), "Embedding": (None, None)}
    return guesses.get(node.op) if guess else None


def with_inferred_sizes(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """Give each `_zeros` that lacks a size, such as the batch of a first state, an input that has it.

    That input must not depend on the node, so nodes are put in order as their inputs become ready.
    """
    readers, done = readers_of(nodes), dict[str, Node]()
    open_axes = {name: axes for name, node in nodes.items() if (axes := _open_axes(node))}
    if not open_axes:
        return dict(nodes)
    followers = defaultdict(list)
    for node in nodes.values():
        for ref in node.inputs:
            followers[ref.node].append(node)
    waiting = {name: len(node.inputs) for name, node in nodes.items()}
    ready = deque(node for name, node in nodes.items() if not node.inputs and name not in open_axes)
    while ready or open_axes:
        if not ready:
            sized = (_sized(nodes[name], axes, readers, done) for name, axes in open_axes.items())
            first = next(filter(None, sized), None)
            ready.extend([first] if first else (nodes[name] for name in open_axes))  # their lowering refuses those
        node = ready.popleft()
        done[node.name] = node
        open_axes.pop(node.name, None)
        for follower in followers[node.name]:
            waiting[follower.name] -= 1
            if not waiting[follower.name]:
                ready.append(follower)
    return done


def _open_axes(node: Node) -> list[int]:
    shape = node.attrs.get("shape")
    is_fill = node.op in ("_zeros", "_ones", "_full") and not node.inputs and isinstance(shape, tuple)
    return [axis for axis, size in enumerate(shape or ()) if size == 0] if is_fill else []


def _sized(node: Node, axes: list[int], readers: Readers, done: Collection[str]) -> Node | None:
    found = []
    for axis in axes:
        if (source := next(_equal_sizes(Ref(node.name), axis, readers, done), None)) is None:
            return None
        found.append(source)
    inputs, their_axes = zip(*found, strict=True)
    return replace(node, inputs=inputs, attrs={**node.attrs, SIZE_AXES: their_axes})


def _equal_sizes(ref: Ref, axis: int, readers: Readers, done: Collection[str]) -> Iterator[tuple[Ref, int]]:
    """Tensors that are `done`, each with an axis that must have the same size as this one."""

    def passes(node: Node) -> bool:
        if axis == 0 and node.op in _KEEPS_BATCH:
            return isinstance(along := node.attrs.get("dim", node.attrs.get("axis", 1)), int) and along != 0
        return bool(_KEEPS_SHAPE.fullmatch(node.op)) and not node.op.startswith("broadcast")

    for node, position in _downstream(ref, readers, passes):
        if node.op == "RNN" and position > 1 and axis == 1 and node.inputs[0].node in done:
            yield node.inputs[0], 1
        elif passes(node) and node.op.startswith(("elemwise_", "add_n", "Concat")):
            yield from ((other, axis) for other in node.inputs if other.node in done)
