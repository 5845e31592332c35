"""What a format tells the driver about a graph: its nodes, its names, its inputs and its likely outputs.

The driver does the rest, in one way for every format. `planning` resolves a request and prunes the graph, `blockers`
says what stops it, and `building` lowers it op by op. A method that is not abstract is a hook with a plain default.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import Array
from regraft.core.errors import nearest
from regraft.core.request import Blocker, ImageTransform, Request, TensorSpec
from regraft.core.source import Source
from regraft.graph.common import Graph
from regraft.lower.dataflow import Pruned
from regraft.lower.dataflow.regions import Regions


class Obstacle(NamedTuple):
    """Why a node cannot run, and what to do. If it is `avoidable`, the driver adds a cut that goes around it."""

    reason: str
    remedy: str = ""
    avoidable: bool = True


@dataclass(frozen=True)
class Updates:
    """What a run does to its variables, as data flow.

    regions  the graph, in which each read of a variable has the value that the updates before it left.
    outputs  the tensors that stand for those that were asked for.
    state    for each variable that is kept between calls, its value at the end of the run.
    blockers the updates that cannot be followed.
    """

    regions: Regions
    outputs: Sequence[Ref]
    state: Mapping[Ref, Ref] = field(default_factory=dict)
    blockers: Sequence[Blocker] = ()


@dataclass(frozen=True)
class Plan:
    """A request in the graph's own terms. The keys are names as the request spells them.

    pruned  all that the run needs.
    passed  the flag that needs every assertion, if there is one.
    """

    request: Request
    inputs: Mapping[str, Ref]
    pins: Mapping[Ref, Array]
    outputs: Mapping[str, Ref]
    pruned: Pruned
    state: Mapping[Ref, Ref] = field(default_factory=dict)
    passed: Ref | None = None
    blockers: Sequence[Blocker] = ()


class FrontEnd(ABC):
    """One graph, for one request. A subclass's constructor sets these:

    nodes   the nodes that compute, by name. Without control flow they run in this order.
    inputs  the tensors that no node computes, with their declared types.
    names   what users call each tensor. Of several names for one, the first is shown.
    """

    noun: ClassVar[str] = "tensor"
    has_control_flow: ClassVar[bool] = False  # of TensorFlow 1's kind, which `dataflow` describes
    checks: ClassVar[Collection[str]] = ()  # the ops that can stop a run though nothing reads their results

    nodes: Mapping[str, Node]
    inputs: Mapping[Ref, TensorSpec]
    names: Mapping[str, Ref]

    def __init__(self, source: Source, request: Request) -> None:
        self.source, self.request = source, request

    @abstractmethod
    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        """What to compute when the request does not say."""

    @abstractmethod
    def obstacle(self, node: Node) -> Obstacle | None:
        """Why a node cannot run, as far as that can be told without building it."""

    @abstractmethod
    def build(self, plan: Plan) -> Graph:
        """Is called only when nothing blocks the plan."""

    # Names

    def find(self, name: str, *, fed: bool) -> Ref | None:
        """The tensor that a name means when it is fed or pinned, or else when it is fetched."""
        return self.names.get(name)

    def suggest(self, name: str) -> str:
        """What may have been meant by a name that is not found."""
        return nearest(name, self.names)

    def name_of(self, ref: Ref) -> str | None:
        """None for a tensor that users cannot name."""
        return self._shown.get(ref)

    def name_of_input(self, ref: Ref) -> str:
        return self.name_of(ref) or str(ref)

    def layer_of(self, node: Node) -> tuple[str, str]:
        """The name and the type under which a node appears in messages and stamps."""
        return node.name, node.op

    @cached_property
    def _shown(self) -> Mapping[Ref, str]:
        return {ref: name for name, ref in reversed(list(self.names.items()))}

    # Inputs

    def declared_type(self, ref: Ref) -> TensorSpec:
        """What the file says of a tensor that is fed or pinned."""
        return self.inputs.get(ref, TensorSpec())

    def likely_type(self, ref: Ref) -> TensorSpec:
        """The same, with any guesses. Those are defaults, and bind nobody who feeds it."""
        return self.declared_type(ref)

    def needed_inputs(self, named: Collection[Ref], read: Collection[Ref]) -> Iterable[Ref]:
        """The graph's inputs that are read or that the request feeds or pins, and then the request's cuts."""
        return [*(ref for ref in self.inputs if ref in read or ref in named), *named]

    def optional_inputs(self, plan: Plan) -> Iterable[Ref]:
        """The inputs that have a default, and that the request does not name."""
        return ()

    def image_transforms(self, plan: Plan) -> Mapping[str, ImageTransform]:
        return {}

    def is_computed(self, ref: Ref) -> bool:
        """Whether feeding a tensor goes past the inputs before it."""
        return ref.node in self.nodes and bool(self.nodes[ref.node].inputs)

    # The whole graph

    def op_counts(self) -> Mapping[str, int]:
        """How often each op occurs in the file."""
        return Counter(self.layer_of(node)[1] for node in self.nodes.values() if not node.added)

    def updates(self, pruned: Pruned) -> Updates | None:
        """None if the run has no variables to follow."""
        return None

    def refine(self, pruned: Pruned) -> Pruned:
        """Check or mark the nodes, once it is known which are needed."""
        return pruned

    def other_blockers(self, pruned: Pruned) -> Iterable[Blocker]:
        """Those that no single node is the cause of."""
        return ()
