"""Find where the two sides meet again after a fault.

A tensor of the source and one of the port correspond if, once the source is given the port's values there, the next
layer agrees. That needs no names and no likeness, so it holds across fused attention and a change of shape.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from regraft.comparing.axis_orders import Arrangement, Sizes, channel_moves, permuted
from regraft.comparing.pairing import correlation
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.runtime.session import TimedOut
from regraft.runtime.tracing.step_graph import MOVING, RECURRENT, WEIGHTY, Step, StepGraph, StepQueue, kindred
from regraft.runtime.tracing.trace import Values

_DEPTH = 7  # layers with weights that a fault may span, as when a whole block is left out
_EACH = 3  # counterparts that are tried for one tensor, at one depth
_MOST_TRIALS = 400
_MOST_ELEMENTS = 1.5  # computed by the trials, in runs of the source
_LEAST_ELEMENTS = 2e7
_MOST_STEPS = 100  # followed in one trial


class Support(IntEnum):
    """What agrees after a graft: nothing, a step that any values would pass, or one with weights."""

    NONE = 0
    WEAK = 1
    STRONG = 2


@dataclass(frozen=True)
class Reconvergence:
    name: str
    pair: Counterpart
    support: Support


class ReconvergenceSearch:
    """`ours` and `theirs` hold the depth of each side's unexplained data, in layers with weights.

    If the next layer is recurrent on one side only, it may be `unrolled` on the other. Its result then comes last.
    """

    def __init__(self, pairing: TensorPairing) -> None:
        self.pairing, self.source, self.port = pairing, pairing.source, pairing.port
        self.lost, self.unexplained = pairing.lost(), pairing.unexplained()
        ours, theirs = self.source.graph, self.port.graph
        ahead = theirs.ancestors(self.unexplained) - pairing.explained()
        self.unrolled = _starts_recurrent(ours, self.lost) != _starts_recurrent(theirs, ahead) and bool(theirs.steps)
        depths = StepGraph.cell_depths if self.unrolled else StepGraph.layer_depths
        self.ours = _near(depths(ours, self.lost), ours.data & set(self.source.floats))
        self.theirs = _near(depths(theirs, ahead), theirs.data & set(self.unexplained))
        self._arrangements = pairing.arrangements()
        self._unexplained, self._lost = set(self.unexplained), set(self.lost)
        size = sum(self.source.values[name].size for name in self.source.floats)
        self._elements = max(_LEAST_ELEMENTS, _MOST_ELEMENTS * size)

    def find(self) -> Reconvergence | None:
        """The earliest with strong support. One with weak support will do if the next layer is wrong as well."""
        weak: Reconvergence | None = None
        for name, pair, level in itertools.islice(self._candidates(), _MOST_TRIALS):
            if self._elements < 0 or (weak and self._is_past(name, weak.name)):
                break
            support = self._support(name, pair)
            if support == Support.STRONG:
                return Reconvergence(name, pair, support)
            later = weak is None or weak.name in self.source.graph.ancestors([name], self.pairing.anchored) - {name}
            if support == Support.WEAK and level and later:
                weak = Reconvergence(name, pair, support)
        return weak

    def _is_past(self, name: str, earlier: str) -> bool:
        return self.ours[name] > self.ours[earlier] and earlier in self.pairing.stretch([name])

    def _candidates(self) -> Iterator[tuple[str, Counterpart, bool]]:
        """The nearest to the anchors first. The flag says that the two are alike in depth and shape."""
        has_graph = bool(self.port.evaluate)
        names = [name for name in self.ours if name not in self.source.graph.outputs]
        names = names[::-1] if self.unrolled else names
        yield from self._after_extra_steps() if has_graph else ()
        tiers = itertools.product(range(_DEPTH + 1), range(_DEPTH + 1) if has_graph else [0])
        for ours, theirs in sorted(tiers, key=lambda tier: (min(tier) + 1.4 * abs(tier[0] - tier[1]), tier)):
            others = [other for other, depth in self.theirs.items() if depth == theirs][:: -1 if self.unrolled else 1]
            for name in (name for name in names if self.ours[name] == ours):
                for pair in self._counterparts(name, others, ours == theirs and has_graph):
                    yield name, pair, ours == theirs or not has_graph
                if not theirs:  # the port may lack the layer
                    yield from ((name, pair, False) for pair in self._skipping(name))

    def _counterparts(self, name: str, others: list[str], resizing: bool) -> list[Counterpart]:
        try:
            ours = self.source.sketch_as(name, self.pairing.replayed(name))
        except RegraftError:
            return []
        shape, op, ranked = ours.clean.shape, self.source.graph.op(name), []
        for other in others:
            theirs, kin = self.port.values[other].shape, kindred(op, self.port.graph.op(other))
            if ours.clean.size != self.port.values[other].size:
                options = _resized(shape, theirs) if resizing and kin and op not in MOVING else []
                ranked += [((True, True, True), Counterpart(other, each, 0)) for each in options]
            elif op not in MOVING or shape == theirs:
                alike = correlation.alike(ours, self.port.sketch(other))
                for each in self._likely_arrangements(shape, theirs, alike):
                    ranked.append(((not alike, not kin, shape != theirs), Counterpart(other, each, 0)))
        distinct: dict[bytes, Counterpart] = {}
        for _, pair in sorted(ranked, key=lambda entry: entry[0]):
            sample = self.pairing.counterpart(pair).flat[:: max(1, ours.clean.size // 61)]
            distinct.setdefault(sample.tobytes(), pair)
            if len(distinct) == _EACH:
                break
        return list(distinct.values())

    def _likely_arrangements(self, ours: Sizes, theirs: Sizes, alike: Arrangement | None) -> list[Arrangement]:
        """That of the tensors that agree comes first. A wrong tensor may well be most alike in a wrong arrangement."""
        plain = [alike] if alike and not alike.is_twisted else [*_fitting(ours, theirs), alike]
        return list(dict.fromkeys(filter(None, [self._arrangements.get((ours, theirs)), *plain])))

    def _after_extra_steps(self) -> Iterator[tuple[str, Counterpart, bool]]:
        """The port may change an anchor on its way to the next layer, by a step that the source lacks."""
        graph, theirs, pairs = self.source.graph, self.port.graph, self.pairing.pairs
        firsts = (name for name, depth in self.ours.items() if depth <= 1)
        for anchor in dict.fromkeys(x for name in firsts for x in graph.parents(name) if x not in self._lost):
            if anchor in pairs and anchor not in self.pairing.grafted and len(graph.readers(anchor)) == 1:
                pair, later = pairs[anchor], theirs.descendants([pairs[anchor].name])
                for other in (x for x, depth in self.theirs.items() if not depth and x in later):
                    same_shape = self.port.values[other].shape == self.port.values[pair.name].shape
                    if same_shape and theirs.op(other) not in MOVING:
                        yield anchor, Counterpart(other, pair.arrangement, 0), False

    def _skipping(self, name: str) -> list[Counterpart]:
        """The counterparts of the anchors that a tensor comes from."""
        graph, pairs, shape = self.source.graph, self.pairing.pairs, self.source.values[name].shape
        if graph.op(name) in MOVING or graph.next_affine(name):
            return []
        steps = graph.in_order(graph.ancestors_in(self._lost, name))
        anchors = dict.fromkeys(x for step in steps for x in graph.parents(step.output))
        known = (pairs[x] for x in anchors if x in pairs and x not in self._lost and x in graph.data)
        return [pair for pair in known if pair.arrangement.shape == shape][:2]

    def _support(self, name: str, pair: Counterpart) -> Support:
        """Give the source the port's values for `name`, and follow them through the next layer with weights."""
        support = Support.NONE
        for each, array, weighed in self._consequences(name, pair):
            found = self.pairing.supports(each, array)
            if found is None or not (found.name in self._unexplained or found.name == pair.name):
                continue
            if self.port.graph.root(found.name) == self.port.graph.root(pair.name):
                if self.source.graph.op(each) not in MOVING and pair.name in self._unexplained:
                    return Support.NONE  # the port's tensor is this later one's counterpart
            elif weighed or each in self.source.graph.outputs:
                return Support.STRONG
            else:
                support = Support.WEAK
        return support

    def _consequences(self, name: str, pair: Counterpart) -> Iterator[tuple[str, Array, bool]]:
        """Each later tensor, its values, and whether a weighty step lies before it."""
        graph = self.source.graph
        values = {name: self.pairing.counterpart(pair).astype(self.source.values[name].dtype, copy=False)}
        layers, weighed = {name: 0}, set[str]()
        waiting = StepQueue(graph)
        waiting.extend(graph.users(name))
        for _ in range(_MOST_STEPS):
            if not waiting:
                return
            step = waiting.pop()
            before = max(layers.get(each, 0) for each in step.inputs)
            if (before and step.op in WEIGHTY and self.port.evaluate) or not self._matters(step, pair, name):
                continue
            results = self._run(step, values)
            values |= results
            layers |= dict.fromkeys(results, before + graph.is_layer(step))
            if step.op in WEIGHTY or not weighed.isdisjoint(step.inputs):
                weighed.update(results)
            for each, array in results.items():
                if each in self._lost and is_float(array.dtype):
                    yield each, array, each in weighed
                waiting.extend(graph.users(each))

    def _matters(self, step: Step, pair: Counterpart, name: str) -> bool:
        """Sizes are worked out again only if the graft changes them."""
        if step.output in self.source.graph.varying:
            return not self._lost.isdisjoint(step.outputs)
        return bool(pair.arrangement.shape != self.source.values[name].shape)

    def _run(self, step: Step, values: Values) -> Values:
        try:
            results = self.source.run(step, step.operands(self.pairing.given, values))
        except TimedOut:
            self._elements = -1
            return {}
        except RegraftError:  # the shapes do not fit
            return {}
        self._elements -= sum(array.size for array in results.values())
        return results


def _starts_recurrent(graph: StepGraph, names: Iterable[str]) -> bool:
    return any(depth == 1 and graph.op(name) in RECURRENT for name, depth in graph.layer_depths(names).items())


def _near(depths: dict[str, int], wanted: set[str]) -> dict[str, int]:
    return {name: depth for name, depth in depths.items() if depth <= _DEPTH and name in wanted}


def _fitting(ours: Sizes, theirs: Sizes) -> list[Arrangement]:
    """The plain ways from one shape to another of the same size."""
    rank = len(theirs)
    orders = [*channel_moves(rank), *(itertools.permutations(range(rank)) if rank <= 4 and ours != theirs else ())]
    fitting = [axes for axes in orders if permuted(theirs, axes) == ours]
    fitting.insert(0 if ours == theirs else len(fitting), tuple(range(rank)))
    return [Arrangement(theirs, axes, ours) for axes in fitting]


def _resized(ours: Sizes, theirs: Sizes) -> list[Arrangement]:
    """The layouts in which a tensor of another size still has the source's batch and channels."""
    if len(ours) != len(theirs) or len(ours) < 3:
        return []
    orders = (tuple(range(len(ours))), *channel_moves(len(ours)))
    shapes = {axes: permuted(theirs, axes) for axes in orders}
    return [
        Arrangement(theirs, axes, shape)
        for axes, shape in shapes.items()
        if shape[0] == ours[0] and (shape[1] == ours[1] or shape[-1] == ours[-1])
    ]
