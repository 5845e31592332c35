"""Which tensors of a port's result share memory: those that do in the target, or else those that did in the source."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regraft.core.dtypes import STRING, Array
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.transforms import Only, Split
from regraft.core.views import View, unshared
from regraft.recipe.plan import Entry, Plan


def fill_tied(plan: Plan) -> None:
    """A tensor of the target that nothing fills gets the value of one that it is tied to."""
    for group in plan.like.ties:
        if first := next((name for name in group if name in plan.entries), None):
            entry = plan.entries[first]
            for name in group:
                plan.entries.setdefault(name, replace(entry, nesting=None))


def tie(plan: Plan) -> None:
    if plan.like:
        _tie_as_target(plan)
    else:
        _tie_as_source(plan)


def _tie_as_target(plan: Plan) -> None:
    """Loading leaves tied tensors with the last of their values, so they must be given one."""
    firsts = plan.source.first_names
    for name, entry in plan.entries.items():
        if isinstance(entry.tensor, View):
            plan.entries[name] = replace(entry, tensor=unshared(entry.tensor))
    for group in plan.like.ties:
        entries = {name: plan.entries[name] for name in group if name in plan.entries}
        distinct = {_making(entry, firsts): name for name, entry in reversed(entries.items())}
        if len(entries) > 1:
            tensor = _agreed({name: entry for name, entry in entries.items() if name in distinct.values()})
            shared = View.whole(group, tensor)
            plan.entries |= {name: replace(entry, tensor=shared) for name, entry in entries.items()}


def _tie_as_source(plan: Plan) -> None:
    """Tied tensors that were changed alike stay tied. Using one tensor twice ties nothing."""
    firsts = plan.source.first_names
    uses = Counter(entry.sources for entry in plan.entries.values())
    for name, entry in plan.entries.items():
        if uses[entry.sources] > 1:
            plan.entries[name] = replace(entry, tensor=unshared(entry.tensor))
        elif not isinstance(entry.tensor, View) and entry.sources and firsts.keys() >= set(entry.sources):
            plan.entries[name] = replace(entry, tensor=View.whole(_making(entry, firsts), entry.tensor))


def _making(entry: Entry, firsts: dict[str, str]) -> object:
    """Equal for two entries only if their values are: they are made in one way from the same tensors.

    After `split` or `only`, the results of one rule have the same steps and different values.
    """
    if not entry.sources or any(isinstance(step, Only | Split) for step in entry.steps):
        return entry.tensor
    sources = tuple(firsts.get(source, source) for source in entry.sources)
    return sources, entry.transform, entry.tensor.shape, entry.tensor.dtype


def _agreed(entries: dict[str, Entry]) -> Tensor:
    """The first one's tensor, which refuses to be read if another's differs."""
    (first, entry), *others = entries.items()

    def stream() -> Iterator[Array]:
        for name, other in others:
            if not _equal(entry.tensor.numpy(), other.tensor.numpy()):
                raise RegraftError(
                    f"{first} and {name} are one tensor in the target, and would get different values",
                    f"{first} is from {entry.origin}, and {name} from {other.origin}",
                    "untie them in the target, or drop one of the two sources",
                )
        yield from entry.tensor.chunks()

    return Tensor(entry.tensor.shape, entry.tensor.dtype, stream=stream) if others else entry.tensor


def _equal(a: Array, b: Array) -> bool:
    return np.array_equal(a, b) or (a.dtype == b.dtype != STRING and a.tobytes() == b.tobytes())
