"""A layer, seen apart from the framework that stored it.

Its tensors have roles, and a standard layout, which is PyTorch's. A view holds the steps that lead from a stored tensor
to that layout, and their inverses lead back. So any framework ports to any other.
"""

from dataclasses import dataclass, field, replace

from regraft.core.transforms import Invertible, Shape, Steps, inverse
from regraft.matching.names import Name
from regraft.recipe.kernel_layouts import squeezed

# Kinds
WEIGHTED, NORM, RECURRENT = "weighted", "norm", "recurrent"
# Roles
WEIGHT, BIAS, MEAN, VARIANCE, COUNTER = "weight", "bias", "mean", "variance", "counter"
HIDDEN, HIDDEN_BIAS, MAGNITUDE = "hidden weight", "hidden bias", "magnitude"


@dataclass(frozen=True)
class StandardLayout:
    """`shape` is in the standard layout, to which `forward` leads from the shape `stored`.

    `cut` comes first. It makes one tensor of several, or takes this role out of a tensor that holds others too. The
    other way, such roles are put side by side in the order of `piece`, along `axis`, and then `backward` applies.
    """

    tensors: tuple[str, ...]
    stored: Shape
    shape: Shape
    forward: tuple[Invertible, ...] = ()
    cut: Steps = ()
    piece: int = 0
    axis: int = 0
    doubt: str = ""

    @classmethod
    def of(cls, name: str, stored: Shape, *steps: Invertible) -> "StandardLayout":
        return cls((name,), stored, stored).then(*steps)

    def then(self, *steps: Invertible) -> "StandardLayout":
        shape = self.shape
        for step in steps:
            shape = step.result(shape)
        return replace(self, shape=shape, forward=(*self.forward, *steps))

    @property
    def backward(self) -> Steps:
        return inverse(self.forward, self.stored)


@dataclass(eq=False)
class Layer:
    """`position` is its place in the file. `readings` are other ways to understand the same tensors.

    `spelling` is how the file writes the role of its weight, such as `kernel`.
    """

    name: Name
    kind: str
    views: dict[str, StandardLayout]
    position: int
    channels_last: bool = False
    table: bool = False
    spelling: str = ""
    readings: list["Layer"] = field(default_factory=list)

    @property
    def weight(self) -> StandardLayout:
        """Or, for a norm that has none, another of its vectors."""
        return self.views.get(WEIGHT) or max(self.views.values(), key=lambda view: len(view.shape))

    @property
    def shape(self) -> Shape:
        return self.weight.shape

    @property
    def signature(self) -> tuple[str, Shape]:
        """Only layers with the same signature can be paired. A 1x1 convolution has that of a dense layer."""
        shape = self.shape
        if self.kind == RECURRENT:
            return self.kind, (*shape, self.views[HIDDEN].shape[1])
        if self.kind == NORM or self.table:
            return self.kind, squeezed(shape)
        return self.kind, shape[:2] + squeezed(shape[2:]) if set(shape[2:]) <= {1} else shape
