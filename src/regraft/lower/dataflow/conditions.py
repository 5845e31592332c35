"""Under which conditions each node runs.

TensorFlow 1 has no blocks. A Switch sends its input to one output and leaves the others dead, whatever reads a dead
tensor is dead, and a Merge passes on the input that lives. Control edges count, for they alone tie a constant to its
branch. So a node's *guard* is the set of sides that must be taken, and of loops that must be entered, for it to run.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.traversal import post_order
from regraft.graph.control_flow import MAX_LOOP_NESTING
from regraft.lower.dataflow.tracer import IDENTITY, SWITCHES, Tracer

MAX_NESTING = 120  # `tf.case` nests once for each of its branches; `walker` has a lower limit for other nesting


class Side(NamedTuple):
    """One branch: the output `slot` of the Switches on `predicate`."""

    predicate: Ref
    slot: int


Guard = frozenset[Side | str]  # a string is the frame of a loop
ALWAYS: Guard = frozenset()


def frame_of(enter: Node) -> str:
    return str(enter.attrs.get("frame_name", ""))


class Guards:
    """The guards of all that `outputs` depend on. None is the guard of what never runs."""

    def __init__(self, tracer: Tracer, outputs: Iterable[Ref]) -> None:
        self.tracer = tracer
        self.of_node: dict[str, Guard | None] = {}
        self.choices: dict[str, Ref | int] = {}  # for each Switch of a branch, its predicate or the slot that it takes
        self.forks: dict[str, dict[Side, Ref]] = {}  # for each Merge that joins branches, its input from each
        self._inherited: dict[str, Guard] = {}
        self.order = self._ancestors(outputs)
        exits = (node.inputs[0] for node in tracer.nodes.values() if node.op == "Exit" and node.inputs)
        self._loop_predicates = {self.predicate(tracer.producer(tracer.original(ref, IDENTITY))) for ref in exits}
        self._settle()

    def of(self, ref: Ref) -> Guard | None:
        if ref in self.tracer.given:
            return ALWAYS
        guard, choice = self.of_node.get(ref.node, ALWAYS), self.choices.get(ref.node)
        if guard is None or choice is None:
            return guard
        if isinstance(choice, int):
            return guard if choice == ref.slot else None
        return both(guard, frozenset([Side(choice, ref.slot)]))

    def predicate(self, switch: Node | None) -> Ref | None:
        if switch is None or switch.op not in SWITCHES or len(switch.inputs) != 2:
            return None
        return self.tracer.original(switch.inputs[1], IDENTITY)

    def edges(self, node: Node) -> Iterator[Ref]:
        """What must run before a node does for the first time."""
        loop = self.tracer.loop_edges(node)
        yield from node.inputs if loop is None else loop[:1]
        yield from map(Ref, node.control)

    def _ancestors(self, outputs: Iterable[Ref]) -> list[Node]:
        tracer = self.tracer
        roots = [node.name for node in map(tracer.producer, outputs) if node]

        def needs(name: str) -> list[str]:
            if (loop := tracer.loop_edges(tracer.nodes[name])) is not None:
                roots.append(loop[1].node)
            return [node.name for node in map(tracer.producer, self.edges(tracer.nodes[name])) if node]

        return [tracer.nodes[name] for name in post_order(roots, needs)]

    def _settle(self) -> None:
        """A loop's variable also lies in whatever its next value does, which only shows after a first pass."""
        loops = [(node.name, edges[1]) for node in self.order if (edges := self.tracer.loop_edges(node))]
        for _ in range(MAX_NESTING):
            for node in self.order:
                guard = self.of_node[node.name] = self._guard(node)
                if guard and (len(guard) > MAX_NESTING or sum(isinstance(g, str) for g in guard) > MAX_LOOP_NESTING):
                    limits = f"at most {MAX_NESTING} levels are supported, and {MAX_LOOP_NESTING} of them may be loops"
                    raise RegraftError(f"{node.name}: branches and loops nest too deeply", limits)
            grown = {
                name: own | later
                for name, ref in loops
                if (own := self.of_node[name]) is not None and (later := self.of(ref)) and not later <= own
            }
            if not grown:
                return
            self._inherited |= grown

    def _guard(self, node: Node) -> Guard | None:
        if node.op == "Merge" and self.tracer.loop_edges(node) is None:
            return self._merged(node)
        guard: Guard | None = self._inherited.get(node.name, ALWAYS)
        for ref in node.inputs if node.op != "Merge" else list(self.edges(node))[:1]:
            guard = both(guard, self.of(ref))
        for name in node.control if node.op != "Merge" else ():
            guard = both(guard, self.of_node.get(name, ALWAYS))
        if guard is None:
            return None
        if node.op == "Enter":
            return guard | {frame_of(node)}
        if node.op == "Exit":
            return guard - {self.frame_left_by(node)}
        if (predicate := self.predicate(node)) is not None and not self._is_of_loop(predicate):
            self.choices[node.name] = self._choice(node, predicate)
        return guard

    def _is_of_loop(self, predicate: Ref) -> bool:
        producer = self.tracer.producer(predicate)
        return predicate in self._loop_predicates or (producer is not None and producer.op == "LoopCond")

    def _choice(self, switch: Node, predicate: Ref) -> Ref | int:
        value = self.tracer.scalar(predicate)
        if value is None:
            return predicate
        if switch.op == "Switch":
            return int(bool(value))
        last: int = switch.attr("num_outs") - 1
        return int(value) if 0 <= value <= last else last

    def _merged(self, node: Node) -> Guard | None:
        live = [(ref, guard) for ref in node.inputs if (guard := self.of(ref)) is not None]
        self.forks.pop(node.name, None)
        if len(live) < 2:
            return live[0][1] if live else None
        sides = [{side.predicate: side for side in guard if isinstance(side, Side)} for _, guard in live]
        apart = [p for p in sides[0] if len({own[p] for own in sides if p in own}) == len(live)]
        if len(apart) != 1:  # refused later, if a result needs it
            return frozenset.intersection(*(guard for _, guard in live))
        self.forks[node.name] = {own[apart[0]]: ref for own, (ref, _) in zip(sides, live, strict=True)}
        return ALWAYS.union(*(guard for _, guard in live)).difference(self.forks[node.name])

    def variable_left_by(self, exit: Node) -> tuple[Node, Node]:
        """The Merge whose last value an Exit gives, and the Switch between the two."""
        tracer = self.tracer
        switch = tracer.producer(tracer.original(exit.inputs[0], IDENTITY)) if exit.inputs else None
        if switch is not None and self.predicate(switch) is not None:
            merge = tracer.producer(tracer.original(switch.inputs[0], IDENTITY))
            if merge is not None and self.frame_entered_by(merge) is not None:
                return merge, switch
        raise RegraftError(f"{exit.name}: this Exit does not end a whole loop", "a loop cannot be fed from inside")

    def frame_entered_by(self, merge: Node) -> str | None:
        edges = self.tracer.loop_edges(merge)
        enter = None if edges is None else self.tracer.producer(self.tracer.original(edges[0], IDENTITY))
        return frame_of(enter) if enter is not None and enter.op == "Enter" else None

    def frame_left_by(self, exit: Node) -> str:
        return self.frame_entered_by(self.variable_left_by(exit)[0]) or ""


def both(a: Guard | None, b: Guard | None) -> Guard | None:
    """None if the two never hold together."""
    if a is None or b is None:
        return None
    if b <= a:
        return a
    if a <= b:
        return b
    sides = [side.predicate for side in a | b if isinstance(side, Side)]
    return a | b if len(set(sides)) == len(sides) else None
