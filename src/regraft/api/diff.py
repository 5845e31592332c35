"""`regraft diff`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from regraft import formats
from regraft.api.arguments import Pairs, Several, renames_of, several
from regraft.api.entry_point import entry_point
from regraft.api.opened_model import ModelLike, open_model
from regraft.comparing.files.layer_differences import LayerDifference, compare_layers
from regraft.comparing.files.tensor_differences import TensorPair, compare
from regraft.comparing.files.value_differences import ValuePair, compare_values, merged
from regraft.core.errors import RegraftError
from regraft.core.result import Result
from regraft.core.source import Source
from regraft.core.summary import Summary
from regraft.core.text import counted, number
from regraft.core.weights import Weights
from regraft.recipe import flags
from regraft.recipe.plan import Plan


@dataclass(frozen=True)
class Difference(Result):
    """`tensors` has an entry for each name that both sides have. `values` and `layers` list only what differs."""

    same: bool
    only_in_a: list[str]
    only_in_b: list[str]
    tensors: list[TensorPair]
    largest_error: float
    notes: list[str]
    values: list[ValuePair]
    layers: list[LayerDifference]

    def __bool__(self) -> bool:
        return self.same

    @property
    def headline(self) -> str:
        shared, alone = counted(len(self.tensors), "tensor"), len(self.only_in_a) + len(self.only_in_b)
        largest = f"; the largest error is {number(self.largest_error)}" if self.largest_error else ""
        if self.same:
            all_equal = all(pair.status == "equal" for pair in self.tensors)
            return f"same: {shared}, all equal" if all_equal else f"same within the tolerance: {shared}{largest}"
        counts = {"other value": len(self.values), "layer": len({pair.name for pair in self.layers})}
        others = "".join(f"{counted(count, noun)}, " for noun, count in counts.items() if count)
        differing = sum(not pair.agrees for pair in self.tensors)
        return f"different: {others}{differing:,} of {shared} in common, and {alone:,} on one side only{largest}"

    def summary(self) -> Summary:
        differing = sorted((pair for pair in self.tensors if not pair.agrees), key=lambda pair: -(pair.error or 0))
        rows: list[tuple[str, str, str]] = [(pair.name, pair.status, number(pair.error)) for pair in differing]
        rows += (
            (name, f"only in {side}", "")
            for side, names in [("a", self.only_in_a), ("b", self.only_in_b)]
            for name in names
        )
        rows += ((value.name, value.kind, "") for value in self.values)
        rows += ((layer.name, layer.part, "") for layer in self.layers)
        return Summary([self.headline], ("name", "differs in", "error"), rows)


@entry_point
def diff(
    a: Several[ModelLike],
    b: Several[ModelLike],
    *,
    tolerance: float = 0.0,
    atol: float = 0.0,
    rename: Pairs = None,
    keep: Several[str] = None,
    drop: Several[str] = None,
) -> Difference:
    """Compare two models' weights by name, in any formats.

    a, b             each is a path, a list of paths that make one model, a `Model`, a live module or a state dict.
    tolerance, atol  two tensors agree if they differ by at most `atol + tolerance * (the largest magnitude in a)`.
    rename           new names for the tensors of `a`, as in `{"module.*": "*"}`.
    keep, drop       patterns of what to compare, or to leave out, on both sides and after `rename`.

    Metadata and plain values are compared if both formats have them. Layers are compared if both sides are graphs,
    unless `keep` is given.
    """
    if not (0 <= tolerance < math.inf and 0 <= atol < math.inf):
        raise RegraftError("--tolerance and --atol must be finite numbers, 0 or more")
    kept, dropped = several(keep), several(drop)
    sources = [_renamed(open_model(a).source, renames_of(rename)), open_model(b).source]
    with_layers = not kept and all(source.network for source in sources)
    first, second, values = _chosen(sources, kept, dropped, need_weights=not with_layers)
    tensors = compare(first, second, [name for name in first if name in second], tolerance, atol)
    only_a, only_b = _only_in(first, second), _only_in(second, first)
    weights_agree = not any((only_a, only_b, values)) and all(pair.agrees for pair in tensors)
    layers = _layers(sources, weights_agree) if with_layers else []
    largest = max((pair.error or 0.0 for pair in tensors), default=0.0)
    notes = [f"{source.files[0]}: {note}" for source in sources for note in source.notes]
    return Difference(weights_agree and not layers, only_a, only_b, tensors, largest, notes, values, layers)


def _renamed(source: Source, renames: Mapping[str, str]) -> Source:
    if not renames:
        return source
    plan = Plan(source.weights)
    for name in plan.left_over():
        plan.copy(name)
    flags.rename(plan, renames)
    return replace(source, weights=plan.finish())


def _chosen(
    sources: list[Source], keep: Sequence[str], drop: Sequence[str], need_weights: bool
) -> tuple[Weights, Weights, list[ValuePair]]:
    """The tensors of each side that are to be compared, and the other values that differ."""
    sides, values = [_weights(source, need_weights) for source in sources], _values(sources)
    names = {*sides[0], *sides[1], *(value.name for value in values)}
    names.update(name for source in sources for name in source.weights.value_names)
    unwanted = flags.unwanted(names, keep, drop)
    first, second = (Weights({name: x for name, x in side.items() if name not in unwanted}) for side in sides)
    if need_weights and not (first or second):
        raise RegraftError("--keep and --drop leave no tensor to compare")
    return first, second, [value for value in values if value.name not in unwanted]


def _layers(sources: list[Source], weights_agree: bool) -> list[LayerDifference]:
    first, second = (formats.record_of(source).name for source in sources)
    if first == second:
        return compare_layers(*(formats.graphs_of(source).outline(source) for source in sources))
    if weights_agree:
        raise RegraftError(
            f"the weights agree, but layers of {first} and of {second} cannot be compared",
            "`regraft verify` compares what the two compute",
        )
    return []


def _weights(source: Source, needed: bool) -> Weights:
    own = source.weights.without_bookkeeping()
    if needed and not own:
        raise RegraftError(f"{source.files[0]}: there are no weights to compare")
    return own


def _only_in(weights: Weights, other: Weights) -> list[str]:
    return [name for name in weights if name not in other]


def _values(sources: list[Source]) -> list[ValuePair]:
    kinds = [{type(extras) for extras in source.weights.extras} for source in sources]
    shared = kinds[0] & kinds[1]
    return compare_values(
        *(merged(e.sections() for e in source.weights.extras if type(e) in shared) for source in sources)
    )
