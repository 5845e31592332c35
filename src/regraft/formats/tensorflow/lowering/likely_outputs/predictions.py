"""Find the tensors that a training graph's loss is computed from.

From each of the network's last layers, all paths to the loss run through some nodes: its trunk. A branch that leaves
the trunk for a summary or a regulariser does not count. The prediction is the last node of the trunk that is still the
network's.
"""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from regraft.core.traversal import reach
from regraft.formats.tensorflow.lowering.likely_outputs.flow import LOSS_OP, Flow, has_own_name
from regraft.formats.tensorflow.lowering.likely_outputs.losses import Losses
from regraft.formats.tensorflow.lowering.likely_outputs.trained_layers import Layers

_SCORE = ""  # stands for every node at which a score begins
_SCOPE = re.compile(r"(_loss|_crossentropy|_error|cosine_similarity)(_\d+)?(/|$)")
_ONLY_IN_LOSSES = frozenset(["Abs", "Log", "Log1p", "Neg", "Square", "SquaredDifference"])
_HANDING_ON = re.compile(r"Enter|Switch|Split|SplitV|Unpack|TensorArrayScatter.*|TensorListFromTensor")
_LAYING_OUT = frozenset(["Cast", "Reshape", "Transpose"])
_GUARDING = _LAYING_OUT | {"ClipByValue", "Maximum", "Minimum", "Sub"}


@dataclass(frozen=True)
class Prediction:
    """`trunk` leads from a layer to the prediction. `by_loss_op` says that an op such as a cross-entropy scores it."""

    trunk: tuple[str, ...]
    by_loss_op: bool

    @property
    def name(self) -> str:
        return self.trunk[-1]


class Predictions:
    def __init__(self, flow: Flow, layers: Layers, losses: Losses) -> None:
        self._flow, self._nodes, self._layers, self._losses = flow, flow.nodes, layers, losses
        self._network = set(layers.network)
        self._loss_ops = [name for name, node in flow.nodes.items() if LOSS_OP.fullmatch(node.op)]

    def scored(self) -> list[Prediction]:
        """Each layer is followed to the most telling kind of score that it reaches."""
        losses = self._losses
        kinds = (losses.labelled, losses.comparisons, [*losses.scalars, *self._loss_ops])
        minimised = ([name for name in kind if name in losses.minimised] for kind in kinds)
        found: dict[str, Prediction] = {}
        for scores in (*minimised, *kinds[:2]):
            waiting = [name for name in self._starts() if name not in found]
            found |= self._towards(losses.with_mirrored_steps(scores), waiting) if waiting else {}
        return [found[name] for name in self._layers.network if name in found]

    def logged(self) -> list[Prediction]:
        """What the last layers give, in a graph that only sums it up or stores it."""
        return list(self._towards({*self._losses.scalars, *self._flow.chores}, self._layers.last).values())

    def _starts(self) -> list[str]:
        """The last layers, and those that a critic judges, though they feed others too."""
        judged = reach(self._layers.critics, lambda name: () if name in self._network else self._flow.operands[name])
        return [*self._layers.last, *(name for name in judged if name in self._network)]

    def _towards(self, scores: Collection[str], layers: Collection[str]) -> dict[str, Prediction]:
        following = self._post_dominators(scores)
        trunks = ([*self._trunk(name, following)] for name in layers if name in following)
        return {trunk[0]: self._prediction(trunk) for trunk in trunks}

    def _post_dominators(self, scores: Collection[str]) -> dict[str, str]:
        """For each node that leads to a score and through no layer, the first node that is on all such paths."""
        following: dict[str, str] = {}
        depths = {_SCORE: 0}

        def meeting(a: str, b: str) -> str:
            while a != b:
                a, b = (following[a], b) if depths[a] > depths[b] else (a, following[b])
            return a

        for name in reversed(self._flow.operands):
            # A regulariser is a single number before it is added to the score, and so is on no path.
            on_a_path = name in self._losses.computed and name not in scores and name not in self._losses.scalars
            if on_a_path or name in self._network:
                readers = (x for x in self._flow.consumers[name] if x not in self._network)
                if ways := [_SCORE if x in scores else x for x in readers if x in scores or x in following]:
                    *_, following[name] = itertools.accumulate(ways, meeting)
                    depths[name] = depths[following[name]] + 1
        return following

    def _trunk(self, name: str, following: dict[str, str]) -> Iterator[str]:
        while name != _SCORE:
            yield name
            name = following[name]

    def _prediction(self, whole: list[str]) -> Prediction:
        """The trunk, less the first steps of the loss and what only prepares for them."""
        layer, *steps = whole
        trunk = [layer, *itertools.takewhile(lambda name: not self._is_loss(name, layer), steps)]
        readers = self._flow.consumers[whole[-1]]
        by_loss_op = any(LOSS_OP.fullmatch(self._nodes[name].op) for name in readers)
        preparing = _GUARDING if len(trunk) < len(whole) else _LAYING_OUT if by_loss_op else frozenset()
        while len(trunk) > 1 and self._only_prepares(trunk[-1], preparing):
            trunk.pop()
        return Prediction(tuple(trunk), by_loss_op)

    def _is_loss(self, name: str, layer: str) -> bool:
        """TensorFlow's own losses have scopes."""
        in_scope = _SCOPE.search(name) and not _SCOPE.search(layer)
        return bool(in_scope) or name in self._losses.scalars or name in self._handwritten_loss

    @cached_property
    def _handwritten_loss(self) -> set[str]:
        """What the network reaches only through a logarithm, a square or 1 - y. Its own variables all come before."""
        losses, found = self._losses, set()
        unlabelled = (name for name in losses.computed if name not in losses.labelled and name not in losses.scalars)
        inside = self._flow.upstream([*self._network, *filter(self._layers.reads_trained_variable, unlabelled)])
        for name, operands in self._flow.operands.items():
            if name in losses.computed and name not in inside:
                node = self._nodes[name]
                from_one = node.op == "Sub" and self._flow.tracer.scalar(node.inputs[0]) == 1
                if node.op in _ONLY_IN_LOSSES or from_one or all(x in found for x in operands if x in losses.computed):
                    found.add(name)
        return found

    def _only_prepares(self, name: str, ops: Collection[str]) -> bool:
        node = self._nodes[name]
        if _HANDING_ON.fullmatch(node.op):
            return True
        numbers = (self._flow.tracer.scalar(ref) for ref in node.inputs)
        adds_epsilon = node.op in ("Add", "AddV2") and any(x is not None and 0 < x <= 1e-4 for x in numbers)
        prepares = node.op in ops or node.op == "Identity" or adds_epsilon
        return prepares and not has_own_name(node) and name not in self._losses.joins
