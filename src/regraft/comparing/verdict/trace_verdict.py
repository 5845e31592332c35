"""From two traces to a verdict, or to the reason why there is none."""

import math
from collections.abc import Mapping

import numpy as np

from regraft.comparing.diagnosis import causes
from regraft.comparing.diagnosis.proof import Fresh
from regraft.comparing.findings import Cause, Drift, Findings, Undecided
from regraft.comparing.localisation import fault_sites
from regraft.comparing.localisation.divergence import Divergence
from regraft.comparing.localisation.faded_faults import FadedFaults
from regraft.comparing.localisation.fault_sites import Site
from regraft.comparing.localisation.reconvergence import Support
from regraft.comparing.pairing import correlation, rounding
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.comparing.quantisation import quantised_pairing
from regraft.comparing.quantisation.quantised_pairing import QuantisedPairing
from regraft.comparing.report.findings_builder import FindingsBuilder
from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.core.text import counted, shape_text
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import MOVING, RECURRENT
from regraft.runtime.tracing.trace import Trace

_MOST_FAULTS = 200
_FAR = 0.02  # outputs that are further apart than this, and than five tolerances, do not agree
_UNLIKELY = 60  # how far the outputs may be beyond one estimate of the whole network's rounding


@np.errstate(all="ignore")
def judge(source: Trace, port: Trace, moved: bool, tolerance: float | None, fresh: Fresh, related: bool) -> Findings:
    """With a `tolerance`, nothing below it counts as a fault. Causes are proved on `fresh` runs.

    Sides that are `related` have agreed on another input, so they are never taken for different networks.
    """
    _refuse_nans(source)
    pairing = TensorPairing(source, port, tolerance, moved)
    pairing.restart()
    if pairing.unpaired() and port.evaluate:
        if quantised_pairing.is_quantised(pairing.outputs.theirs, port):
            return _Inquiry(QuantisedPairing(source, port, tolerance, moved), fresh, related).findings()
        if quantised_pairing.is_quantised(pairing.outputs.ours, source):
            mirror = QuantisedPairing(port, source, tolerance, moved, side="source")
            return _Inquiry(mirror, lambda: None, related).findings().mirrored()
        pairing.distrust_selections()
    return _Inquiry(pairing, fresh, related).findings()


class _Inquiry:
    """Places one fault at a time, gives the source the port's values after it, and goes on."""

    def __init__(self, pairing: TensorPairing, fresh: Fresh, related: bool) -> None:
        self.pairing, self.source, self.port, self.fresh = pairing, pairing.source, pairing.port, fresh
        self.report, self._related = FindingsBuilder(pairing), related
        self._seeks_faint = pairing.chosen is None and not isinstance(pairing, QuantisedPairing)
        self._faded = FadedFaults(pairing)

    def findings(self) -> Findings:
        self._pass_faults()
        if isinstance(self.pairing, QuantisedPairing):
            self.pairing.account(self.report)
        else:
            self._pass_hidden_fault()
            self._pass_subtle_faults()
            self._pass_faded_faults()
        if not len(self.report):
            self._check_drift()
        return self.report.findings()

    def _pass_faults(self) -> None:
        for _ in range(len(self.source.graph.varying) + len(self.source.graph.outputs)):
            if not self.pairing.unpaired():
                return
            if len(self.report) >= _MOST_FAULTS:
                self.report.notes.append(f"only the first {_MOST_FAULTS} faults were sought")
                return
            try:
                self._pass_fault()
            except Undecided:
                if not len(self.report):
                    raise
                names = ", ".join(self.source.label(name).name for name in self.pairing.unpaired())
                self.report.notes.append(f"these outputs could not be paired, so more may be wrong: {names}")
                return
            self.pairing.restart()

    def _pass_fault(self) -> None:
        pairing, divergence = self.pairing, Divergence(self.pairing)
        divergence.refuse_stateless_port()
        divergence.refuse_longer_port()
        site = fault_sites.place(pairing)
        if site and isinstance(pairing, QuantisedPairing) and pairing.excuses(site):
            return
        if site:
            pairing.focus(site.source, site.port)
        if divergence.lost and (divergence.unexplained or not self.port.partial):
            at = site.source if site and self.port.evaluate else None
            found = self._diagnose(divergence.reach(), at)
            if found and not found.explained.keys() <= pairing.grafted:
                self._add_diagnosis(found)
                return
        if self._pass_earlier_faults():
            return
        if not self._related and not len(self.report) and (site is None or site.support < Support.STRONG):
            divergence.refuse_strangers()
        if site is None:
            site = divergence.place()
            pairing.focus(site.source, site.port)
            if isinstance(pairing, QuantisedPairing) and pairing.excuses(site):
                return
        self._add_unexplained(site, divergence)

    def _pass_earlier_faults(self) -> bool:
        """A difference with no cause may be the tail of a faint fault further up. Returns whether there was one."""
        suspected = len(self.pairing.with_near_misses().pairs) > len(self.pairing.pairs) or self._faded_site()
        return bool(suspected) and (self._pass_subtle_faults() or self._pass_faded_faults())

    def _diagnose(self, reach: int, at: str | None) -> causes.Diagnosis | None:
        if isinstance(self.pairing, QuantisedPairing) and (at is None or self.pairing.side == "source"):
            return None  # among the noise, a cause is sought only for a fault that is certain
        return causes.diagnose(self.pairing, reach, self.fresh, at=at)

    def _pass_hidden_fault(self) -> None:
        """Behind outputs that agree but vouch for nothing, such as saturated ones, only a whole explanation counts."""
        divergence = Divergence(self.pairing)
        provable = any(self.source.value(name).size for name in self.source.graph.outputs)
        if provable and not len(self.report) and divergence.lost and divergence.unexplained:
            found = self._diagnose(divergence.reach(), None)
            if found and found.complete:
                self._add_diagnosis(found)

    def _pass_subtle_faults(self) -> bool:
        """Those within the tolerance count only with a proven cause. Returns whether there was one."""
        last = None
        while self._seeks_faint and len(self.report) < _MOST_FAULTS:
            found = causes.subtle(self.pairing.with_near_misses(), self.fresh, after=last)
            if found is None or found.explained.keys() <= self.pairing.grafted:
                break
            self._add_diagnosis(found)
            last = found.compared
        return last is not None

    def _pass_faded_faults(self) -> bool:
        """Those of no known kind that exceed the tolerance where they start, and not at the next pair."""
        count = len(self.report)
        for _ in range(_MOST_FAULTS - count):
            if (site := self._faded_site()) is None:
                break
            self.pairing.focus(site.source, site.port)
            self._add_unexplained(site, Divergence(self.pairing))
        return len(self.report) > count

    def _faded_site(self) -> Site | None:
        return self._faded.first() if self._seeks_faint and self.port.evaluate else None

    def _add_diagnosis(self, found: causes.Diagnosis) -> None:
        trial = found.trial
        layer = self.report.port_layer(found.source, found.port_start or found.port, trial.kind)
        cause = Cause(trial.kind, trial.finding, f"at {layer}: {trial.fix}", found.after, fresh=found.fresh)
        self.report.add(found.source, found.port, cause, found.compared, found.before, layer)
        self._graft(found.explained)

    def _graft(self, pairs: Mapping[str, Counterpart]) -> None:
        """NaN spreads to every later tensor of the port, so nothing can be learnt from those."""
        self.pairing.graft(pairs)
        spoilt = [name for name, pair in pairs.items() if pair.name in self.port.floats and self._has_nans(name, pair)]
        for name in spoilt:
            self.pairing.abandon(name)
        if not set(spoilt) <= set(self.source.graph.outputs):
            layer = self.source.label(spoilt[0]).layer
            self.report.notes.append(f"the port gives NaN from {layer} on, so later layers may hold more faults")

    def _has_nans(self, name: str, pair: Counterpart) -> bool:
        return self.port.sketch(pair.name).nans > self.source.sketch(name).nans

    def _add_unexplained(self, site: Site, divergence: Divergence) -> None:
        misplaced = next(filter(None, (rule(site) for rule in (self._reordered, self._renamed, self._unused))), None)
        layers = self.report.port_layer(site.source, site.port, "unknown"), self.port.label(site.port).layer
        ours, theirs = self.source.label(site.source).layer, " and ".join(dict.fromkeys(layers))
        fix = f"compare the weights and the settings of {theirs} with those of {ours}"
        cause, grafts = misplaced or (Cause("unknown", "no known mistake reproduces the port", fix), site.grafts)
        self.report.add(site.source, site.port, cause)
        if not misplaced:
            self._note_blind_spots(site, divergence)
        if grafts:
            self._graft(grafts)
        else:
            self.report.followed |= {} if self.pairing.grafted else divergence.followed
            self.pairing.abandon(site.source)

    def _reordered(self, site: Site) -> tuple[Cause, dict[str, Counterpart]] | None:
        """An output with the right values in another order."""
        pair = correlation.beside(self.pairing, site.source, site.port)
        if pair is None or site.source not in self.source.graph.outputs:
            return None
        view, axes = pair.arrangement.view, pair.arrangement.axes
        if list(axes) == sorted(axes) or (error := self._proof(site.source, pair)) is None:
            return None
        fix = f"view the port's output as {shape_text(view)}, and permute it by {axes}"
        cause = Cause("flatten-order", "the port's output has the right values in another order", fix, error)
        return cause, {site.source: pair}

    def _renamed(self, site: Site) -> tuple[Cause, dict[str, Counterpart]] | None:
        """Outputs that have the right values under each other's names."""
        pairing, grafts, errors = self.pairing, {}, []
        for name in filter(pairing.outputs.is_bound, pairing.unpaired()):
            others = (x for x in self.port.graph.outputs if x not in pairing.outputs.candidates(name))
            for pair in filter(None, (correlation.beside(pairing, name, other, plain=True) for other in others)):
                if name not in grafts and (error := self._proof(name, pair)) is not None:
                    grafts[name] = pair
                    errors.append(error)
        if site.source not in grafts:
            return None
        told = (f"{self.source.label(x).name} under the name {self.port.label(y.name).name}" for x, y in grafts.items())
        fix = "give the port's outputs the source's names and order"
        return Cause("output-order", f"the port gives {' and '.join(told)}", fix, max(errors)), grafts

    def _unused(self, site: Site) -> tuple[Cause, dict[str, Counterpart]] | None:
        """The port has the right values, and goes on with others. From those on, it agrees."""
        pair = self.pairing.unused.get(site.source)
        if pair is None or site.support < Support.STRONG or (error := self._proof(site.source, pair)) is None:
            return None
        right, taken = self.port.label(pair.name), self.port.label(site.port)
        step = self.port.graph.maker[pair.name]
        what = "the last state" if step.op in RECURRENT else f"result {step.outputs.index(pair.name) + 1}"
        finding = f"the source goes on with {what} of {right.layer}, which the port computes and does not use"
        fix = f"at {taken.layer}: use {what} of {right.layer} instead"
        return Cause("unused-result", finding, fix, error), dict(site.grafts)

    def _proof(self, name: str, pair: Counterpart) -> float | None:
        """The error of a pair on fresh inputs, if it agrees on both, and there in every part."""
        if not pair.error <= self.pairing.outputs.tolerance(name, pair.name):
            return None
        again = self.pairing.on(*traces) if (traces := self.fresh()) else self.pairing
        if again.port.value(pair.name).shape != self.port.value(pair.name).shape:
            return None
        ours = again.current(name)
        if ours.clean.shape != pair.arrangement.shape or again.port.sketch(pair.name).nans != ours.nans:
            return None
        gaps = again.outputs.gaps(name, ours.clean, pair.name, pair.arrangement)
        return max(gap.error for gap in gaps) if all(gap.error <= gap.tolerance for gap in gaps) else None

    def _note_blind_spots(self, site: Site, divergence: Divergence) -> None:
        graph, notes = self.source.graph, self.report.notes
        depths = graph.depths(divergence.lost)
        if self.port.evaluate is None and (unseen := depths.get(site.source, 0) - 1) > 0:
            notes.append(f"the fault may be earlier: the port hides {counted(unseen, 'layer')} before this one")
        later = max((depths.get(name, 0) for name in graph.descendants([site.source])), default=0)
        if not site.grafts and later > depths.get(site.source, 0):
            layer = self.source.label(site.source).layer
            notes.append(f"the two sides do not meet again after {layer}, so later layers may hold more faults")
        if self.port.partial and all(graph.op(name) in ("", *MOVING) for name in self.pairing.pairs):
            notes.append("no layer agrees: check that the activations come from this very input")

    def _check_drift(self) -> None:
        """Of outputs that agree only when each layer is given the port's values."""
        pairing, graph = self.pairing, self.source.graph
        errors = {name: self._whole_error(name) for name in graph.outputs if name in pairing.restarted}
        for name, error in errors.items():
            if is_float(self.source.value(name).dtype) and error > _UNLIKELY * self._whole_rounding(name):
                first = next(each for each in graph.varying if each in pairing.restarted)
                finding = "each layer is almost right, but their errors add up to more than rounding explains"
                fix = "look for an approximation or a constant that differs in every layer"
                self.report.add(first, pairing.pairs[first].name, Cause("unknown", finding, fix))
                return
        for name, error in errors.items():
            if error > max(_FAR, 5 * pairing.tolerance_of(name)):
                raise Drift(
                    f"each layer agrees, but the output {self.source.label(name).name} drifts apart, by {error:.1e}",
                    "this network amplifies rounding, so even a correct port gives other results on this input",
                    "give a real --input, or compare an earlier tensor with --fetch NAME",
                )
        if errors:
            self.report.notes.append(
                f"this network amplifies rounding: the outputs are {max(errors.values()):.1e} apart, "
                "though each layer agrees when both sides give it the same values"
            )

    def _whole_error(self, name: str) -> float:
        """Between the two runs as they were. For whole numbers, it is the share that differ."""
        ours, theirs = self.source.value(name), self.pairing.counterpart(self.pairing.pairs[name])
        if ours.shape != theirs.shape:
            return 1
        return measures.error(ours, theirs) if is_float(ours.dtype) else float(np.mean(ours != theirs))

    def _whole_rounding(self, name: str) -> float:
        source, precision = self.source, self.pairing.outputs.precision(name, self.pairing.pairs[name].name)
        try:
            everything = source.graph.ancestors([name])
            moves = rounding.deviation(source, name, source.value(name), everything, source.value, precision)
        except RegraftError:
            return math.inf
        return max(precision.jitter, float(moves.max(initial=0)) / source.sketch(name).scale)


def _refuse_nans(source: Trace) -> None:
    spoilt = [name for name in source.graph.outputs if name in source.floats and source.sketch(name).nans]
    if spoilt:
        before = source.graph.ancestors(spoilt)
        first = next((name for name in source.floats if name in before and source.sketch(name).nans), spoilt[0])
        raise Undecided(
            f"the source itself gives NaN, first at {source.label(first).name}",
            "there is nothing to compare the port with: check the source's weights, or give a real input with --input",
        )
