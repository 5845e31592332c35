"""`regraft match`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from regraft import formats
from regraft.api.arguments import PathLike, Several, output_file, several
from regraft.api.entry_point import entry_point
from regraft.api.opened_model import Loading, ModelLike, open_model
from regraft.api.weight_conversion import open_like
from regraft.core.errors import RegraftError
from regraft.core.optimiser_state import is_optimiser_state
from regraft.core.result import Result
from regraft.core.source import Source
from regraft.core.staging import staged
from regraft.core.summary import Summary
from regraft.matching.draft import draft
from regraft.recipe import flags
from regraft.recipe.parser import parse
from regraft.recipe.plan import Plan
from regraft.recipe.planner import apply
from regraft.recipe.target_fit import fit
from regraft.recipe.writer import recipe_text


@dataclass(frozen=True)
class Pairing:
    """How one tensor of the target is made. With no `sources` it is a constant, such as a bias of zeros."""

    target: str
    sources: tuple[str, ...]
    transform: str
    doubt: str | None


@dataclass(frozen=True)
class Match(Result):
    """`ambiguous` and `unmatched` are names of the target. `unused` are the source's, without optimiser state."""

    recipe: Path
    pairs: list[Pairing]
    ambiguous: list[str]
    unmatched: list[str]
    unused: list[str]
    notes: list[str]

    @property
    def counts(self) -> str:
        settled = len(self.pairs) - len(self.ambiguous)
        return f"{settled:,} settled, {len(self.ambiguous):,} ambiguous, {len(self.unmatched):,} unmatched"

    def summary(self) -> Summary:
        pairs = sorted(self.pairs, key=lambda pair: not pair.doubt)
        rows = [(pair.target, " + ".join(pair.sources), pair.transform, pair.doubt or "") for pair in pairs]
        return Summary([f"wrote {self.recipe}", self.counts], ("tensor", "from", "by", "doubt"), rows)


@entry_point
def match(
    *paths: ModelLike,
    like: Several[ModelLike],
    output: PathLike,
    keep: Several[str] = None,
    drop: Several[str] = None,
    **loading: Unpack[Loading],
) -> Match:
    """Work out a recipe from names, order and shapes, and say what had to be guessed.

    paths       the trained model: its files, a `Model`, a live module or a state dict.
    like        the new model, in any of those forms.
    output      the recipe to write, ending in `.toml`.
    keep, drop  patterns of the source's tensors to use, or to leave out.

    It also takes the options of `load`.
    """
    path, opened = output_file(output), open_model(paths, **loading)
    source = opened.source
    if path.suffix.lower() != ".toml":
        raise RegraftError(f"{path}: match writes a recipe, so the output must end in .toml")
    if not source.weights:
        raise RegraftError(f"{source.files[0]}: there are no weights to match")
    if (target := open_like(like)) is None:
        raise RegraftError("no model was given")
    if source.network and formats.reader_of(source).kernels == "ohwi":
        raise RegraftError(
            f"{source.files[0]}: the names in a {source.format} file do not show its layers or its kernels' layout",
            "`regraft port` finds the mapping by running both models",
        )
    transfers = draft(_selected(source, several(keep), several(drop)), target)
    about = f"{source.files[0].name} to {target.files[0].name}, drafted by regraft match"
    text = recipe_text(about, transfers, *(list(each.weights.without_bookkeeping()) for each in (source, target)))
    plan = _tried(text, source, target)
    assert all(plan.entries[transfer.target].sources == transfer.sources for transfer in transfers)
    with staged(path, opened.files + target.files) as stage:
        stage.path().write_text(text, encoding="utf-8")
    pairs = [Pairing(t.target, t.sources, plan.entries[t.target].transform, t.doubt or None) for t in transfers]
    return Match(
        path,
        pairs,
        ambiguous=[pair.target for pair in pairs if pair.doubt],
        unmatched=[name for name in target.weights if name in plan.unfilled],
        unused=[name for name in source.weights if name in plan.dropped and not is_optimiser_state(name)],
        notes=list(source.notes),
    )


def _selected(source: Source, keep: tuple[str, ...], drop: tuple[str, ...]) -> Source:
    plan = Plan(source.weights)
    flags.select(plan, keep, drop)
    return replace(source, weights=source.weights.replace({name: source.weights[name] for name in plan.left_over()}))


def _tried(text: str, source: Source, target: Source) -> Plan:
    """What is reported is what the recipe does, as `convert` would plan it."""
    plan = Plan(source.weights, target.weights)
    apply(parse(text), plan, {})
    fit(plan)
    plan.finish("the recipe that match drafted")
    return plan
