"""Turn a pairing, and a diagnosis if there is one, into findings in the user's names."""

import math
from collections.abc import Mapping, Sequence

from regraft.comparing import diagnosis, locating, measures
from regraft.comparing.catalogue import Catalogue, Counterpart
from regraft.comparing.evidence import Undecided
from regraft.comparing.findings import Cause, Fault, Findings, First, Pair
from regraft.comparing.outputs import Outputs
from regraft.comparing.pairing import Pairing
from regraft.comparing.traces import Trace
from regraft.comparing.wiring import MOVING, Label, Wiring
from regraft.core.errors import RegraftError, some
from regraft.core.text import counted, shape_text


class Report:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing, self.source, self.port = pairing, pairing.source, pairing.port
        self.lost = pairing.lost()
        self.unexplained = pairing.unexplained() if self.lost else []
        self.followed = locating.follow(pairing, self.lost, self.unexplained)

    def reach(self) -> int:
        """A port without a graph may have given only a few tensors, far apart."""
        if self.port.evaluate:
            return 0
        depths = self.source.wiring.depths(self.lost)
        return depths[next(iter(self.followed))] if self.followed else max(depths.values())

    def locate(self, unpaired: Sequence[str]) -> tuple[str, str]:
        """The first difference, when no experiment explains it. Refuses if there is no ground for calling it one."""
        pairing, source, port = self.pairing, self.source, self.port
        taken = {pairing.pairs[name].name for name in source.wiring.outputs if name in pairing.pairs}
        free = [name for name in port.wiring.outputs if name not in taken]
        alike = [(a, b) for a in unpaired for b in free if source.values[a].size == port.values[b].size]
        computed = [name for name in pairing.pairs if source.wiring.root(name) not in source.wiring.inputs]
        if not computed and not self.followed and not self._shares_weights():
            raise RegraftError(
                "the source and the port have nothing in common: no tensor and no weight is alike",
                "they are different networks, or the port's weights were never loaded",
                "if the port is an .npz of activations, it must come from the same input: give that with --input",
            )
        if port.partial:
            if self.followed:
                return self._first_dumped()
            alike = [(a, b) for a, b in alike if b in self.unexplained and source.shape(a)[1:] == port.shape(b)[1:]]
        elif inside := self._held_inside(unpaired):
            if not alike:
                raise Undecided(
                    f"the port goes on past {port.label(inside).layer}, which gives the source's output",
                    "to compare only as far as the source goes, add "
                    + " ".join(f"--fetch {source.label(name).name}" for name in unpaired),
                )
        elif self.unexplained and (alike or self.followed or len(free) == len(unpaired)):
            if self.followed and not port.evaluate:
                return locating.first_by_place(pairing, self._lost_first(), self.unexplained) or alike[0]
            if found := locating.first_by_place(pairing, self.lost, self.unexplained):
                return found
        if alike:
            return alike[0]
        last = computed[-1] if computed else None
        raise Undecided(
            "no difference was found, but these outputs of the source could not be paired",
            *some(f"{source.label(name).name} {shape_text(source.shape(name))}" for name in unpaired),
            "the port gives " + ", ".join(some((f"{port.label(x).name} {shape_text(port.shape(x))}" for x in free), 4)),
            f"to compare only as far as the port goes, add --fetch {source.label(last).name}" if last else "",
        )

    def _lost_first(self) -> list[str]:
        """What is lost up to the first tensor that still resembles one of the port's."""
        before = self.source.wiring.ancestors([next(iter(self.followed))])
        return [name for name in self.lost if name in before]

    def _first_dumped(self) -> tuple[str, str]:
        """A wrong layer may resemble nothing. In a dump that is in order, it comes before the first that does."""
        name, pair = next(iter(self.followed.items()))
        earlier = self.unexplained[: self.unexplained.index(pair.name)]
        first = locating.first_by_place(self.pairing, self._lost_first()[:-1], earlier)
        if first and sorted(self.source.shape(first[0])) == sorted(self.port.shape(first[1])):
            return first
        return name, pair.name

    def _held_inside(self, outputs: Sequence[str]) -> str | None:
        """If each of these outputs is an inner tensor of the port, the last of those."""
        inner = Catalogue(self.port, [x for x in self.port.floats if x not in self.port.wiring.outputs])
        ends = {self.port.wiring.root(name) for name in self.port.wiring.outputs}
        found = None
        for name in outputs:
            found = inner.find(self.source.sketch(name), self.pairing.tolerance) if name in self.source.floats else None
            if found is None or self.port.wiring.root(found.name) in ends:
                return None
        return found.name if found else None

    def of_agreement(self, notes: list[str]) -> Findings:
        pairing = self.pairing
        taken = {pairing.pairs[name].name for name in self.source.wiring.outputs}
        extra = [self.port.label(name).name for name in self.port.wiring.outputs if name not in taken]
        if extra and not self.port.partial:
            notes.append(
                f"the port has outputs that the source lacks, which were not checked: {', '.join(some(extra))}"
            )
        if any(name in pairing.restarted for name in self.source.wiring.outputs):
            worst = max(pairing.whole_error(name) for name in self.source.wiring.outputs)
            notes.append(
                f"this network amplifies rounding: the outputs are {worst:.1e} apart, "
                "though each layer agrees when both sides give it the same values"
            )
        check = Outputs(self.source, self.port, pairing.moved).check(pairing.pairs)
        return Findings(
            True, None, None, self._layers(), self._outputs(), pairing.tolerance, notes, [], [], outputs_agree=check
        )

    def of_diagnosis(self, found: diagnosis.Diagnosis) -> Findings:
        trial = found.trial
        cause = Cause(
            trial.kind,
            trial.finding,
            f"at {self.port.label(found.port).layer}: {trial.fix}",
            found.after,
            found.complete,
        )
        return self._differing(found.source, found.compared, found.port, cause, found.before)

    def of_unknown(self, name: str, other: str) -> Findings:
        pair = locating.beside(self.source, name, self.port, other)
        if pair and pair.error <= self.pairing.tolerance and name in self.source.wiring.outputs:
            view, axes = pair.arrangement.view, pair.arrangement.axes
            fix = f"view the port's output as {shape_text(view)}, and permute it by {axes}"
            cause = Cause("flatten-order", "the port's output has the right values in another order", fix, pair.error)
            return self._differing(name, name, other, cause)
        layers = self.port.label(other).layer, self.source.label(name).layer
        fix = "compare the weights and the settings of {} with those of {}".format(*layers)
        findings = self._differing(name, name, other, Cause("unknown", "no known mistake reproduces the port", fix))
        if self.port.evaluate is None and (unseen := self.source.wiring.depths(self.lost).get(name, 0) - 1) > 0:
            findings.notes.append(
                f"the fault may be earlier: the port hides {counted(unseen, 'layer')} before this one"
            )
        if self.port.partial and all(self.source.wiring.op(x) in ("", *MOVING) for x in self.pairing.pairs):
            findings.notes.append("no layer agrees: check that the activations come from this very input")
        return findings

    def _differing(self, name: str, compared: str, other: str, cause: Cause, error: float = math.inf) -> Findings:
        ours, theirs = self.source.label(name), self.port.label(other)
        pair = locating.beside(self.source, compared, self.port, other)
        if pair and pair.error < min(self.pairing.tolerance, error / 2):  # only the order is wrong
            pair = locating.beside(self.source, compared, self.port, other, plain=True)
        error = pair.error if pair and math.isinf(error) else error
        where, heat = locating.describe(self.pairing, compared, other, pair)
        first = First(ours.name, theirs.name, ours.layer, theirs.layer, error if pair else None, where, heat)
        row = self._pair(compared, other, first.error, agrees=False)
        layers = self._layers({compared: row}, other)
        return Findings(
            False, first, cause, layers, self._outputs(), self.pairing.tolerance, [], [Fault(first, cause)], []
        )

    def _layers(self, known: Mapping[str, Pair] | None = None, taken: str = "") -> list[Pair]:
        """One row for each layer of the source that has a counterpart of its own."""
        wiring, rows, shown = self.source.wiring, {}, set()
        for name in dict.fromkeys([*wiring.varying, *wiring.outputs]):
            pair = self.pairing.pairs.get(name) or self.followed.get(name)
            label = self.source.label(name)
            if known and name in known:
                rows[label.name, label.layer] = known[name]
            elif pair and not label.inner and (name in self.pairing.pairs or pair.name != taken):
                if wiring.op(name) in MOVING and pair.name in shown and name not in wiring.outputs:
                    continue
                shown.add(pair.name)
                row = self._pair(name, pair.name, pair.error, name in self.pairing.pairs)
                rows.setdefault((label.name, label.layer), row)
        return list(rows.values())

    def _outputs(self) -> list[Pair]:
        rows = []
        for name in self.source.wiring.outputs:
            pair: Counterpart | None = self.pairing.pairs.get(name)
            if pair or (pair := self.pairing.find_output(name, self.source.values[name], math.inf)):
                error = measures.error(self.source.values[name], pair.arrangement(self.port.values[pair.name]))
                rows.append(self._pair(name, pair.name, error, name in self.pairing.pairs))
        return rows

    def _pair(self, name: str, other: str, error: float | None, agrees: bool) -> Pair:
        label, shapes = self.source.label(name), (self.source.shape(name), self.port.shape(other))
        restarted = agrees and name in self.pairing.restarted
        return Pair(label.name, self.port.label(other).name, label.layer, label.type, *shapes, error, agrees, restarted)

    def _shares_weights(self) -> bool:
        ours, theirs = (_weights(trace) for trace in (self.source, self.port))
        catalogue = Catalogue(theirs, theirs.floats)
        return any(ours.sketch(x).spread > 0.1 and catalogue.find(ours.sketch(x), 1e-3) for x in ours.floats)


def _weights(trace: Trace) -> Trace:
    arrays = {name: trace.value(name) for name, tensor in trace.wiring.stored.items() if tensor.size > 4}
    return Trace(Wiring((), (), {name: Label(name, name, "") for name in arrays}), arrays)
