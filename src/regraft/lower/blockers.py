"""What stops a graph from running, each with the cut or the flag that would avoid it."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import some
from regraft.core.request import Blocker
from regraft.core.traversal import reach
from regraft.lower.dataflow import STRUCTURAL, Pruned
from regraft.lower.dataflow.conditions import Side
from regraft.lower.front_end import FrontEnd, Obstacle

# How the frameworks name their layers with weights. This only chooses which cut is advised.
_WEIGHTED = re.compile(
    r"conv(?!ert)|depthwise|matmul|gemm|einsum|lstm|gru|cudnn|innerproduct|connected|xw_plus_b|^(dense|linear|_fused)",
    re.IGNORECASE,
)


def blockers(front_end: FrontEnd, pruned: Pruned) -> list[Blocker]:
    """Nodes of one op that fail in one way are listed together, with the reason and the remedy of the first."""
    obstacles = {name: found for name, node in pruned.nodes.items() if (found := _obstacle(front_end, node))}
    kinds: dict[tuple[str, str], list[Node]] = {}
    for name, obstacle in obstacles.items():
        node = pruned.nodes[name]
        op = node.original_op if node.op in STRUCTURAL and node.original_op else front_end.layer_of(node)[1]
        kinds.setdefault((op, "" if node.problem else obstacle.reason), []).append(node)
    cuts = _Cuts(front_end, pruned, [name for name, obstacle in obstacles.items() if obstacle.avoidable])
    found_blockers = []
    for (op, _), nodes in kinds.items():
        reason, remedy, avoidable = obstacles[nodes[0].name]
        remedies = filter(None, [cuts.avoiding(nodes) if avoidable else "", remedy])
        names = tuple(front_end.layer_of(node)[0] for node in nodes)
        found_blockers.append(Blocker(op, names, reason, "; or ".join(remedies)))
    return [*found_blockers, *front_end.other_blockers(pruned)]


def _obstacle(front_end: FrontEnd, node: Node) -> Obstacle | None:
    if node.problem:
        return Obstacle(node.problem[0], " ".join(node.problem[1:]), avoidable=False)
    return None if front_end.has_control_flow and node.op in STRUCTURAL else front_end.obstacle(node)


def _input_flags(names: Iterable[str]) -> str:
    return " ".join(some((f"--input {name}=FILE" for name in names), 3))


class _Cuts:
    """An op before the first layer with weights is best fed past. For any other, the run is best ended before it."""

    def __init__(self, front_end: FrontEnd, pruned: Pruned, stopped: list[str]) -> None:
        self._front_end, self._pruned, self._stopped = front_end, pruned, stopped

    def avoiding(self, nodes: list[Node]) -> str:
        flags = [self._pin(node) for node in nodes]
        if flags[0] and len(set(flags)) == 1:
            return f"drop its branch: {flags[0]}"
        cuts = []
        if any(node.name not in self._learnt for node in nodes) and self._feeds:
            cuts.append(f"feed what comes after it: {_input_flags(self._feeds)}")
        if (any(node.name in self._learnt for node in nodes) or not cuts) and self._fetches:
            cuts.append(f"stop before it: {' '.join(some((f'--fetch {x}' for x in self._fetches), 4))}")
            results = (ref for node in nodes for ref in self._pruned.results[node.name] if ref in self._pruned.users)
            if len(cuts) == 1 and (later := self._names(results, fed=True)):
                cuts.append(f"go on after it: {_input_flags(later)}")
        return ", and ".join(cuts)

    def _pin(self, node: Node) -> str:
        guards = self._pruned.guards
        for side in sorted((s for s in guards.of_node[node.name] or () if isinstance(s, Side)), key=str):
            if (flag := guards.tracer.source(side.predicate)) in guards.tracer.given and side.slot < 2:
                return f"--pin {self._front_end.name_of(flag) or flag}={'false' if side.slot else 'true'}"
        return ""

    def _is_inner(self, name: str) -> bool:
        return bool(self._pruned.guards.of_node.get(name)) or name in self._pruned.guards.choices

    def _name(self, ref: Ref, *, fed: bool) -> str | None:
        """None if the graph cannot be cut there."""
        name = self._front_end.name_of(ref)
        return name if name and not self._is_inner(ref.node) and self._front_end.find(name, fed=fed) == ref else None

    def _names(self, refs: Iterable[Ref], *, fed: bool) -> list[str]:
        return list(dict.fromkeys(name for ref in refs if (name := self._name(ref, fed=fed))))

    @cached_property
    def _learnt(self) -> Collection[str]:
        return self._pruned.after(name for name, node in self._pruned.nodes.items() if _WEIGHTED.search(node.op))

    @cached_property
    def _feeds(self) -> list[str]:
        pruned, early = self._pruned, [name for name in self._stopped if name not in self._learnt]
        before = reach(early, lambda name: (ref.node for ref in pruned.inputs.get(name, ())))

        def inseparable(name: str) -> Iterable[str]:
            for ref in pruned.results.get(name, ()):
                unnamed = not self._name(ref, fed=True)
                yield from (x for x in pruned.users.get(ref, ()) if unnamed or x in before or self._is_inner(x))

        spoilt = reach(early, inseparable)
        outer = (ref for name, refs in pruned.inputs.items() if name not in spoilt for ref in refs)
        return self._names((ref for ref in outer if ref.node in spoilt), fed=True)

    @cached_property
    def _fetches(self) -> list[str]:
        pruned = self._pruned
        late = [name for name in self._stopped if name in self._learnt] or self._stopped
        useful = self._learnt if late[0] in self._learnt else pruned.after(ref.node for ref in pruned.fed)
        spoilt = pruned.after(late)

        def inside(ref: Ref) -> bool:
            return ref.node in spoilt or not self._name(ref, fed=False)

        found = reach(pruned.outputs, lambda ref: pruned.inputs.get(ref.node, ()) if inside(ref) else ())
        return self._names((x for x in found if not inside(x) and x.node in useful and x not in pruned.fed), fed=False)
