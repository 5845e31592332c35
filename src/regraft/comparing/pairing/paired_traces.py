"""Two traces, the pairs that are known between them, and what nothing accounts for yet.

A tensor with no counterpart is no fault if something computed from it has one: that is how a folded BatchNorm, a fused
bias or a reordered flatten looks.

A deep network amplifies rounding until two correct runs drift apart. So a tensor can be replayed: computed again from
the *port's* values of the last tensors that have counterparts, the anchors. What is left is the error of that layer
alone. A fault is passed in the same way: the port's wrong values are grafted into the source, and become anchors.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from regraft.comparing.axis_orders import Arrangement, Sizes
from regraft.comparing.pairing import selections
from regraft.comparing.pairing.outputs import Outputs
from regraft.comparing.pairing.saturation import blinded, telling
from regraft.comparing.pairing.tensor_index import Counterpart, TensorIndex
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.measures import Sketch
from regraft.runtime.tracing.step_graph import MOVING
from regraft.runtime.tracing.trace import Trace


class PairedTraces:
    """It starts with no pairs. `TensorPairing` adds the search for them.

    pairs      maps tensors of the source to their counterparts.
    grafted    those of them that do not agree, but from whose counterparts the source goes on.
    resized    whether a graft has changed a shape.
    unused     the counterparts that the port computes and then drops, as it may an LSTM's last state.
    chosen     the user's tolerance, which replaces those that the precisions give.
    tolerance  the one that holds where `focus` was last called.
    moved      whether the port's inputs have another layout than the source's.
    """

    def __init__(self, source: Trace, port: Trace, chosen: float | None, moved: bool) -> None:
        self.chosen, self.moved = chosen, moved
        self._take(source, port)
        self.pairs: dict[str, Counterpart] = {}
        self.grafted: set[str] = set()
        self.resized = False
        self.unused: dict[str, Counterpart] = {}
        self._taken: set[str] = set()
        self._abandoned: set[str] = set()
        outputs = source.graph.outputs
        self.tolerance = self._coarsest = max(self.outputs.tolerance(x, y) for x in outputs for y in ("", *port.ends))
        self._telling = {
            name
            for name in (*source.floats, *outputs)
            if telling(source, name, self.outputs.tolerance(name), name in outputs)
        }
        self._comparable = self._telling | set(outputs)
        self._telling -= blinded(source, self.tolerance)
        summaries = selections.summaries(source) if port.evaluate else {}
        self._summarised = {name: whole for name, whole in summaries.items() if whole in self._telling}

    def tolerance_of(self, name: str) -> float:
        """For a tensor of the source that has a counterpart."""
        return self.outputs.tolerance(name, self.pairs[name].name)

    def focus(self, name: str, other: str) -> None:
        self.tolerance = self.outputs.tolerance(name, other)

    def graft(self, pairs: Mapping[str, Counterpart]) -> None:
        """From now on, the source has the port's values for these tensors."""
        for name, pair in pairs.items():
            self._note(name, replace(pair, error=0))
            self.grafted.add(name)
            self.resized |= pair.arrangement.shape != np.shape(self.source.value(name))
        self._replayed.clear()

    def abandon(self, name: str) -> None:
        """Look no further at the outputs that come from a tensor."""
        graph = self.source.graph
        self._abandoned |= {output for output in graph.outputs if name in graph.ancestors([output])}

    def distrust_selections(self) -> None:
        """What is picked from a tensor that differs is no evidence."""
        self._telling -= selections.picked(self.source, self.pairs.keys(), self.unpaired())

    def unpaired(self) -> list[str]:
        """The outputs that still need an explanation."""
        return [name for name in self.source.graph.outputs if name not in self.pairs and name not in self._abandoned]

    def lost(self) -> list[str]:
        """The source's tensors that have no counterpart, and lead to none that is evidence."""
        graph = self.source.graph
        needed = graph.ancestors(name for name in graph.outputs if name not in self._abandoned)
        needed -= graph.ancestors(name for name in self.pairs if self.vouches(name))
        needed -= graph.ancestors(parent for name in self.unused for parent in graph.parents(name))
        return [name for name in graph.varying if name in needed and name in graph.maker]

    def explained(self) -> set[str]:
        """The port's tensors that lead to a counterpart which is evidence."""
        graph, paired = self.port.graph, [pair.name for name, pair in self.pairs.items() if self.vouches(name)]
        siblings = (name for pair in self.unused.values() for name in graph.maker[pair.name].outputs if name)
        return graph.ancestors([*paired, *siblings])

    def unexplained(self) -> list[str]:
        """The port's tensors that lead to an output, and to no such counterpart."""
        graph = self.port.graph
        covered, needed = self.explained().union(graph.inputs), graph.ancestors(self.port.ends)
        names = [name for name in self.port.floats if graph.root(name) not in covered]
        return [name for name in names if name in needed] if graph.steps else self._without_copies(names, covered)

    def vouches(self, name: str) -> bool:
        """Whether agreement here shows that all earlier layers agree. At a saturated output it does not.

        Nor does a summary, unless the tensor that it summarises agrees too.
        """
        if name in self.grafted:
            return True
        graph = self.source.graph
        whole = self._summarised.get(graph.root(name))
        return name in self._telling and (whole is None or any(each in self.pairs for each in graph.earlier(whole)))

    def anchored(self, name: str) -> bool:
        """A tensor that may be folded into the next is no anchor: its counterpart may be the next one's."""
        graph = self.source.graph
        if name not in self.pairs or name not in graph.maker or name in self.grafted:
            return name not in graph.maker or name in self.grafted
        moved = graph.op(name) in MOVING and any(earlier in self.pairs for earlier in list(graph.earlier(name))[1:])
        return not moved and graph.next_affine(name) is None and self.vouches(name)

    def stretch(self, names: Iterable[str]) -> set[str]:
        """Tensors, and all that lies between them and the anchors."""
        return self.source.graph.ancestors(names, self.anchored)

    def arrangements(self) -> dict[tuple[Sizes, Sizes], Arrangement]:
        """By the shapes in the source and in the port, how the latest pair of those shapes that agrees is laid out."""
        agreeing = (pair for name, pair in self.pairs.items() if name not in self.grafted)
        return {(x.arrangement.shape, self.port.value(x.name).shape): x.arrangement for x in agreeing}

    def inherited_error(self, name: str) -> float:
        """The largest error of the anchors that a tensor is computed from."""
        parents = (parent for each in self.stretch([name]) for parent in self.source.graph.parents(each))
        return max((self.pairs[x].error for x in parents if x in self.pairs and self.anchored(x)), default=0)

    def counterpart(self, pair: Counterpart) -> Array:
        """The port's values, in the source's arrangement."""
        return pair.arrangement(self.port.value(pair.name))

    def replayed(self, name: str) -> Array:
        """What the source makes of the anchors."""
        graph = self.source.graph
        if name not in graph.maker:
            return self.source.value(name)
        if name not in self._replayed:
            stretch = graph.ancestors([name], lambda each: each in self._replayed or self.anchored(each))
            for step in graph.in_order(stretch):
                self._replayed.update(self.source.run(step, step.operands(self.given)))
        return self._replayed[name]

    def given(self, name: str) -> Array:
        """A tensor as an input to a replayed step. After a graft of another shape, sizes are worked out again."""
        graph = self.source.graph
        between = not self.anchored(name) if name in graph.varying else self.resized and name in graph.measured
        if between:
            return self.replayed(name)
        own = self.source.value(name)
        from_port = name in self.grafted or (name in self.pairs and name in graph.maker and self.anchored(name))
        return self.counterpart(self.pairs[name]).astype(own.dtype, copy=False) if from_port else own

    def current(self, name: str) -> Sketch:
        """A tensor as it is replayed or, if its step cannot run alone, as the source had it."""
        try:
            return self.source.sketch_as(name, self.replayed(name))
        except RegraftError:
            return self.source.sketch(name)

    def _take(self, source: Trace, port: Trace) -> None:
        self.source, self.port = source, port
        self.outputs = Outputs(source, port, self.moved, self.chosen)
        self._replayed: dict[str, Array] = {}

    def _forget(self, name: str) -> None:
        """What led up to an anchor is not needed again."""
        if self.anchored(name):
            for each in self.stretch([name]):
                self._replayed.pop(each, None)

    def _note(self, name: str, found: Counterpart | None) -> None:
        if found:
            self.pairs[name] = found
            self._taken.add(found.name)

    def _without_copies(self, names: list[str], covered: set[str]) -> list[str]:
        """With no graph to tell, a tensor that holds an explained one's values is explained too."""
        known = TensorIndex(self.port, [name for name in self.port.floats if name in covered])
        return [name for name in names if not known.find(self.port.sketch(name), 0)]
