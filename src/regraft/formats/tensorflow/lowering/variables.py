"""Give each variable the value that it has before the init op runs.

With a checkpoint, the graph's own restore ops say which key, or slice of one, goes into which variable; initialisers
are never used. With none, a variable takes its initialiser, if that is constant and no saver would restore it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import dtype_name
from regraft.core.errors import RegraftError, nearest
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.core.traversal import reach
from regraft.core.weights import Weights
from regraft.formats.tensorflow.lowering.update_ops import ASSIGNS, updates_in_place
from regraft.formats.tensorflow.reading.network import VARIABLES, TensorFlowNetwork
from regraft.lower.dataflow.tracer import Tracer
from regraft.wire.proto_message import text_of

UNSAVED = (
    "it was not saved, and its key in the checkpoint is another variable's",
    "the graph may hold several copies of the network: fetch from the one that was saved",
)

NOT_CONSTANT = ("Random", "Truncated", "Parameterized", "Multinomial", "Placeholder", "Restore", "PyFunc", "Iterator")
_UNNAMED = re.compile(r"Variable(_\d+)?")
_ATHOS_INITIALISER = "init_constvars"
_GIVE_CHECKPOINT = "the graph is not frozen: give its checkpoint too, as in `regraft run graph.pb model.ckpt`"


class Stored(NamedTuple):
    """`part` is empty, or the whole shape and then `start,length` or `-` for each axis, as in `27 4 9,9:-`."""

    key: str
    part: str = ""


def with_values(nodes: Mapping[str, Node], network: TensorFlowNetwork) -> dict[str, Node]:
    """A variable becomes a constant or a copy of its initialiser, or else is marked with its problem."""
    result = {**nodes, **_frozen_variables(nodes)}
    if variables := [node for node in nodes.values() if node.op in VARIABLES]:
        finder = _Finder(nodes, network)
        result.update((node.name, finder.valued(node)) for node in variables)
    return result


def _frozen_variables(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """Freezing makes a constant of every variable, also of one that the graph still updates."""
    tracer = Tracer(nodes, (), {})
    targets = (tracer.source(node.inputs[0]) for node in nodes.values() if updates_in_place(node))
    shapes = {ref.node: value.shape for ref in targets if (value := tracer.constant(ref)) is not None}
    attrs = {name: {**nodes[name].attrs, "shape": shape} for name, shape in shapes.items()}
    return {name: replace(nodes[name], attrs=own, original_op="VariableV2") for name, own in attrs.items()}


def stored_at(tracer: Tracer, ref: Ref) -> Stored | None:
    """What of the checkpoint a tensor is, if a restore op gives it."""
    ref = tracer.original(ref)
    restore = tracer.producer(ref)
    if restore is None or restore.op not in ("Restore", "RestoreSlice", "RestoreV2"):
        return None
    words = [_string(tracer, x, ref.slot) for x in restore.inputs[1:3]]
    return Stored(*words) if words and words[0] else None


def _string(tracer: Tracer, ref: Ref, index: int) -> str:
    value = tracer.constant(tracer.original(ref))
    if value is None or value.dtype.kind != "O" or not index < value.size <= len(tracer.nodes):
        return ""
    return text_of(value.numpy().flat[index])


class _Finder:
    def __init__(self, nodes: Mapping[str, Node], network: TensorFlowNetwork) -> None:
        self._nodes, self._network, self._tracer = nodes, network, Tracer(nodes, (), {})
        self._assigns: defaultdict[str, list[Node]] = defaultdict(list)
        for node in nodes.values():
            if node.op in ASSIGNS and len(node.inputs) == 2:
                self._assigns[self._tracer.original(node.inputs[0]).node].append(node)
        # `tf.saved_model.save` on a Keras 3 model restores a copy of each variable, and leaves out the variable itself.
        self._twins: defaultdict[str, list[Node]] = defaultdict(list)
        for name, (first, *_) in self._assigns.items():
            if network.signature and first.op == "AssignVariableOp" and _UNNAMED.fullmatch(name) and name in nodes:
                self._twins[self._tracer.original(first.inputs[1]).node].append(nodes[name])
        self._of_saver = self._run_by(network.restore)
        self._of_athos = self._run_by(_ATHOS_INITIALISER)
        self._of_init = self._run_by("init")

    def valued(self, variable: Node) -> Node:
        checkpoint = self._network.checkpoint
        try:
            if checkpoint is None:
                return self._initialised(variable)
            value = _fitting(variable, _load(self._stored(variable, checkpoint), checkpoint))
            return holding(variable, Node("", "Const", attrs={"value": value, "dtype": value.dtype}))
        except RegraftError as error:
            return Node(variable.name, variable.op, attrs=variable.attrs, problem=error.args)

    def _run_by(self, name: str | None) -> Mapping[str, None]:
        return reach([name] if name in self._nodes and name else [], self._before)

    def _before(self, name: str) -> list[str]:
        node = self._nodes[name]
        return [other for other in (*(ref.node for ref in node.inputs), *node.control) if other in self._nodes]

    def _restores(self, variable: Node) -> Iterator[tuple[Node, Stored]]:
        for assign in self._assigns[variable.name]:
            if (stored := stored_at(self._tracer, assign.inputs[1])) is not None:
                yield assign, stored

    def _stored(self, variable: Node, checkpoint: Weights) -> Stored:
        restores = list(self._restores(variable))
        candidates = [stored for assign, stored in restores if assign.name in self._of_saver]
        candidates = candidates or self._unclaimed([stored for _, stored in restores])
        candidates = candidates or [stored for twin in self._twins[variable.name] for _, stored in self._restores(twin)]
        own = [Stored(name) for name in (variable.name, f"{variable.name}:0")]
        found = list(dict.fromkeys(stored for stored in candidates or own if stored.key in checkpoint))
        if not found:
            key = (candidates or own)[0].key
            hint = nearest(key, list(checkpoint)[:200]) or "give the checkpoint that was saved from this graph"
            raise RegraftError(f"the checkpoint has no tensor {key}", hint)
        if len(found) > 1 and own[0] not in found:
            keys = " and ".join(stored.key for stored in found[:2])
            raise RegraftError(f"the graph's savers restore it from both {keys}", "give its .meta file in its place")
        return own[0] if own[0] in found else found[0]

    def _unclaimed(self, candidates: list[Stored]) -> list[Stored]:
        """What other savers would restore. A key that the meta graph's own saver wrote is another variable's."""
        if candidates and all(stored in self._saved for stored in candidates):
            raise RegraftError(*UNSAVED)
        return [stored for stored in candidates if stored not in self._saved]

    @cached_property
    def _saved(self) -> set[Stored]:
        variables = (node for node in self._nodes.values() if node.op in VARIABLES)
        return {stored for x in variables for assign, stored in self._restores(x) if assign.name in self._of_saver}

    def _initialised(self, variable: Node) -> Node:
        assigns = self._assigns[variable.name]
        chosen = [node for node in assigns if node.name in self._of_athos]
        if not chosen and not any(self._restores(variable)):
            chosen = [node for node in assigns if node.name == f"{variable.name}/Assign"]
            chosen = chosen or [node for node in assigns if node.name in self._of_init]
        if len(chosen) != 1 or not self._is_constant(value := chosen[0].inputs[1]):
            raise RegraftError("a variable with no value", _GIVE_CHECKPOINT)
        first = self._tracer.producer(self._tracer.original(value))
        return holding(variable, first if first is not None and first.op == "Const" else Node("", "Identity", (value,)))

    def _is_constant(self, ref: Ref) -> bool:
        ops = {self._nodes[name].op.removeprefix("Stateless") for name in self._run_by(ref.node)}
        return not any(op.startswith(NOT_CONSTANT) for op in ops)


def holding(variable: Node, value: Node) -> Node:
    """The node that stands for a variable: `value`, with the variable's name, op and declared shape."""
    attrs, op = {**value.attrs, "shape": variable.attrs.get("shape")}, variable.original_op or variable.op
    return replace(value, name=variable.name, control=(), attrs=attrs, original_op=op)


def _load(stored: Stored, checkpoint: Weights) -> Tensor:
    whole = checkpoint[stored.key]
    if not stored.part:
        return whole
    *sizes, extents = stored.part.split()
    try:
        bounds = [
            (0, None) if x == "-" else (int(x.split(",")[0]), sum(map(int, x.split(",")))) for x in extents.split(":")
        ]
        index = tuple(slice(*pair) for pair in bounds)
        shape = np.broadcast_to(0, whole.shape)[index].shape
    except (IndexError, ValueError):
        raise RegraftError(f"the slice {stored.part} of {stored.key} cannot be read") from None
    if sizes != [str(size) for size in whole.shape]:
        raise RegraftError(f"the checkpoint's {stored.key} has the shape {shape_text(whole.shape)}, not {stored.part}")
    return Tensor(shape, whole.dtype, lambda: whole.numpy()[index])


def _fitting(variable: Node, value: Tensor) -> Tensor:
    # In graphs as old as the op Variable, an empty shape may also mean an unknown one.
    shape, dtype = variable.attrs.get("shape") or None, variable.attrs.get("dtype", value.dtype)
    fits = shape is None or (
        len(shape) == value.ndim and all(a in (None, b) for a, b in zip(shape, value.shape, strict=True))
    )
    if not fits or dtype != value.dtype:
        stored = f"{dtype_name(value.dtype)} {shape_text(value.shape)}"
        raise RegraftError(
            f"it is {dtype} {shape_text(shape)}, but the checkpoint has {stored}",
            "give the checkpoint that was saved from this graph",
        )
    return value
