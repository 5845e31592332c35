"""`--keep`, `--drop`, `--rename` and `--dtype`: small ports that need no recipe.

The first two choose among the source's names, before any recipe. The last two act on the result.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from regraft.core.dtypes import dtype_named, is_float
from regraft.core.errors import RegraftError, some, within
from regraft.core.extras import renamed_keys
from regraft.core.tensor import located
from regraft.core.transforms import rounding
from regraft.core.views import placed_like
from regraft.recipe.patterns import Index, Pattern, Template, matching
from regraft.recipe.plan import Plan
from regraft.recipe.quantised import scales_of


def select(plan: Plan, keep: Sequence[str], drop: Sequence[str]) -> None:
    if keep or drop:
        values = set(plan.source.value_names)
        left_out = unwanted(plan.source.keys() | values, keep, drop)
        plan.dropped |= left_out & plan.source.keys()
        plan.dropped_values |= left_out & values


def unwanted(known: set[str], keep: Sequence[str], drop: Sequence[str]) -> set[str]:
    def chosen(flag: str, texts: Sequence[str]) -> set[str]:
        names: set[str] = set()
        for text in texts:
            with within(flag):
                found = [text] if text in known else matching([Pattern(text)], known)
            if not found:
                raise _idle(flag, text, sorted(known))
            names.update(found)
        return names

    return chosen("--drop", drop) | (known - chosen("--keep", keep) if keep else set())


def rename(plan: Plan, renames: Mapping[str, str]) -> None:
    if not renames:
        return
    with within("--rename"):
        patterns = {old: Pattern(old) for old in renames}
        templates = {old: Template.parse(renames[old], p.names, p.stars) for old, p in patterns.items()}
    index, idle = Index((pattern, old) for old, pattern in patterns.items()), dict.fromkeys(renames)

    def renamed(name: str) -> str | None:
        hits = index.find(name)
        if len(hits) > 1:
            raise RegraftError(f"--rename {hits[0][0]} and --rename {hits[1][0]} both match {name}", "narrow one")
        if not hits:
            return None
        old, captures = hits[0]
        idle.pop(old, None)
        with within(f"--rename {old}: {name}"):
            if not (new := templates[old](captures)):
                raise RegraftError("the new name is empty")
        return new

    entries, plan.entries = plan.entries, {}
    for name, entry in entries.items():
        new = renamed(name)
        plan.put(new or name, replace(entry, nesting=renamed_keys(entry.nesting, name, new)) if new else entry)
    _rename_values(plan, renamed)
    if idle and plan.sound:
        raise _idle("--rename", next(iter(idle)), entries)


def cast(plan: Plan, name: str) -> None:
    """Floats alone change: a step counter must stay an integer."""
    dtype = dtype_named(name)
    if not is_float(dtype):
        raise RegraftError(
            f"--dtype changes floating-point tensors, and {name} is not such a type", "use a recipe's `cast`"
        )
    scales = {scale for found in scales_of(plan.source).values() for scale in found}
    if kept := [target for target, entry in plan.entries.items() if not scales.isdisjoint(entry.sources)]:
        plan.warn(f"the scales of 8-bit tensors keep their type: {', '.join(some(kept, 3))}")
    for target, entry in plan.entries.items():
        if is_float(entry.tensor.dtype) and entry.tensor.dtype != dtype and scales.isdisjoint(entry.sources):
            tensor = placed_like(entry.tensor, located(rounding.cast(entry.tensor, dtype), target, rounding.Overflow))
            transform = f"{entry.transform}, cast {dtype.name}".removeprefix(", ")
            plan.entries[target] = replace(entry, tensor=tensor, transform=transform)


def _rename_values(plan: Plan, renamed: Callable[[str], str | None]) -> None:
    """A plain value goes with the tensors around it, as a module's `_extra_state` must."""
    names = {name: renamed(name) or name for name in plan.source.value_names if name not in plan.dropped_values}
    plan.renamed_values = {old: new for old, new in names.items() if old != new}
    uses = Counter([*names.values(), *plan.entries] if plan.renamed_values else ())
    for old, new in plan.renamed_values.items():
        if uses[new] > 1:
            plan.fail("a renamed value would get a name that is taken", f"{new}, from {old}")


def _idle(flag: str, text: str, names: Iterable[str]) -> RegraftError:
    return RegraftError(
        f"{flag} {text} matches no tensor", Pattern(text).advice(names) or "`regraft inspect` lists the names"
    )
