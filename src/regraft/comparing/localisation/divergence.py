"""Place a difference after which the two sides never meet again, or refuse to call it one."""

from collections.abc import Sequence
from functools import cached_property

from regraft.comparing.findings import Undecided
from regraft.comparing.localisation.fault_sites import Site, first_layers
from regraft.comparing.pairing import correlation
from regraft.comparing.pairing.tensor_index import Counterpart, TensorIndex
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.errors import RegraftError, some
from regraft.core.text import shape_text
from regraft.runtime.tracing.trace import Trace, loose_tensors


class Divergence:
    """`free` are the port's outputs that stand for none of the source's, and `computed` the pairs after the inputs."""

    def __init__(self, pairing: TensorPairing) -> None:
        self.pairing, self.source, self.port = pairing, pairing.source, pairing.port
        self.lost, self.unexplained, self.unpaired = pairing.lost(), pairing.unexplained(), pairing.unpaired()
        taken = {pairing.pairs[name].name for name in self.source.graph.outputs if name in pairing.pairs}
        self.free = [name for name in self.port.graph.outputs if name not in taken]
        self.computed = [x for x in pairing.pairs if self.source.graph.root(x) not in self.source.graph.inputs]

    @cached_property
    def followed(self) -> dict[str, Counterpart]:
        return correlation.follow(self.pairing, self.lost, self.unexplained)

    def reach(self) -> int:
        """How many weighty steps may hide a mistake. A port without a graph may have given few tensors, far apart."""
        if self.port.evaluate:
            return 0
        depths = self.source.graph.depths(self.lost)
        return depths[next(iter(self.followed))] if self.followed else max(depths.values(), default=0)

    def refuse_strangers(self) -> None:
        if self.computed or self.followed:
            return
        if self.port.partial and self._shares_weights(self.port):
            raise RegraftError(
                "the port holds weights, and not activations",
                "load them into the port's module and give that; to compare weights alone, use `regraft diff`",
            )
        if not self._shares_weights(_weights(self.port)):
            raise RegraftError(
                "the source and the port have nothing in common: no tensor and no weight is alike",
                "they are different networks, or the port's weights were never loaded",
                "if the port is an .npz of activations, it must come from the same input: give that with --input",
            )

    def refuse_stateless_port(self) -> None:
        """The new value of each piece of state is an output, `NAME/next`."""
        names = {name: self.source.label(name).name for name in self.source.graph.outputs}
        results = [told for name, told in names.items() if not name.endswith("/next")]
        if results and not self.free and all(name.endswith("/next") for name in self.unpaired):
            raise Undecided(
                "the source keeps state between calls, and the port does not",
                "to compare one call, add " + " ".join(f"--fetch {name}" for name in results),
            )

    def refuse_longer_port(self) -> None:
        if not self.port.partial and not self._alike() and (inside := self._held_inside()):
            raise Undecided(
                f"the port goes on past {self.port.label(inside).layer}, which gives the source's output",
                "to compare only as far as the source goes, add "
                + " ".join(f"--fetch {self.source.label(name).name}" for name in self.unpaired),
            )

    def place(self) -> Site:
        found = self._in_dump() if self.port.partial else self._in_run()
        if found is None:
            raise self._unpaired()
        return Site(*found)

    def _alike(self) -> list[tuple[str, str]]:
        """Outputs that may stand for each other: those of one size, unless a fault has changed the sizes."""
        pairs = [(a, b) for a in self.unpaired for b in self.pairing.outputs.candidates(a) if b in self.free]
        same_size = [(a, b) for a, b in pairs if self.source.value(a).size == self.port.value(b).size]
        return same_size or [(a, b) for a, b in pairs if self.pairing.resized and len(self.free) == 1]

    def _in_dump(self) -> tuple[str, str] | None:
        """A wrong layer may resemble nothing. In a dump that is in order, it comes before the first that does."""
        source, port = self.source, self.port
        if not self.followed:
            fitting = ((a, b) for a, b in self._alike() if source.shape(a)[1:] == port.shape(b)[1:])
            return next(((a, b) for a, b in fitting if b in self.unexplained or self.pairing.outputs.is_bound(a)), None)
        name, pair = next(iter(self.followed.items()))
        earlier = self.unexplained[: self.unexplained.index(pair.name)]
        first = first_layers(self.pairing, self._lost_first()[:-1], earlier)
        return first if first and sorted(source.shape(first[0])) == sorted(port.shape(first[1])) else (name, pair.name)

    def _in_run(self) -> tuple[str, str] | None:
        alike, first = self._alike(), None
        comparable = alike or len(self.free) == len(self.unpaired) or self.followed
        if self.unexplained and comparable and not self._held_inside():
            first = first_layers(self.pairing, *self._leading_to(alike[0] if alike else None))
        return first or next(iter(alike), None)

    def _leading_to(self, outputs: tuple[str, str] | None) -> tuple[Sequence[str], Sequence[str]]:
        """What each side has that is unaccounted for, on the way to a pair of outputs."""
        if not self.port.evaluate:
            return self._lost_first() if self.followed else self.lost[-1:], self.unexplained
        if outputs is None:
            return self.lost, self.unexplained
        name, other = outputs
        wrong = self.pairing.outputs.differing_parts(name, self.pairing.current(name).clean, other)
        ours, theirs = self.source.graph.ancestors(wrong), self.port.graph.ancestors([other])
        return [x for x in self.lost if x in ours], [x for x in self.unexplained if x in theirs]

    def _unpaired(self) -> Undecided:
        source, port, last = self.source, self.port, self.computed[-1] if self.computed else None
        given = (f"{port.label(name).name} {shape_text(port.shape(name))}" for name in self.free)
        return Undecided(
            "no difference was found, but these outputs of the source could not be paired",
            *some(f"{source.label(name).name} {shape_text(source.shape(name))}" for name in self.unpaired),
            "the port gives " + ", ".join(some(given, 4)),
            f"to compare only as far as the port goes, add --fetch {source.label(last).name}" if last else "",
        )

    def _lost_first(self) -> list[str]:
        """What is lost up to the first tensor that still resembles one of the port's."""
        before = self.source.graph.ancestors([next(iter(self.followed))])
        return [name for name in self.lost if name in before]

    def _held_inside(self) -> str | None:
        """If each unpaired output is an inner tensor of the port, the last of those."""
        if not set(self.source.floats).issuperset(self.unpaired):
            return None
        inner = TensorIndex(self.port, [x for x in self.port.floats if x not in self.port.graph.outputs])
        ends = {self.port.graph.root(name) for name in self.port.graph.outputs}
        found = None
        for name in self.unpaired:
            found = inner.find(self.pairing.current(name), self.pairing.tolerance)
            if found is None or self.port.graph.root(found.name) in ends:
                return None
        return found.name if found else None

    def _shares_weights(self, theirs: Trace) -> bool:
        ours, index = _weights(self.source), TensorIndex(theirs, theirs.floats)
        return any(ours.sketch(x).spread > 0.1 and index.find(ours.sketch(x), 1e-3) for x in ours.floats)


def _weights(trace: Trace) -> Trace:
    return loose_tensors({name: trace.value(name) for name, tensor in trace.graph.stored.items() if tensor.size > 4})
