"""A layer, seen apart from the framework that stored it.

Its tensors have roles, and a standard layout, which is PyTorch's. A view holds the steps that lead from a stored tensor
to that layout and back, as the TOML that a recipe would have. So any framework ports to any other.
"""

from dataclasses import dataclass, field

from regraft.porting.layouts import squeezed
from regraft.porting.matching.names import Name

Shape = tuple[int, ...]
Steps = tuple[str, ...]

# Kinds
WEIGHTED, NORM, RECURRENT = "weighted", "norm", "recurrent"
# Roles
WEIGHT, BIAS, MEAN, VARIANCE, COUNTER = "weight", "bias", "mean", "variance", "counter"
HIDDEN, HIDDEN_BIAS = "hidden weight", "hidden bias"


@dataclass(frozen=True)
class View:
    """`shape` is in the standard layout.

    A tensor that holds several roles has a view for each: `cut` takes that one out, after which `forward` applies. The
    other way, the roles are put side by side in the order of `piece`, along `axis`, and then `backward` applies.
    """

    tensors: tuple[str, ...]
    shape: Shape
    forward: Steps = ()
    backward: Steps = ()
    cut: Steps = ()
    piece: int = 0
    axis: int = 0
    doubt: str = ""


@dataclass(eq=False)
class Layer:
    """`position` is its place in the file. `readings` are other ways to understand the same tensors."""

    name: Name
    kind: str
    views: dict[str, View]
    position: int
    channels_last: bool = False
    table: bool = False
    readings: list["Layer"] = field(default_factory=list)

    @property
    def weight(self) -> View:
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


def transposed(name: str, stored: Shape, order: Shape) -> View:
    back = [order.index(axis) for axis in range(len(order))]
    shape = tuple(stored[axis] for axis in order)
    return View((name,), shape, (f"transpose = {list(order)}",), (f"transpose = {back}",))


def rearranged(name: str, shape: Shape, stored: str, standard: str, **sizes: int) -> View:
    """`sizes` are those that the way back needs."""
    given = "".join(f", {axis} = {size}" for axis, size in sizes.items())
    back = f'{{ pattern = "{standard} -> {stored}"{given} }}' if sizes else f'"{standard} -> {stored}"'
    return View((name,), shape, (f'rearrange = "{stored} -> {standard}"',), (f"rearrange = {back}",))
