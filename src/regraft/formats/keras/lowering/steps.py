"""The flat graph that a model becomes: one node for each call of a layer, with nested models spelt out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.formats.keras.reading.network import Json, Layer, leaves

MAX_STEPS = 200_000


@dataclass(frozen=True)
class Step:
    """One call. A `Ref` stands for each tensor in its arguments and its mask.

    stamp  the name and the type of the layer, as users see them.
    """

    layer: Layer
    stamp: tuple[str, str]
    args: tuple[Json, ...]
    kwargs: Mapping[str, Json] = field(default_factory=dict)
    mask: Json = None
    training: bool = False


class Steps:
    """`masks` has the mask that goes with a tensor, for those that have one."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.steps: dict[str, Step] = {}
        self.masks: dict[Ref, Ref] = {}

    def add(self, name: str, op: str, step: Step, *, added: bool = False) -> Ref:
        if len(self.nodes) >= MAX_STEPS:
            raise RegraftError(f"with its nested models expanded, it has more than {MAX_STEPS:,} layers")
        name = f"{name}#{len(self.nodes)}" if name in self.nodes else name
        inputs = tuple(dict.fromkeys(leaves([step.args, step.kwargs, step.mask], Ref)))
        self.nodes[name] = Node(name, op, inputs, attrs=step.layer.config, added=added)
        self.steps[name] = step
        return Ref(name)
