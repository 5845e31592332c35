"""What the rules and the doubts ask about a graph."""

from collections.abc import Collection
from functools import cached_property

from regraft.core.dataflow import Ref
from regraft.formats.tensorflow.lowering.flat_graph import FlatGraph
from regraft.formats.tensorflow.lowering.likely_outputs.flow import OF_SHAPE, Flow
from regraft.formats.tensorflow.lowering.likely_outputs.losses import Losses
from regraft.formats.tensorflow.lowering.likely_outputs.predictions import Prediction, Predictions
from regraft.formats.tensorflow.lowering.likely_outputs.trained_layers import Layers

Names = list[str]


class Evidence:
    """Only a graph that trains or logs a network has its losses looked for."""

    def __init__(self, graph: FlatGraph, fed: Collection[Ref]) -> None:
        self.graph, self.nodes, self.flow = graph, graph.nodes, Flow(graph, fed)
        logs = any("Summary" in node.op for node in graph.nodes.values())
        self.scores_a_network = (logs or self.flow.is_for_training) and bool(self.layers.weights)

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.flow)

    @cached_property
    def losses(self) -> Losses:
        return Losses(self.flow, self.layers)

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions(self.flow, self.layers, self.losses)

    @cached_property
    def scored(self) -> list[Prediction]:
        return self.predictions.scored()

    @cached_property
    def computed(self) -> Collection[str]:
        """What comes of the layers, or in a graph that scores none, of the inputs."""
        return self.flow.after(self.layers.weights if self.scores_a_network else self.flow.sources, stop=OF_SHAPE)

    def is_score(self, name: str) -> bool:
        return name in self.losses.labelled or name in self.losses.scalars or name in self.losses.minimised
