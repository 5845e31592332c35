"""Find a wrong layer whose error has faded to within the tolerance by the next tensor that agrees.

That happens in a residual branch that is small beside its shortcut, above all in 16 bits. But a correct port may also
differ half-way, as when it moves a scale from one layer to the next. So two things must hold. The tensor that agrees is
further from its counterpart than rounding explains, and the port's values of the wrong layer take most of that away.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress

from regraft.comparing.localisation.fault_sites import Site, layers
from regraft.comparing.localisation.reconvergence import Support
from regraft.comparing.pairing import correlation, rounding
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.measures import Sketch, rms

_SHARE = 0.4  # of the moves that `rounding.deviation` finds, which real rounding stays well below
_GAIN = 2.5  # by how much the port's values of the wrong layer must cut the error
_MOST_TRIALS = 24  # before one pair


def sites(pairing: TensorPairing) -> Iterator[Site]:
    """In the source's order. Each may be grafted before the next is asked for."""
    for name in pairing.source.floats:
        is_pair = name in pairing.pairs and name in pairing.source.graph.maker and name not in pairing.grafted
        if is_pair and pairing.anchored(name):
            with suppress(RegraftError):  # a step cannot run alone
                if site := _site_before(pairing, name):
                    yield site


def _site_before(pairing: TensorPairing, name: str) -> Site | None:
    pair = pairing.pairs[name]
    precision = pairing.outputs.precision(name, pair.name)
    if pair.error <= precision.jitter / 4 or not (suspects := _suspects(pairing, name)):
        return None
    calm, theirs = pairing.replayed(name), Sketch(pairing.counterpart(pair)).clean
    ours = Sketch(calm).clean
    if ours.shape != theirs.shape or (error := rms(theirs - ours)) <= _SHARE * precision.jitter * rms(ours):
        return None
    stretch = pairing.stretch([name])
    if error <= _SHARE * rms(rounding.deviation(pairing.source, name, calm, stretch, pairing.given, precision)):
        return None
    for suspect, graft in itertools.islice(_grafts(pairing, suspects), _MOST_TRIALS):
        mended = Sketch(_after_graft(pairing, suspect, graft, name)).clean
        if mended.shape == theirs.shape and _GAIN * rms(theirs - mended) < error:
            return Site(suspect, graft.name, {suspect: graft}, Support.STRONG)
    return None


def _suspects(pairing: TensorPairing, name: str) -> list[tuple[str, str]]:
    """Tensors of one size, one on each side, that lead to a pair and have no counterpart themselves."""
    source, port = pairing.source, pairing.port
    unpaired = pairing.stretch([name]) - pairing.pairs.keys()
    if not unpaired:
        return []
    taken = {pair.name for each, pair in pairing.pairs.items() if pairing.anchored(each)}
    between = port.graph.ancestors([pairing.pairs[name].name], taken.__contains__) - taken - set(port.graph.inputs)
    ours = layers(source, sorted(unpaired, key=source.graph.position))
    theirs = layers(port, sorted(between, key=port.graph.position))
    return [(a, b) for a in ours for b in theirs if source.values[a].size == port.values[b].size]


def _grafts(pairing: TensorPairing, suspects: list[tuple[str, str]]) -> Iterator[tuple[str, Counterpart]]:
    """Those that differ beyond the tolerance, in the layout of the pairs that agree or in the one most alike."""
    known = pairing.arrangements()
    for name, other in suspects:
        ours, theirs = pairing.current(name), pairing.port.sketch(other)
        if (alike := correlation.beside(pairing, name, other)) is None:
            continue
        usual = known.get((ours.clean.shape, theirs.clean.shape), alike.arrangement)
        for arrangement in dict.fromkeys([usual, alike.arrangement]):
            if (error := ours.error(arrangement(theirs.clean))) > pairing.outputs.tolerance(name, other):
                yield name, Counterpart(other, arrangement, error)


def _after_graft(pairing: TensorPairing, suspect: str, graft: Counterpart, name: str) -> Array:
    """The tensor `name`, if the source had the port's values for `suspect`."""
    source = pairing.source
    values = {suspect: pairing.counterpart(graft).astype(source.values[suspect].dtype, copy=False)}
    for step in source.graph.in_order(pairing.stretch([name]) - {suspect}):
        if not values.keys().isdisjoint(step.inputs):
            values |= source.run(step, step.operands(pairing.given, values))
    return values[name]
