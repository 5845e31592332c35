"""The mean of several models with the same names and shapes, such as the last checkpoints of a run.

Give each model but the first as --source NAME=PATH, under any name. --set weights=2,1,1 gives each its share, in that
order; the shares are divided by their sum.

A counter (one integer, such as BatchNorm's num_batches_tracked) is the first model's. Any other tensor that holds no
floats must be the same in every model. What --keep and --drop leave out of the first model is left out of all.
"""

import math
from collections.abc import Sequence

import numpy as np

from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError, some, within
from regraft.core.source import Source
from regraft.core.tensor import Tensor, located
from regraft.core.transforms import rounding
from regraft.core.views import placed_like
from regraft.recipe.parser import CodeRecipe, Setting
from regraft.recipe.plan import Entry, Plan
from regraft.recipe.quantised import scales_of


def port(source: Source, plan: Plan, weights: str) -> None:
    with within("average"):
        if not plan.others:
            raise RegraftError("there is only one model", "add each of the others with --source NAME=PATH")
        if scaled := scales_of(plan.source):
            raise RegraftError("tensors of 8 bits with their own scales cannot be averaged", *some(scaled))
        shares = _shares(weights, 1 + len(plan.others))
    ties = [model.weights.first_names for model in (source, *plan.others.values())]
    for name in source.weights:
        names = (name, *(f"{label}:{name}" for label in plan.others))
        if name in plan.dropped or name in source.weights.bookkeeping:
            plan.dropped.update(other for other in names[1:] if other in plan.source)
        elif _are_alike(plan, names):
            tensors = [plan.source[each] for each in names]
            tensor, words = _combined(tensors, shares)
            tensor = located(tensor, name, rounding.Overflow)
            if ties[0].get(name) and all(tie.get(name) == ties[0][name] for tie in ties):
                tensor = placed_like(tensors[0], tensor)
            plan.put(name, Entry(tensor, names, words, nesting=source.weights.nesting.get(name)))


def _shares(text: str, count: int) -> list[float]:
    try:
        given = [float(word) for word in text.strip("()[]").split(",")] if text else [1.0] * count
    except ValueError:
        given = []
    if len(given) != count or not 0 < sum(given) < math.inf:
        raise RegraftError(f"weights={text}: give {count} numbers with a sum above zero, one for each model")
    return [weight / sum(given) for weight in given]


def _are_alike(plan: Plan, names: Sequence[str]) -> bool:
    first = plan.source[names[0]]
    for name in names[1:]:
        if name not in plan.source:
            plan.fail("a model lacks tensors of the first", name, sources=names)
            return False
        other = plan.source[name]
        if other.shape != first.shape or is_float(other.dtype) != is_float(first.dtype):
            plan.fail("a model's tensors differ in shape or kind from those of the first", name, sources=names)
            return False
    return True


def _combined(tensors: Sequence[Tensor], shares: Sequence[float]) -> tuple[Tensor, str]:
    first = tensors[0]

    def mean() -> Array:
        total = np.zeros(first.shape, np.float64)
        for tensor, share in zip(tensors, shares, strict=True):
            total += share * tensor.numpy().astype(np.float64)
        return total

    def common() -> Array:
        values = first.numpy()
        if not all(np.array_equal(values, other.numpy()) for other in tensors[1:]):
            raise rounding.Overflow("it holds no floats, and differs between the models", "leave it out with --drop")
        return values

    if is_float(first.dtype):
        return rounding.cast(Tensor(first.shape, np.dtype(np.float64), mean), first.dtype), "mean"
    if first.size == 1 and first.dtype.kind in "iu":
        return first, "the first model's"
    return Tensor(first.shape, first.dtype, common), "the same in all"


RECIPE = CodeRecipe(port, None, {"weights": Setting("", (), "each model's share, as in 2,1,1; by default equal")})
