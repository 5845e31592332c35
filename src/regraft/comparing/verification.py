"""Give both sides the same inputs, in each layout that might be the port's, and keep the verdict that says the most."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from regraft.comparing import bridging, noise
from regraft.comparing.bridging import Bridge
from regraft.comparing.evidence import Undecided
from regraft.comparing.findings import Findings
from regraft.comparing.fresh import Fresh, resembling
from regraft.comparing.judging import judge
from regraft.comparing.sides import Dump, GraphSide, Side
from regraft.comparing.traces import Trace
from regraft.core import progress
from regraft.core.dtypes import STRING, Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import Port
from regraft.core.text import shape_text
from regraft.runtime import feeds

Arrays = Mapping[str, Array]
T = TypeVar("T")

_BOUNDING = frozenset(["Clip", "HardSigmoid", "HardSwish", "Min"])
_RANDOM = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)
_MOST_READINGS = 4


@dataclass
class Verification:
    """`given` are the user's inputs, in the source's layout. The others are noise, or come from a dump.

    If the source is `cut` short, its outputs may be inner tensors of the port. `origin` names what is given.
    """

    source: GraphSide
    given: Arrays
    seed: int = 0
    tolerance: float | None = None
    cut: bool = False
    origin: str = "the given input"

    def against(self, port: Side | Dump) -> tuple[Findings, str]:
        """The findings, and a few words on the inputs that they are for."""
        _refuse_odd_values(self.given)
        if isinstance(port, Dump):
            return _best(partial(self._with_dump, port, *reading) for reading in self._readings(port))
        ours = {**self.source.inputs, **{name: Port(x.shape, x.dtype) for name, x in self.given.items()}}
        spare = list(self.given)
        bridges = bridging.bridges(ours, port.inputs, spare)
        if not bridges:  # a batch size is often only a default
            loose = {
                name: Port((None, *x.shape[1:]), x.dtype) for name, x in ours.items() if x.shape and name not in spare
            }
            bridges = bridging.bridges(ours := ours | loose, port.inputs, spare)
        if not bridges:
            raise bridging.mismatch({**self.source.inputs, **{name: ours[name] for name in spare}}, port.inputs)
        return _best(partial(self._across, ours, port, bridge) for bridge in bridges)

    def _across(self, ours: Mapping[str, Port], port: Side, bridge: Bridge) -> tuple[Findings, str]:
        shapes = bridging.shapes_across(ours, port.inputs, bridge)
        ports = {name: Port(noise.settled(name, shape), ours[name].dtype) for name, shape in shapes.items()}
        guessed = [f"{name} {shape_text(ports[name].shape)}" for name, x in shapes.items() if None in (x or ())[1:]]
        note = f"both sides leave sizes open, so they ran on {', '.join(guessed)}; --shape chooses others"
        notes = [note] if guessed else []
        try:
            findings, told = self._on_draws(ports, port, bridge)
        except RegraftError as error:
            raise type(error)(*error.args, *notes) from error
        for other, link in bridge.items():
            if link.moves:
                told += f"; {link.name} is transposed by {link.axes} for the port"
            elif len(bridge) > 1 and other != link.name:
                told += f"; {link.name} is the port's {other}"
        return replace(findings, notes=findings.notes + notes), told

    def _on_draws(self, ports: Mapping[str, Port], port: Side, bridge: Bridge) -> tuple[Findings, str]:
        """Other noise is tried if the first proves nothing, and louder noise if a bound may not have been reached."""
        wiring = _within("the source", lambda: self.source.program(ports).wiring)
        bounded = any(step.op in _BOUNDING for step in wiring.steps)

        def on(kind: str) -> tuple[Findings, str]:
            nonlocal bounded
            random, arrays = np.random.default_rng(self.seed), dict(self.given)
            for name in (name for name in ports if name not in arrays):
                whole = bridging.needs_whole_numbers(name, bridge, port.inputs)
                arrays[name] = noise.draw(name, ports[name], kind, wiring, whole, random)
            ours = _within("the source", lambda: self.source.trace(arrays))
            theirs = _within("the port", lambda: port.trace(bridging.carry(bridge, arrays, port.inputs)))
            bounded |= not theirs.evaluate or any(step.op in _BOUNDING for step in theirs.wiring.steps)
            told = self._told([f"{kind}, seed {self.seed}"] if len(arrays) > len(self.given) else [])

            @cache
            def fresh() -> tuple[Trace, Trace] | None:
                others = resembling(arrays, random)
                try:
                    return self.source.trace(others), port.trace(bridging.carry(bridge, others, port.inputs))
                except RegraftError:
                    return None

            return self._judge(arrays, ours, theirs, any(link.moves for link in bridge.values()), fresh), told

        if ports.keys() <= self.given.keys():
            return on(noise.NORMAL)
        try:
            result = on(noise.NORMAL)
        except Undecided as first:
            try:
                return on(noise.UNIT)
            except RegraftError:
                raise first from None
        try:
            loud = on(noise.LOUD) if result[0].agrees and bounded else result
        except RegraftError:  # it overflowed or saturated, which takes nothing from the first verdict
            return result
        return loud if loud[0].cause and loud[0].cause.kind == "activation" else result

    def _readings(self, dump: Dump) -> Iterator[tuple[Arrays, str]]:
        missing = [name for name in self.source.inputs if name not in self.given]
        choices = [dump.readings(name, self.source.inputs[name])[:_MOST_READINGS] for name in missing]
        distinct = (each for each in itertools.product(*choices) if len(dict(each)) == len(each))
        for chosen in itertools.islice(distinct, _MOST_READINGS):
            found = {
                name: feeds.cast(name, x, self.source.inputs[name])
                for name, (_, x) in zip(missing, chosen, strict=True)
            }
            told = self._told([f"the port's {key}" for key, _ in chosen])
            yield {**self.given, **{name: np.asarray(x, order="C") for name, x in found.items()}}, told

    def _told(self, others: list[str]) -> str:
        return " and ".join([self.origin, *others] if self.given else others) or "none"

    def _with_dump(self, dump: Dump, arrays: Arrays, told: str) -> tuple[Findings, str]:
        _refuse_odd_values(arrays)
        ours = _within("the source", lambda: self.source.trace(arrays))
        return self._judge(arrays, ours, dump.trace(), True, lambda: None), told

    def _judge(self, arrays: Arrays, ours: Trace, theirs: Trace, moved: bool, fresh: Fresh) -> Findings:
        def vary() -> Arrays:
            others = {name: noise.varied(array) for name, array in arrays.items()}
            several = [array for array in arrays.values() if array.size > 1]
            if several and all(np.all(array == array.flat[0]) for array in several):
                raise Undecided(
                    "no difference was found, but the input is constant, and many faults would not show on it",
                    "give a real input, or none, for noise",
                )
            if all(np.array_equal(others[name], array) for name, array in arrays.items()):
                return {}
            try:
                trace = self.source.trace(others)
            except RegraftError:  # such as lengths that no longer fit their sequences
                return {}
            return {name: trace.values[name] for name in trace.wiring.outputs}

        if any(step.op in _RANDOM for step in ours.wiring.steps):
            again = self.source.trace(arrays).values
            if not all(np.array_equal(again[name], ours.values[name], equal_nan=True) for name in ours.wiring.outputs):
                raise RegraftError(
                    "the source is random: two runs on the same input give different outputs",
                    "turn its dropout off with --pin or --input, or compare an earlier tensor with --fetch NAME",
                )
        if self.cut:
            theirs.ends = list(dict.fromkeys([*theirs.ends, *theirs.floats]))
        with progress.task("comparing"):
            return judge(ours, theirs, moved, self.tolerance, fresh, vary)


def _best(attempts: Iterable[Callable[[], tuple[Findings, str]]]) -> tuple[Findings, str]:
    """The first that agrees, or else the one that pairs the most. A wrong layout must not outvote a doubt."""
    results, errors = [], []
    for attempt in attempts:
        try:
            results.append(attempt())
        except RegraftError as error:
            errors.append(error)
            continue
        if results[-1][0].agrees:
            return results[-1]
    unproven = [error for error in errors if isinstance(error, Undecided)]
    if unproven or not results:
        raise (unproven or errors or [RegraftError("the port lacks some of the inputs", "give them with --input")])[0]
    return max(results, key=lambda result: _worth(result[0]))


def _worth(findings: Findings) -> tuple[int, bool]:
    return sum(pair.agrees for pair in findings.layers), findings.cause is not None and findings.cause.kind != "unknown"


def _within(side: str, work: Callable[[], T]) -> T:
    try:
        return work()
    except RegraftError as error:
        raise error.within(side) from error


def _refuse_odd_values(arrays: Arrays) -> None:
    for name, array in arrays.items():
        if array.dtype != STRING and is_float(array.dtype) and not np.isfinite(array).all():
            raise RegraftError(f"the input {name} holds NaN or infinity, so the two sides cannot be compared on it")
