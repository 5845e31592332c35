"""Flatten a graph and its functions into one graph of TensorFlow 1's kind, as TensorFlow's own executor does.

A call becomes its function's nodes, If and Case become Switches and Merges, and While becomes a frame. So pruning,
cuts, variables and control flow have one form to deal with, and a tensor inside a function can be fed or fetched.

A function's nodes are named `CALL/NODE`. Calls that TensorFlow merely wraps around a model add nothing to a name,
unless it would then be taken. Result k of a call or of IdentityN becomes a node of its own, named `CALL:k`.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.formats.tensorflow.reading.network import Function, TensorFlowNetwork
from regraft.wire.tf_attributes import CallersAttribute

MAX_CALL_DEPTH = 128
MAX_INLINED_NODES = 500_000

_CALLS = {"PartitionedCall": ("f",), "StatefulPartitionedCall": ("f",)}
_IFS = dict.fromkeys(["If", "StatelessIf"], ("else_branch", "then_branch"))
_CASES = dict.fromkeys(["Case", "StatelessCase"], ("branches",))
_WHILES = dict.fromkeys(["While", "StatelessWhile"], ("cond", "body"))
FUNCTIONAL: Mapping[str, tuple[str, ...]] = _CALLS | _IFS | _CASES | _WHILES

# Ops whose result is their first input. Those that print it do not do so here.
_IDENTITIES = (
    "Copy CopyHost DebugGradientIdentity DebugIdentity DebugIdentityV2 DebugIdentityV3 "
    "DeepCopy GuaranteeConst PreventGradient Print ReadVariableOp RefIdentity Snapshot StopGradient"
)
RENAMED = dict.fromkeys(_IDENTITIES.split(), "Identity") | {
    f"Ref{op}": op for op in ("Enter", "Exit", "Merge", "NextIteration", "Switch")
}
_WRAPPER = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")


@dataclass(frozen=True)
class _Place:
    """Where a function's nodes go: their prefix and its shorter form, the nodes they must follow, and the callers."""

    prefix: str = ""
    short: str = ""
    after: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()


def flatten(network: TensorFlowNetwork) -> tuple[dict[str, Node], Counter[str]]:
    """The nodes, and how often each op occurs in the graph and in the functions that it calls."""
    inliner = _Inliner(network)
    served = {ref.node for ref in network.signature.outputs.values()} if network.signature else set()
    order = sorted(network.nodes.values(), key=lambda node: node.op in FUNCTIONAL and node.name not in served)
    for node in order:  # the signature's own call has the first choice of names
        inliner.add(node, node.name, _Place())
    bodies = [network.nodes, *(network.functions[name]().nodes for name in inliner.called)]
    return inliner.finished(), Counter(node.op for body in bodies for node in body.values())


def own_ref(ref: Ref, nodes: Mapping[str, Node]) -> Ref:
    """A later result of a call is a node of its own."""
    return Ref(str(ref)) if ref.slot and str(ref) in nodes else ref


def _with_attributes(node: Node, callers: Mapping[str, object]) -> Node:
    wanted = {key: value.name for key, value in node.attrs.items() if isinstance(value, CallersAttribute)}
    if missing := sorted(set(wanted.values()) - set(callers)):
        raise RegraftError(f"{node.name} ({node.op}) needs the attribute {missing[0]} from a direct call that sets it")
    return (
        replace(node, attrs={**node.attrs, **{key: callers[name] for key, name in wanted.items()}}) if wanted else node
    )


class _Inliner:
    def __init__(self, network: TensorFlowNetwork) -> None:
        self.called: dict[str, None] = {}
        self._functions = network.functions
        self._nodes: dict[str, Node] = {}
        self._taken = set(network.nodes)
        self._limit = len(network.nodes) + MAX_INLINED_NODES
        self._sizes: dict[str, int] = {}

    def finished(self) -> dict[str, Node]:
        for name, node in self._nodes.items():
            if any(ref.slot for ref in node.inputs):
                self._nodes[name] = replace(node, inputs=tuple(own_ref(ref, self._nodes) for ref in node.inputs))
        return self._nodes

    def add(self, node: Node, own_name: str, place: _Place) -> None:
        if node.op in RENAMED:
            inputs = node.inputs[:1] if RENAMED[node.op] == "Identity" else node.inputs
            node = replace(node, op=RENAMED[node.op], inputs=inputs, original_op=node.op)
        elif node.op == "DeviceIndex":  # Keras chooses between its plain and cuDNN layers with it
            devices = [*node.attr("device_names", []), "CPU"]
            node = replace(node, op="Const", attrs={"value": Tensor.of(np.int32(devices.index("CPU")))})
        names = self._callees(node, place)
        if node.op == "IdentityN":
            self._results(node, node.inputs, node.control)
        elif not names:
            self._nodes[node.name] = node
        elif node.op in _WHILES:
            self._loop(node, names, place)
        elif node.op in _IFS or node.op in _CASES:
            self._choice(node, names, place)
        else:
            short = place.short if _WRAPPER.fullmatch(own_name) else f"{node.name}/"
            inner = _Place(f"{node.name}/", short, (*place.after, *node.control), place.calls)
            self._results(node, *self._call(names[0], node.inputs, inner, node.attrs if node.op == names[0] else {}))

    def _callees(self, node: Node, place: _Place) -> list[str]:
        """Empty if a function is missing or calls itself. The node then stays, and stops whoever needs it."""
        given = [node.attrs.get(attr) for attr in FUNCTIONAL[node.op]] if node.op in FUNCTIONAL else [node.op]
        names = [str(name) for value in given for name in (value if isinstance(value, list) else [value])]
        known = all(name in self._functions and name not in place.calls for name in names)
        return names if known and len(place.calls) < MAX_CALL_DEPTH else []

    def _size(self, name: str, place: _Place) -> int:
        """The nodes of a function and of all that it calls, counted without making them."""
        if name not in self._sizes:
            inner, nodes = _Place(calls=(*place.calls, name)), self._functions[name]().nodes.values()
            callees = [callee for node in nodes for callee in self._callees(node, inner)]
            self._sizes[name] = len(nodes) + sum(self._size(callee, inner) for callee in callees)
        return self._sizes[name]

    def _call(
        self, name: str, arguments: Sequence[Ref], place: _Place, attrs: Mapping[str, object] | None = None
    ) -> tuple[list[Ref], tuple[str, ...]]:
        """Add a function's nodes. Returns its results, and the nodes that run for their effects."""
        function: Function = self._functions[name]()
        self.called[name] = None
        if len(arguments) != len(function.arguments):
            raise RegraftError(f"the function {name} takes {len(function.arguments)} inputs, not {len(arguments)}")
        if len(self._taken) + self._size(name, place) > self._limit:
            raise RegraftError(f"the graph's functions expand to more than {MAX_INLINED_NODES:,} nodes")
        names = {own: self._fresh(place.short + own, place.prefix + own) for own in function.nodes}
        for own, ref in zip(function.arguments, arguments, strict=True):
            names[own] = self._added(place.prefix + own, "Identity", [ref], place.after).node
        # A node with no inputs must still lie in the branch or loop that the arguments come from.
        anchors = (*place.after, *(names[own] for own in function.arguments[:1]))

        def renamed(ref: Ref) -> Ref:
            return Ref(names.get(ref.node) or f"{name}/{ref.node}", ref.slot)

        for own, node in function.nodes.items():
            control = (*(names[other] for other in node.control if other in names), *(() if node.inputs else anchors))
            copy = replace(node, name=names[own], inputs=tuple(map(renamed, node.inputs)), control=control)
            self.add(_with_attributes(copy, attrs or {}), own, replace(place, after=(), calls=(*place.calls, name)))
        return list(map(renamed, function.results)), tuple(names[own] for own in function.effects if own in names)

    def _choice(self, node: Node, branches: list[str], place: _Place) -> None:
        if not node.inputs:
            raise RegraftError(f"{node.name} ({node.op}) has too few inputs")
        selector, *arguments = node.inputs
        op, attrs = ("Switch", {}) if node.op in _IFS else ("_SwitchN", {"num_outs": len(branches)})
        switch = self._added(f"{node.name}/switch", op, [selector, selector], node.control, attrs)
        results = []
        for slot, name in enumerate(branches):
            pivot = self._added(f"{node.name}/branch", "Identity", [Ref(switch.node, slot)]).node
            made, effects = self._call(name, arguments, self._inner(node, name, replace(place, after=(pivot,))))
            results.append([self._added(f"{node.name}/result", "Identity", [x], (pivot, *effects)) for x in made])
            if not made:
                results[-1] = [self._added(f"{node.name}/result", "Identity", [Ref(pivot)], effects)]
        if len(set(map(len, results))) != 1:
            raise RegraftError(f"{node.name} ({node.op}): its branches give different numbers of results")
        for slot, sides in enumerate(zip(*results, strict=True)):
            name = str(Ref(node.name, slot))
            self._nodes[name] = Node(name, "Merge", sides, original_op=node.op)

    def _loop(self, node: Node, names: list[str], place: _Place) -> None:
        frame = {"frame_name": node.name}
        nexts = [self._fresh(f"{node.name}/next") for _ in node.inputs]
        enters = [self._added(f"{node.name}/enter", "Enter", [x], node.control, frame) for x in node.inputs]
        merges = [self._added(f"{node.name}/merge", "Merge", [x, Ref(y)]) for x, y in zip(enters, nexts, strict=True)]
        flags, checks = self._call(names[0], merges, self._inner(node, "cond", place))
        going = self._added(f"{node.name}/going", "LoopCond", flags, [*(ref.node for ref in merges[:1]), *checks])
        switches = [self._added(f"{node.name}/switch", "Switch", [merge, going]) for merge in merges]
        made, effects = self._call(names[1], [Ref(x.node, 1) for x in switches], self._inner(node, "body", place))
        if len(made) != len(nexts):
            raise RegraftError(f"{node.name} ({node.op}): its body gives {len(made)} results for {len(nexts)} inputs")
        for slot, (name, result, switch) in enumerate(zip(nexts, made, switches, strict=True)):
            self._nodes[name] = Node(name, "NextIteration", (result,), effects, added=True)
            exit = str(Ref(node.name, slot))
            self._nodes[exit] = Node(exit, "Exit", (switch,), original_op=node.op)

    @staticmethod
    def _inner(node: Node, part: str, place: _Place) -> _Place:
        """TensorFlow repeats a loop's or condition's own name at the start of the names inside it."""
        return replace(place, prefix=f"{node.name}/{part}/", short=node.name[: node.name.rfind("/") + 1])

    def _results(self, node: Node, results: Sequence[Ref], effects: Sequence[str]) -> None:
        self._nodes[node.name] = Node(node.name, "NoOp", (), tuple(effects))
        for slot, result in enumerate(results):
            name = str(Ref(node.name, slot))
            self._nodes[name] = Node(name, "Identity", (result,), tuple(effects), original_op=node.op)

    def _added(
        self,
        wish: str,
        op: str,
        inputs: Sequence[Ref],
        control: Sequence[str] = (),
        attrs: Mapping[str, object] | None = None,
    ) -> Ref:
        name = self._fresh(wish)
        self._nodes[name] = Node(name, op, tuple(inputs), tuple(control), attrs or {}, added=True)
        return Ref(name)

    def _fresh(self, *wishes: str) -> str:
        name = next((wish for wish in wishes if wish not in self._taken), wishes[-1])
        while name in self._taken:
            name = f"{name}_{len(self._taken)}"
        self._taken.add(name)
        return name
