"""Find the predictions behind the loss of a training graph.

Nothing marks where a network ends and its loss begins. What needs the labels is plainly loss, but a loss also has terms
that need none, such as the |y| of a logistic loss, and an autoencoder's has no labels at all.
"""

import re
from collections.abc import Callable, Collection

from regraft.core.dataflow import Node, Ref
from regraft.formats.tf_graph.network import VARIABLES
from regraft.lower.dataflow.tracing import Tracer, reach
from regraft.lower.tensorflow.flat import FlatGraph
from regraft.lower.tensorflow.inlining import ORIGINAL_OP
from regraft.lower.tensorflow.ports import GRADIENT

_TRAINING = re.compile(r".*Apply[A-Z].*|.*CrossEntropyWithLogits|.*Loss")
_KERAS_LABELS = re.compile(r".*_sample_weights(_\d+)?")
_SCOPE = re.compile(r"(_loss|_crossentropy|_error|cosine_similarity)(_\d+)?/")
_DIFFERENTIATED = re.compile(r"gradients(?:_\d+)?/(.+?)_grad(?:_\d+)?/")
_FIRST_STEPS = frozenset(["Cast", "ClipByValue", "Log", "Maximum", "Minimum", "Reshape", "Transpose"])
_REDUCTIONS = frozenset(["L2Loss", "Mean", "Sum"])
_DIFFERENCES = frozenset(["SquaredDifference", "Sub"])
_ARITHMETIC = _FIRST_STEPS | _REDUCTIONS | _DIFFERENCES
_ARITHMETIC |= frozenset(
    "Abs Add AddN AddV2 Div Exp Log1p Mul Neg Pow RealDiv Rsqrt Select SelectV2 Slice Sqrt Square "
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits".split()
)


def is_for_training(graph: FlatGraph) -> bool:
    """Keras has no ops for its optimisers: it assigns what it works out from the gradients."""
    nodes = graph.nodes
    if any(_TRAINING.fullmatch(node.op) for node in nodes.values()):
        return True
    from_gradients = reach(filter(GRADIENT.search, nodes), lambda name: graph.readers.get(name, ()))
    updates = any(nodes[name].op.startswith("Assign") for name in from_gradients)
    return updates or any(_KERAS_LABELS.fullmatch(ref.node) for ref in graph.inputs)


def is_variable(tracer: Tracer, ref: Ref) -> bool:
    node = tracer.producer(tracer.original(ref))
    return node is not None and node.attrs.get(ORIGINAL_OP, node.op) in VARIABLES


def _origins(name: str, earlier: Callable[[str], list[str]]) -> list[str]:
    return [x for x in reach([name], earlier) if not earlier(x)]


class Losses:
    """`computed` are the nodes that come of the layers, and `labelled` those that need the labels."""

    def __init__(self, graph: FlatGraph, computed: Collection[str], labelled: Collection[str]) -> None:
        self._nodes, self._computed, self._tracer = graph.nodes, computed, Tracer(graph.nodes, (), {})
        self._trained = {found[1] for found in map(_DIFFERENTIATED.search, graph.nodes) if found}
        met = (name for reader in labelled if not GRADIENT.search(reader) for name in self._operands(reader))
        self._compared = {self._before_first_steps(name) for name in met if name not in labelled}

    def behind_term(self, name: str) -> str:
        """A tensor that only the loss reads may be a mere function of a prediction that also meets the labels."""
        earlier = reach([name], self._through_arithmetic) if name in self._trained else {}
        compared = (x for x in reversed(earlier) if x in self._compared)
        return next((x for x in compared if self._is_made_of(name, x)), self._before_first_steps(name))

    def behind_total(self, name: str) -> list[str]:
        """The predictions in a loss that has no labels. Any other tensor stands for itself."""

        def unreduced(name: str) -> list[str]:
            return [] if self._nodes[name].op in _REDUCTIONS else self._through_arithmetic(name)

        is_total = all(self._nodes[term].op in _REDUCTIONS for term in _origins(name, unreduced))
        if not is_total or name not in self._trained or name in self._compared:
            return [name]
        inside = reach([name], lambda x: [] if self._is_comparison(x) else self._through_arithmetic(x))
        compared = [self._before_first_steps(y) for x in inside if self._is_comparison(x) for y in self._operands(x)]
        return compared + [x for x in inside if not self._through_arithmetic(x)]

    def _operands(self, name: str) -> list[str]:
        node = self._nodes[name]
        refs = node.inputs[1:] if node.op.startswith("Select") else node.inputs
        return [ref.node for ref in refs if ref.node in self._computed]

    def _through_arithmetic(self, name: str) -> list[str]:
        """The operands of an op that a loss may hold. One that reads a variable is the network's."""
        node = self._nodes[name]
        if any(is_variable(self._tracer, ref) for ref in node.inputs):
            return []
        return self._operands(name) if node.op in _ARITHMETIC or self._rectifies_a_term(node) else []

    def _rectifies_a_term(self, node: Node) -> bool:
        return node.op == "Relu" and any(self._nodes[name].op == "Neg" for name in self._operands(node.name))

    def _is_made_of(self, name: str, part: str) -> bool:
        return _origins(name, lambda x: [] if x == part else self._through_arithmetic(x)) == [part]

    def _is_comparison(self, name: str) -> bool:
        node = self._nodes[name]
        if node.op not in _DIFFERENCES or not self._through_arithmetic(name):
            return False
        return any(ref.node not in self._computed and self._tracer.scalar(ref) is None for ref in node.inputs)

    def _before_first_steps(self, name: str) -> str:
        return list(reach([name], lambda x: self._operands(x)[:1] if self._is_first_step(x) else []))[-1]

    def _is_first_step(self, name: str) -> bool:
        """TensorFlow's own losses have scopes. Those written by hand take the logarithms of y + 1e-7 and of 1 - y."""
        node = self._nodes[name]
        origins = _origins(name, lambda x: self._through_arithmetic(x) if _SCOPE.search(x) else [])
        if node.op in _FIRST_STEPS or (len(origins) == 1 and origins != [name]):
            return True
        numbers = [self._tracer.scalar(ref) for ref in node.inputs]
        if node.op in ("Add", "AddV2"):
            return any(number is not None and 0 < number <= 1e-4 for number in numbers)
        return node.op == "Sub" and numbers[:1] == [1]
