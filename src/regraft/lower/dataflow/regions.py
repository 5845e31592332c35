"""Add nodes to a graph, inside its branches and loops, to carry a value that the graph does not carry itself.

A *region* is a guard whose parts are in order, from the outermost to the innermost. A node may read any tensor of a
region that encloses its own, so a value needs a Merge only to leave a branch, and a loop variable only if it changes.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from regraft.core.dataflow import Node, Ref
from regraft.core.traversal import post_order, reach
from regraft.lower.dataflow.conditions import Guards, Side, frame_of

Region = tuple[Side | str, ...]


class Regions:
    """
    order   all that the outputs wait for, each after what it waits for. An Exit waits for its whole loop.
    running those of them that lie in no dead branch.
    nodes   the graph, with what has been added or replaced.
    """

    def __init__(self, guards: Guards) -> None:
        self.guards, self.nodes = guards, dict(guards.tracer.nodes)
        self._nexts: defaultdict[str | None, list[str]] = defaultdict(list)
        self._predicates: dict[str, Ref] = {}
        self._anchors: dict[Side | str, str] = {}
        self._switches = {choice: self.nodes[name] for name, choice in guards.choices.items()}
        for node in guards.order:
            if guards.of_node[node.name] is not None:
                self._note_loop(node)
        names = post_order((node.name for node in guards.order), self.before)
        self.order = [self.nodes[name] for name in names]
        self.running = [node for node in self.order if guards.of_node[node.name] is not None]
        self._depths: dict[Side | str, int] = {}
        for guard in dict.fromkeys(guards.of_node[node.name] for node in self.running):
            for part in sorted((guard or frozenset()) - self._depths.keys(), key=str):
                self._depths[part] = len(self._depths)

    def _note_loop(self, node: Node) -> None:
        guards = self.guards
        if node.op == "Enter":
            self._anchors.setdefault(frame_of(node), node.name)
        elif (edges := guards.tracer.loop_edges(node)) is not None:
            self._nexts[guards.frame_entered_by(node)].append(edges[1].node)
        elif node.op == "Exit" and (predicate := guards.predicate(guards.variable_left_by(node)[1])):
            self._predicates[guards.frame_left_by(node)] = predicate

    def before(self, name: str) -> list[str]:
        guards, node = self.guards, self.guards.tracer.nodes[name]
        names = [other.name for other in map(guards.tracer.producer, guards.edges(node)) if other]
        leaves = node.op == "Exit" and guards.of_node[name] is not None
        return [*names, *self._nexts[guards.frame_left_by(node)]] if leaves else names

    def of(self, name: str) -> Region:
        return self._ordered(self.guards.of_node[name])

    def of_tensor(self, ref: Ref) -> Region:
        return self._ordered(self.guards.of(ref))

    def _ordered(self, guard: Collection[Side | str] | None) -> Region:
        return tuple(sorted(guard or (), key=lambda part: self._depths.get(part, len(self._depths))))

    def predicate(self, frame: str) -> Ref:
        return self._predicates[frame]

    def condition(self, frame: str) -> Collection[str]:
        """The nodes that decide whether a loop goes on. They run once more than its body does."""
        of_node = self.guards.of_node
        return reach([self._predicates[frame].node], lambda x: self.before(x) if frame in (of_node[x] or ()) else ())

    def add(
        self, wish: str, op: str, inputs: Sequence[Ref], region: Region = (), attrs: Mapping[str, object] | None = None
    ) -> Ref:
        control, name = tuple(map(self._anchor, region)), wish
        while name in self.nodes:
            name = f"{wish}_{len(self.nodes)}" if name == wish else f"{name}_"
        self.nodes[name] = Node(name, op, tuple(inputs), control, attrs or {}, added=True)
        return Ref(name)

    def _anchor(self, part: Side | str) -> str:
        """A node that ties to a branch or a loop whatever waits for it."""
        if part not in self._anchors:
            assert isinstance(part, Side)
            like = self._switches[part.predicate]
            switch = self.add(f"{part.predicate.node}/switch", like.op, [part.predicate] * 2, (), like.attrs)
            self._anchors[part] = self.add(f"{switch.node}/branch", "Identity", [Ref(switch.node, part.slot)]).node
        return self._anchors[part]

    def join(self, name: str, region: Region, predicate: Ref, branch: Callable[[Side], Ref]) -> Ref:
        """The value that `branch` gives for whichever side is taken."""
        like = self._switches[predicate]
        sides = [Side(predicate, slot) for slot in range(like.attr("num_outs") if like.op == "_SwitchN" else 2)]
        results = [self.add(f"{name}/result", "Identity", [branch(side)], (*region, side)) for side in sides]
        return self.add(f"{name}/merge", "Merge", results)

    def carry(self, name: str, region: Region, frame: str, first: Ref, body: Callable[[Ref], Ref]) -> Ref:
        """The last value of a new variable of a loop. `body` gives its next value from its present one."""
        enter = self.add(f"{name}/enter", "Enter", [first], region, {"frame_name": frame})
        merge = self.add(f"{name}/merge", "Merge", [])
        later = self.add(f"{name}/next_iteration", "NextIteration", [body(merge)], (*region, frame))
        self.nodes[merge.node] = Node(merge.node, "Merge", (enter, later), added=True)
        switch = self.add(f"{name}/switch", "Switch", [merge, self._predicates[frame]])
        return self.add(f"{name}/exit", "Exit", [switch])
