"""From an opened model to the graph that a writer is given: the passes that the options ask for, in their order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from regraft.api.opened_model import Opened
from regraft.core import progress
from regraft.core.request import Shape, TensorSpec
from regraft.formats.record import GraphWriter
from regraft.graph.common import Graph
from regraft.graph.export import OLDEST_OPSET, Deployment
from regraft.graph.passes.edges import Edges, Order, check_names, rename_edges
from regraft.graph.passes.onnx_interface import OnnxInterface, open_defaults
from regraft.graph.passes.preprocessing import Preprocessing, bake
from regraft.graph.passes.standard_opset import standardise


class GraphMaker:
    """Its `edges` and `notes` are those of the last graph that it made."""

    def __init__(
        self,
        opened: Opened,
        writer: GraphWriter,
        specs: Mapping[str, TensorSpec],
        fetches: Sequence[str],
        steps: Preprocessing | None,
        deployment: Deployment,
    ) -> None:
        self._opened, self._writer, self._specs, self._fetches = opened, writer, specs, fetches
        self._steps, self._deployment = steps, deployment
        self._has_passes = bool(deployment.fold or deployment.layout or deployment.dtype)  # which know only opset 18
        self.edges = Edges(names=deployment.rename)
        self.notes: list[str] = []

    def __call__(self, other: Mapping[str, Shape]) -> Graph:
        """`other` gives shapes to inputs, under the names and in the layout that are written."""
        shapes = self.edges.in_source({name: TensorSpec(shape) for name, shape in other.items()})
        deployment, interface, self.notes = self._deployment, None, []
        with progress.task("building"):
            graph = self._opened.build({**self._specs, **shapes}, self._fetches)
            check_names(graph, deployment.rename)
            if graph.unchanged and self._writer.keeps_opset and self._needs_rebuilding(graph):
                interface = OnnxInterface.of(graph)
                deployment = replace(deployment, opset=deployment.opset or max(interface.opset, OLDEST_OPSET))
                self.notes += open_defaults(graph, keep_weights=deployment.fold)
            if interface is not None or not self._writer.keeps_opset:
                graph = standardise(graph, () if self._has_passes else self._writer.newer_ops)
            graph = self._finished(self._fitted(graph), deployment)
            if interface is not None:
                interface.restore(graph, self.edges)
            return graph

    def _needs_rebuilding(self, graph: Graph) -> bool:
        deployment = self._deployment
        if self._has_passes or deployment.opset is None:
            return self._has_passes
        from regraft.graph.passes.opsets import means_the_same

        return not means_the_same(graph, deployment.opset)

    def _fitted(self, graph: Graph) -> Graph:
        deployment, orders = self._deployment, dict[str, Order]()
        if self._steps is not None:
            bake(graph, self._steps, self._opened.channels)
        if deployment.dtype == "float32":
            from regraft.graph.passes.float32 import to_float32

            graph = to_float32(graph)
        if deployment.layout:
            from regraft.graph.passes.image_layout import change_layout, image_orders

            orders, notes = image_orders(graph, deployment.layout, self._opened.channels)
            graph, self.notes = change_layout(graph, orders), self.notes + notes
        if deployment.fold:
            from regraft.graph.passes.folding import fold

            fold(graph, forwards=deployment.dtype != "float16")
        if deployment.dtype == "float16":
            from regraft.graph.passes.float16 import to_float16
            from regraft.runtime.peaks import peaks_on_noise

            self.notes += to_float16(graph, peaks_on_noise)
        self.edges = Edges(orders, deployment.rename)
        rename_edges(graph, deployment.rename)
        return graph

    def _finished(self, graph: Graph, deployment: Deployment) -> Graph:
        if self._writer.finish is None:
            return graph
        graph = self._writer.finish(graph, deployment)
        if deployment.opset is not None and not graph.unchanged:
            from regraft.runtime.support import require_kernels

            require_kernels(graph)
        return graph
