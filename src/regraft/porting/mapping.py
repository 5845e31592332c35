"""From what the search found to a recipe that accounts for every tensor of both models."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from regraft.core.dtypes import dtype_name, is_float
from regraft.core.source import Source
from regraft.core.transforms import Cast
from regraft.core.weights import Weights
from regraft.porting.findings import Found
from regraft.porting.guesses import counters, guesses, unused
from regraft.recipe.parser import parse
from regraft.recipe.plan import Plan
from regraft.recipe.planner import apply
from regraft.recipe.target_fit import fit
from regraft.recipe.ties import tie
from regraft.recipe.writer import Transfer, recipe_text

_UNREACHED = "no input reached it, so it is guessed from names and shapes"


@dataclass(frozen=True)
class WeightMapping:
    """All lists but `unused` have names of the target.

    unreached  no input reached them.
    unproved   those of them that are guessed, or are parameters with no source.
    unfilled   parameters with no source, which keep the target's own values.
    unused     the source's weights that have no place in the target.
    """

    transfers: dict[str, Transfer]
    unreached: list[str]
    unproved: list[str]
    unfilled: list[str]
    unused: list[str]


def mapping_of(found: Found, source: Source, target: Source, parameters: Collection[str]) -> WeightMapping:
    """`parameters` are those of the target's tensors that are trained. Its other tensors may be constants."""
    parameters = {*parameters, *found.statistics}
    missing = [name for name in _floats(target.weights) if name not in found.transfers]
    unreached = [name for name in missing if name not in found.reached]
    transfers = found.transfers | _guessed(found, source, target, missing, parameters)
    spare = unused(source.weights, transfers.values())  # a frozen graph lists its single numbers too
    return WeightMapping(
        transfers,
        unreached,
        [name for name in unreached if name in transfers or name in parameters],
        [name for name in missing if name not in transfers and name in parameters],
        [name for name in spare if name in found.read or source.weights[name].size > 1],
    )


def _floats(weights: Weights) -> list[str]:
    """Each tied tensor once."""
    firsts = weights.first_names
    return [name for name, x in weights.items() if is_float(x.dtype) and x.size and firsts.get(name, name) == name]


def _guessed(
    found: Found, source: Source, target: Source, missing: list[str], parameters: Collection[str]
) -> dict[str, Transfer]:
    """A buffer that was reached, and has no counterpart, is a constant. The proof judges a guess that was reached."""
    wanted = [name for name in missing if name in parameters or name not in found.reached]
    return {
        guess.target: replace(guess, doubt="" if guess.target in found.reached else _UNREACHED)
        for guess in guesses(source, target, found.transfers, wanted)
        if guess.target in parameters or not _is_own(guess, source.weights, target.weights)
    }


def _is_own(guess: Transfer, source: Weights, target: Weights) -> bool:
    """A buffer that holds the source's values already, as a mask does, is no guess."""
    return not guess.steps and np.array_equal(source[guess.sources[0]].numpy(), target[guess.target].numpy())


def recipe_for(about: str, transfers: Mapping[str, Transfer], source: Weights, target: Weights) -> str:
    """With a rule for each name of a tied tensor, and with the target's dtypes."""
    transfers = {**transfers, **{each.target: each for each in counters(source, target, transfers)}}
    firsts = target.first_names
    listed = [
        _in_dtype(replace(transfers[first], target=name), source, target)
        for name in target
        if (first := firsts.get(name, name)) in transfers
    ]
    return recipe_text(about, listed, source.without_bookkeeping(), target)


def _in_dtype(transfer: Transfer, source: Weights, target: Weights) -> Transfer:
    """Arithmetic is done in the wider of the two."""
    wanted = target[transfer.target].dtype
    if all(source[name].dtype == wanted for name in transfer.sources):
        return transfer
    cast = (Cast(dtype_name(wanted)),)
    widens = all(source[name].dtype.itemsize <= wanted.itemsize for name in transfer.sources)
    return replace(transfer, steps=cast + transfer.steps if widens else transfer.steps + cast)


def planned(recipe: str, source: Weights, target: Weights) -> Plan:
    """What `convert` makes of a recipe. The weights that `port` writes are made in no other way."""
    plan = Plan(Weights(source, bookkeeping=source.bookkeeping), target)
    apply(parse(recipe), plan, {})
    fit(plan)
    if plan.sound:
        tie(plan)
    return plan
