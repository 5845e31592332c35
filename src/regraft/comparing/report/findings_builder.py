"""Turn a pairing, and the faults that were found on the way, into findings in the user's names."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.comparing.findings import Cause, Fault, Findings, First, Loss, Pair
from regraft.comparing.pairing import correlation
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.comparing.report import error_regions
from regraft.core.errors import some
from regraft.runtime.tracing.step_graph import MOVING, RECURRENT, WEIGHTY

_BEFORE, _AFTER = 3, 2  # layers in the path around a fault
_OF_PRODUCTS = frozenset(["channel-order", "dilation", "kernel-transposed", "padding", "stride", "unknown"])


@dataclass(frozen=True)
class _Entry:
    """A fault at the source's tensor `name`, whose layer's result is `compared`."""

    name: str
    compared: str
    row: Pair
    fault: Fault


class FindingsBuilder:
    def __init__(self, pairing: TensorPairing) -> None:
        self.pairing, self.source, self.port = pairing, pairing.source, pairing.port
        self.notes: list[str] = []
        self.losses: list[Loss] = []
        self.followed: dict[str, Counterpart] = {}
        self._entries: list[_Entry] = []

    def __len__(self) -> int:
        return len(self._entries)

    def add(
        self, name: str, other: str, cause: Cause, compared: str = "", error: float = math.inf, layer: str = ""
    ) -> None:
        """Call it before the fault is grafted. A further `unknown` in the layer that was last blamed is left out."""
        compared, ours = compared or name, self.source.label(name)
        theirs = replace(self.port.label(other), layer=layer or self.port_layer(name, other, cause.kind))
        blamed = {(each.fault.first.source_layer, each.fault.first.port_layer) for each in self._entries[-1:]}
        if cause.kind == "unknown" and (ours.layer, theirs.layer) in blamed and self._follows_last(name):
            return
        pair = correlation.beside(self.pairing, compared, other)
        if pair and pair.error < min(self.pairing.tolerance, error / 2):  # only the order is wrong
            pair = correlation.beside(self.pairing, compared, other, plain=True)
        error = pair.error if pair and math.isinf(error) else error
        where, heat = error_regions.describe(self.pairing, compared, other, pair)
        first = First(ours.name, theirs.name, ours.layer, theirs.layer, error if pair else None, where, heat)
        self._entries.append(
            _Entry(name, compared, self._pair(compared, other, first.error, False), Fault(first, cause))
        )

    def port_layer(self, name: str, other: str, kind: str) -> str:
        """A folded convolution pairs with the port's BatchNorm, but a fault of these kinds is in its convolution."""
        if self.source.graph.op(name) in RECURRENT and (cell := self._unrolled_cell(other)):
            return cell
        in_product = kind in _OF_PRODUCTS and self.source.graph.op(name) in WEIGHTY
        return self.port.label(self.port.graph.chain_start(other) if in_product else other).layer

    def findings(self) -> Findings:
        pairing, rows = self.pairing, self._layers()
        shown = list(rows.values()), self._outputs(), self._tolerance(), self.notes
        if not self._entries:
            self._note_extra_outputs()
            check = pairing.outputs.check(pairing.pairs)
            return Findings(True, None, None, *shown, [], self.losses, outputs_agree=check)
        order = {name: place for place, name in enumerate(self.source.graph.varying)}
        entries = sorted(self._entries, key=lambda entry: order.get(entry.name, len(order)))
        faults = [replace(entry.fault, path=self._path(entry, rows)) for entry in entries]
        if len(faults) == 1 and faults[0].cause.error is not None and self._ends_agree():
            faults[0] = replace(faults[0], cause=replace(faults[0].cause, only=True))
        return Findings(False, faults[0].first, faults[0].cause, *shown, faults, self.losses)

    def _unrolled_cell(self, other: str) -> str:
        """The module that holds the products from which the port computes a tensor, if these are several."""
        graph = self.port.graph
        parents = {parent for name in graph.since_product(other) for parent in graph.parents(name)}
        paths = [self.port.label(name).layer.split(".") for name in parents if graph.op(name) in WEIGHTY - RECURRENT]
        shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
        is_unrolled = len(paths) > 1 and graph.op(graph.root(other)) not in RECURRENT
        return ".".join(parts[0] for parts in shared) if is_unrolled else ""

    def _follows_last(self, name: str) -> bool:
        """Whether no layer with weights lies between the last fault and this tensor."""
        graph, last = self.source.graph, self._entries[-1].name

        def is_other_layer(x: str) -> bool:
            return x != last and x in graph.maker and graph.is_layer(graph.maker[x])

        return last in graph.ancestors([name], is_other_layer)

    def _ends_agree(self) -> bool:
        return all(name in self.pairing.pairs for name in self.source.graph.outputs)

    def _tolerance(self) -> float:
        outputs, pairs = self.pairing.outputs, self.pairing.pairs
        return max(outputs.tolerance(x, pairs[x].name if x in pairs else "") for x in self.source.graph.outputs)

    def _note_extra_outputs(self) -> None:
        taken = {self.pairing.pairs[name].name for name in self.source.graph.outputs}
        extra = [self.port.label(name).name for name in self.port.graph.outputs if name not in taken]
        if extra and not self.port.partial:
            listed = ", ".join(some(extra))
            self.notes.append(f"the port has outputs that the source lacks, which were not checked: {listed}")

    def _layers(self) -> dict[str, Pair]:
        """One row for each layer of the source that has a counterpart of its own."""
        graph, pairs = self.source.graph, self.pairing.pairs
        known = {entry.compared: entry.row for entry in self._entries}
        taken, shown = {row.port for row in known.values()}, set()
        rows: dict[tuple[str, str], tuple[str, Pair]] = {}
        for name in dict.fromkeys([*graph.varying, *graph.outputs]):
            pair, label = pairs.get(name) or self.followed.get(name), self.source.label(name)
            if name in known:
                rows[label.name, label.layer] = name, known[name]
            elif pair and not label.inner and name not in self.pairing.grafted:
                repeated = graph.op(name) in MOVING and pair.name in shown and name not in graph.outputs
                if not repeated and (name in pairs or self.port.label(pair.name).name not in taken):
                    shown.add(pair.name)
                    row = self._pair(name, pair.name, pair.error, name in pairs)
                    rows.setdefault((label.name, label.layer), (name, row))
        return dict(rows.values())

    def _path(self, entry: _Entry, rows: dict[str, Pair]) -> list[Pair]:
        graph = self.source.graph
        before, after = graph.ancestors([entry.compared]), graph.descendants([entry.compared])
        others: Sequence[tuple[str, Pair]] = [(name, row) for name, row in rows.items() if name != entry.compared]
        leading = [row for name, row in others if name in before and name in graph.data][-_BEFORE:]
        return [*leading, entry.row, *[row for name, row in others if name in after][:_AFTER]]

    def _outputs(self) -> list[Pair]:
        """Between the two runs as they were."""
        rows = []
        for name in self.source.graph.outputs:
            array, paired = self.source.value(name), self.pairing.pairs.get(name)
            near = self.pairing.outputs.matches(name, array, math.inf)
            pair = min((x for x in near if not paired or x.name == paired.name), key=lambda x: x.error, default=None)
            if pair:
                within = pair.error <= self.pairing.outputs.tolerance(name, pair.name)
                rows.append(self._pair(name, pair.name, pair.error, bool(paired) and (within or not self._entries)))
        return rows

    def _pair(self, name: str, other: str, error: float | None, agrees: bool) -> Pair:
        ours, theirs = self.source.label(name), self.port.label(other)
        shapes = self.source.shape(name), self.port.shape(other)
        restarted = agrees and name in self.pairing.restarted
        return Pair(ours.name, theirs.name, ours.layer, ours.type, *shapes, error, agrees, restarted, theirs.layer)
