"""A layer with weights, in one form however it is written.

A layer is a product, a table or a recurrence, or none of these, and then the steps that shift and scale its channels.
So a convolution with its bias and its BatchNorm is one layer, whether the three are one op or ten. Its terms go by
their roles.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from regraft.core.transforms import Shape
from regraft.porting.side import Side
from regraft.porting.terms import Term
from regraft.runtime.tracing.step_graph import Step

Kind = Literal["product", "table", "recurrent", "affine", "operand"]

RECURRENT = frozenset(["GRU", "LSTM", "RNN"])


@dataclass(frozen=True, eq=False)
class Layer:
    """`reader` is the step that reads `input`. An `operand` is any other weight that it reads.

    An operand has no `input` and no `steps` of its own, and neither has a recurrent layer that is written out.

    input_axes, output_axes  where the channels of the two tensors lie.
    window    the shape of a kernel's cells.
    groups    of a convolution.
    frames    the depth in time of a kernel that is taken for a 2-D one. Its term has no such axis.
    epsilon   what is added to its variance.
    forget_bias   what is added to the forget gate, beside its bias.
    lone_biases   for each gate, whether it has one bias in place of two.
    optional  the roles that keep their own values, if the source has none for them.
    folded    a kernel and a bias that do the work of all its terms, if the other network needs those.
    """

    kind: Kind
    reader: Step
    steps: tuple[Step, ...]
    terms: dict[str, Term]
    input: str
    input_axes: Shape
    output: str = ""
    output_axes: Shape = ()
    window: Shape = ()
    groups: int = 1
    frames: int = 0
    epsilon: float = 0
    forget_bias: float = 0
    lone_biases: tuple[bool, ...] = ()
    optional: frozenset[str] = frozenset()
    folded: dict[str, Term] = field(default_factory=dict)
    name: str = ""

    @property
    def channels(self) -> int:
        """Those of a recurrent layer are its directions."""
        return next(iter(self.terms.values())).form[0]

    @property
    def key(self) -> tuple[str, int]:
        """Layers can share weights only if this is equal."""
        if self.kind in ("product", "recurrent"):
            return self.kind, math.prod(self.terms["kernel"].form[1:])
        return "table" if self.kind == "table" else "values", self.channels

    @property
    def is_optional(self) -> bool:
        return self.optional == self.terms.keys()

    @property
    def is_bare(self) -> bool:
        """Whether it is a kernel and a bias, with no norm."""
        return self.terms.keys() == {"kernel", "bias"}

    def terms_for(self, target: "Layer") -> dict[str, Term]:
        return self.folded if self.folded and target.is_bare else self.terms

    @property
    def is_lone(self) -> bool:
        """Whether it only adds a weight, or uses it in some other way. One side may add it to a mask first."""
        return self.kind == "operand" or (self.terms.keys() == {"shift"} and self.reader.op == "Add")

    @property
    def is_channelwise(self) -> bool:
        """Whether each channel is made from the input's channel of the same number."""
        return self.kind == "affine" or (self.groups == self.channels > 1 and self.terms["kernel"].form[1] == 1)


def weights_of(side: Side, layer: Layer) -> list[str]:
    return [weight for term in layer.terms.values() for weight in side.weights_in(term.name)]
