"""From matched layers to the transfers of a recipe: for each tensor of the target, its sources and its steps."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeGuard

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.transforms import (
    Add,
    Compute,
    Divide,
    Inflate,
    Invertible,
    Magnitude,
    Only,
    Reshape,
    Scale,
    Shape,
    Steps,
    Sum,
    Transform,
    WeightNorm,
)
from regraft.porting.addresses import UNKNOWN, ZERO, AddressSpace, Leaf, follow
from regraft.porting.expressions import Expression, completed, expression_for, joined
from regraft.porting.layers import Layer, weights_of
from regraft.porting.matches import Match
from regraft.porting.side import Side
from regraft.porting.stored_weights import StoredWeight
from regraft.recipe.writer import Fill, Transfer


@dataclass
class _Filling:
    """The addresses that a leaf of the target gets from the term `role`. See `Match.homeless` and `Match.offset`."""

    match: Match
    role: str
    added: Array
    homeless: Array | None = None
    offset: Steps = ()


@dataclass
class Transfers:
    """`inflation` is the mode in which 2-D kernels become 3-D ones. A tied tensor keeps its first match."""

    source: Side
    target: Side
    inflation: str
    found: dict[str, Transfer] = field(default_factory=dict)
    resized: dict[str, tuple[Shape, Shape]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._space = AddressSpace(self.source)
        self._filling: dict[Leaf, _Filling] = {}

    def of(self, matches: Iterable[Match]) -> dict[str, Transfer]:
        matched = []
        for match in matches:
            matched.append(match)
            for role, term in match.target.terms.items():
                if any(self._name(weight) not in self.found for weight in self.target.weights_in(term.name)):
                    self._add(match, role)
        for leaf, filling in list(self._filling.items()):
            if (whole := completed(filling.added, self._space)) is not None:
                filling.added = whole
                self._note_size(leaf, whole)
                self._finish(leaf)
        for match in matched:
            for role in match.target.terms:
                self._pair_within_functions(match, role)
        return self.found

    def _name(self, weight: str) -> str:
        return self.target.origins[weight].name

    def _add(self, match: Match, role: str) -> None:
        term = match.target.terms[role]
        added = match.added(role, lambda theirs: self._space.of(theirs.name), ZERO)
        if added is None and role in match.target.optional:
            return
        homeless = match.homeless(role, lambda theirs: self._space.of(theirs.name), ZERO)
        addresses = term.write(np.full(term.form, ZERO, np.int32) if added is None else added)
        if role == "kernel" and match.target.frames:
            if found := expression_for(addresses, self._space):
                self._put(self._name(term.name), found.then(Inflate(match.target.frames, 2, self.inflation)))
            return
        for leaf, placed in self._placed(term.name, addresses):
            if (filling := self._filling.get(leaf)) is None:
                filling = self._filling[leaf] = _Filling(match, role, placed)
            else:
                filling.added = np.where(filling.added == UNKNOWN, placed, filling.added)
            if homeless is not None:
                filling.homeless = dict(self._placed(term.name, term.write(homeless)))[leaf]
            if offset := match.offset(role):
                marks = dict(self._placed(term.name, term.write(offset[1].astype(np.int32))))[leaf]
                rows = np.flatnonzero(marks == 1).tolist()
                filling.offset = (Add(offset[0], rows[0], rows[-1] + 1),) if rows else ()
            if match.target.kind == "table":
                self._note_size(leaf, placed)
            if filling.added.min() != UNKNOWN:
                self._finish(leaf)

    def _note_size(self, leaf: Leaf, addresses: Array) -> None:
        theirs, _ = self._space.leaf_at(int(addresses.max()))
        if math.prod(theirs.shape) != addresses.size:
            self.resized[leaf.sources[0]] = theirs.shape, leaf.shape

    def _placed(self, name: str, addresses: Array) -> Iterator[tuple[Leaf, Array]]:
        """What each leaf of the target must hold, for the fixed tensor `name` to hold these addresses."""
        leaves: dict[Leaf, Array] = {}

        def blank(leaf: Leaf) -> Array:
            if leaf not in leaves:
                leaves[leaf] = np.full(leaf.shape, UNKNOWN, addresses.dtype)
            return leaves[leaf]

        view = follow(self.target, name, blank)
        if view.flags.writeable and any(np.may_share_memory(view, array) for array in leaves.values()):
            view[...] = addresses
        else:
            space = AddressSpace(self.target)
            places = space.of(name)
            for leaf, array in leaves.items():
                start = int(space.addresses(leaf).flat[0])
                inside = (places >= start) & (places < start + array.size)
                array.reshape(-1)[places[inside] - start] = addresses[inside]
        return ((leaf, array) for leaf, array in leaves.items() if leaf.sources[0] not in self.found)

    def _finish(self, leaf: Leaf) -> None:
        filling = self._filling.pop(leaf)
        added = expression_for(filling.added, self._space)
        bias = None if filling.homeless is None else expression_for(filling.homeless, self._space)
        if added is None and filling.added.max() != ZERO:
            return
        if bias is not None and filling.role == "mean":
            added = bias.then(Scale(-1)) if added is None else joined([added, bias], Compute("a - b"))
        elif bias is not None:
            added = bias if added is None else joined([added, bias], Sum())
        undone = [*filling.offset, *(step.inverse(leaf.shape) for step in reversed(leaf.steps) if _is_scalar(step))]
        if added is None:
            self._fill(leaf, filling, undone)
        elif WeightNorm() in leaf.steps:
            self._put_normed(leaf, _cancelled(added, undone))
        else:
            self._put(leaf.sources[0], _cancelled(added, undone))

    def _put(self, name: str, expression: Expression) -> None:
        self.found[name] = Transfer(name, expression.sources, expression.steps)

    def _put_normed(self, leaf: Leaf, kernel: Expression) -> None:
        """A weight norm's direction is the kernel itself, unless the source has the same two tensors."""
        direction, magnitude = leaf.sources
        shape = self._shape(magnitude)
        reshapes = [step for only in leaf.steps if isinstance(only, Only) for step in only.steps]
        sizes = next((step.shape for step in reshapes if isinstance(step, Reshape)), shape)
        if kernel.steps == (WeightNorm(),) and self._source_shape(kernel.sources[1]) == shape:
            self._put(direction, Expression(kernel.sources[:1]))
            self._put(magnitude, Expression(kernel.sources[1:]))
            return
        summed = tuple(axis for axis, size in enumerate(sizes or (1,) * len(leaf.shape)) if size == 1)
        self._put(direction, kernel)
        self._put(
            magnitude, kernel.then(Magnitude(summed), *([] if len(shape) == len(leaf.shape) else [Reshape(shape)]))
        )

    def _shape(self, name: str) -> Shape:
        return next(origin.shape for origin in self.target.origins.values() if origin.name == name)

    def _source_shape(self, name: str) -> Shape:
        return next(origin.shape for origin in self.source.origins.values() if origin.name == name)

    def _fill(self, leaf: Leaf, filling: _Filling, undone: list[Transform]) -> None:
        """For a term that the source does not have."""
        neutral = filling.match.neutral(filling.role)
        rest = neutral - round(neutral)
        steps = (*([Add(float(f"{rest:.6g}"))] if rest else []), *undone)
        theirs = weights_of(self.source, filling.match.sources[0])
        beside = self.source.origins[theirs[0 if filling.role == "bias" else -1]].name  # of the kernel, or the norm
        fill = Fill("ones" if round(neutral) else "zeros", leaf.shape, beside)
        self.found[leaf.sources[0]] = Transfer(leaf.sources[0], (), steps, fresh=fill)

    def _pair_within_functions(self, match: Match, role: str) -> None:
        """The other weights of a function that both sides apply, such as a gain, pair by size and order."""
        ours = _stored_in(self.target, [match.target], role)
        missing = [weight for weight in ours if weight.name not in self.found]
        taken = {name for weight in ours if weight not in missing for name in self.found[weight.name].sources}
        theirs = [weight for weight in _stored_in(self.source, match.sources, role) if weight.name not in taken]
        for weight in missing:
            if other := next((x for x in theirs if math.prod(x.shape) == math.prod(weight.shape)), None):
                theirs.remove(other)
                addresses = self._space.addresses(Leaf((other.name,), (), other.shape))
                addresses = addresses.T if other.shape != weight.shape == other.shape[::-1] else addresses
                if found := expression_for(addresses.reshape(weight.shape), self._space):
                    self._put(weight.name, found)


def _stored_in(side: Side, layers: Iterable[Layer], role: str) -> list[StoredWeight]:
    terms = (layer.terms[role] for layer in layers if role in layer.terms)
    return [side.origins[weight] for term in terms for weight in side.weights_in(term.name)]


def _is_scalar(step: Transform) -> TypeGuard[Invertible]:
    return isinstance(step, Add | Divide | Scale)


def _cancelled(expression: Expression, undone: list[Transform]) -> Expression:
    """Arithmetic that both sides do is not done and undone, which would round."""
    steps, undone = list(expression.steps), list(undone)
    while undone and (last := max((at for at, step in enumerate(steps) if _is_scalar(step)), default=None)) is not None:
        step = steps[last]
        assert isinstance(step, Invertible)
        if step.inverse(()) != undone[0] or any(later.step in ("pad", "compute") for later in steps[last:]):
            break
        del steps[last], undone[0]
    return Expression(expression.sources, (*steps, *undone))
