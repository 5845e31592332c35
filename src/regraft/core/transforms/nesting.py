"""Steps for some of a rule's tensors alone. With them a rule can be any tree of steps and joins."""

from collections.abc import Sequence

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.transforms.base import Shape, Steps, Transform, applied, recipe_step


@recipe_step("only")
class Only(Transform):
    """`tensors` are places in the list, which follow each other. What the steps make of them takes those places."""

    tensors: Shape
    steps: Steps

    def apply_all(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        start, stop = min(self.tensors, default=0), max(self.tensors, default=0) + 1
        if self.tensors != tuple(range(max(0, start), min(stop, len(tensors)))):
            raise RegraftError(f"`tensors` must be numbers from 0 to {len(tensors) - 1} that follow each other")
        return [*tensors[:start], *applied(self.steps, *tensors[start:stop]), *tensors[stop:]]
