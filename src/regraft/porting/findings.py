"""One search of a pair of traces, and what it found."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regraft.core.dtypes import dtype_name
from regraft.core.transforms import Shape
from regraft.porting.candidates import Candidates, Layers
from regraft.porting.cells import find_cells
from regraft.porting.folding import with_folds
from regraft.porting.kernel_layers import kernel_layer, pads_time
from regraft.porting.layer_finder import find_layers
from regraft.porting.layers import RECURRENT, Layer, weights_of
from regraft.porting.matches import Match
from regraft.porting.search import Decision, Search
from regraft.porting.side import Side
from regraft.porting.transfers import Transfers
from regraft.recipe.writer import Transfer
from regraft.runtime.tracing.trace import Trace

_ROUTING = frozenset(["ArgMax", "ArgMin", "TopK"])
_TOLERANCE = 1e-4
_COARSE = {"float16": 2**-9, "bfloat16": 2**-6}


@dataclass(frozen=True)
class Found:
    """`transfers` are by the target's names. Those that are `sound` come from layers that read the source's values.

    reached   the target's weights that some input reached. `read` are the source's.
    statistics  the target's tensors in layers with a BatchNorm. Unlike other buffers, those cannot be constants.
    folded    the target's layers that have taken in a BatchNorm of the source.
    resized   for each table whose shapes differ, the source's and the target's.
    paddings  for each table of tokens whose sizes differ, the source's size by the target's. Some are of outputs too.
    inflation the mode in which kernels were inflated, if any were.
    padded_in_time  the first layer of the target that pads time with zeros.
    stray     its first layer that does not agree. `error` adds up those of all layers.
    starts_well  its first layer reads the source's values, in their order.
    routes    whether another input may reach other weights.
    lacks     whether a layer of the target found no counterpart.
    """

    transfers: dict[str, Transfer]
    sound: set[str]
    reached: set[str]
    read: set[str]
    statistics: set[str]
    folded: list[str]
    resized: dict[str, tuple[Shape, Shape]]
    paddings: dict[int, int]
    padded_outputs: dict[int, int]
    inflation: str
    padded_in_time: str
    stray: str
    error: float
    starts_well: bool
    routes: bool
    lacks: bool


def search(source: Side, target: Side, inflation: str, habits: set[Hashable]) -> Found:
    """`inflation` is the mode for a target with 3-D kernels. "auto" is the average, unless the target pads time."""
    ours, theirs = source.trace, target.trace
    tolerance, cells = max(_tolerance(ours), _tolerance(theirs)), _cells(source, target)
    layers = Layers(target, find_layers(target, cells[1], bool(inflation)))
    candidates = Candidates(source, with_folds(source, find_layers(source, cells[0]), layers.all), tolerance)
    decisions = Search(candidates, layers, tolerance, habits).decisions()
    padded = next((theirs.label(x.reader.output).layer for x in layers.all if pads_time(target, x)), "")
    inflation = inflation if inflation != "auto" else "center" if padded else "average"
    sound, unsound = _matches(decisions)
    transfers, paddings = Transfers(source, target, inflation), dict(_paddings(decisions))
    return Found(
        transfers=transfers.of([*sound, *unsound]),
        sound=_names(target, (match.target for match in sound)),
        reached=_file_names(target),
        read=_file_names(source),
        statistics=_names(target, (layer for layer in layers.all if "variance" in layer.terms)),
        folded=[theirs.label(x.target.reader.output).layer for x in (*sound, *unsound) if x.folds],
        resized=transfers.resized,
        paddings=paddings,
        padded_outputs=_of_outputs(paddings, ours, theirs),
        inflation=inflation,
        padded_in_time=padded,
        stray=next((theirs.label(_end(x, theirs)).layer for x in decisions if x.error), ""),
        error=sum(decision.error for decision in decisions),
        starts_well=next(decision.is_sound for decision in decisions if decision.is_evidence),
        routes=not _ROUTING.isdisjoint(step.op for step in theirs.graph.steps),
        lacks=any(decision.layer and not decision.match and decision.error for decision in decisions),
    )


def _matches(decisions: Sequence[Decision]) -> tuple[list[Match], list[Match]]:
    """Those that agree, and the others."""
    matched = [(decision.match, decision.error) for decision in decisions if decision.match]
    return [match for match, error in matched if not error], [match for match, error in matched if error]


def _file_names(side: Side) -> set[str]:
    return {name for weight in side.origins.values() for name in weight.names}


def merged(old: Found, new: Found) -> Found:
    """What is not sound may be from a run in which the wrong branches were taken."""
    kept = {name: each for name, each in old.transfers.items() if name in old.sound and name not in new.sound}
    reached = new.reached | old.sound
    return replace(new, transfers=new.transfers | kept, sound=old.sound | new.sound, reached=reached)


def _cells(*sides: Side) -> list[list[Layer]]:
    """Those of each side for which the other has a recurrent layer of that size. Others are matched step by step."""
    cells = [find_cells(side) for side in sides]
    ops = [[kernel_layer(side, step, False) for step in side.graph.steps if step.op in RECURRENT] for side in sides]
    ours, theirs = (
        {layer.key for layer in (*written, *whole) if layer} for written, whole in zip(cells, ops, strict=True)
    )
    return [[cell for cell in written if cell.key in ours & theirs] for written in cells]


def _tolerance(trace: Trace) -> float:
    """Two steps of its coarsest type, or else what rounding in float32 adds up to."""
    dtypes = {dtype_name(trace.values[name].dtype) for name in trace.floats}
    return max([_TOLERANCE, *(_COARSE.get(dtype, 0) for dtype in dtypes)])


def _of_outputs(paddings: dict[int, int], source: Trace, target: Trace) -> dict[int, int]:
    return {padded: size for padded, size in paddings.items() if padded in _widths(target) and size in _widths(source)}


def _widths(trace: Trace) -> set[int]:
    return {size for name in trace.graph.outputs for size in np.shape(trace.value(name))[-1:]}


def _names(side: Side, layers: Iterable[Layer]) -> set[str]:
    return {side.origins[weight].name for layer in layers for weight in weights_of(side, layer)}


def _end(decision: Decision, trace: Trace) -> str:
    return decision.layer.reader.output if decision.layer else trace.graph.outputs[0]


def _paddings(decisions: Sequence[Decision]) -> Iterator[tuple[int, int]]:
    for match in (decision.match for decision in decisions):
        if match and match.target.kind == "table":
            ours, theirs = (layer.terms["kernel"].form[1] for layer in (match.target, match.sources[0]))
            if ours != theirs:
                yield ours, theirs
