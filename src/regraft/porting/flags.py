"""`--keep`, `--drop`, `--rename` and `--dtype`: small ports that need no recipe.

The first two choose among the source's names, before any recipe. The last two act on the result.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from regraft.core.dtypes import dtype_named, is_float
from regraft.core.errors import RegraftError, some
from regraft.core.extras import Keys
from regraft.core.views import placed_like
from regraft.porting import arithmetic
from regraft.porting.fields import place
from regraft.porting.patterns import Index, Pattern, Template, matching
from regraft.porting.plan import Plan
from regraft.porting.quantised import scales_of


def select(plan: Plan, keep: Sequence[str], drop: Sequence[str]) -> None:
    if not keep and not drop:
        return
    values = set(plan.source.value_names)
    known = plan.source.keys() | values

    def chosen(flag: str, texts: Sequence[str]) -> set[str]:
        names: set[str] = set()
        for text in texts:
            with place(flag):
                found = [text] if text in known else matching([Pattern(text)], known)
            if not found:
                raise _idle(flag, text, plan.source)
            names.update(found)
        return names

    unwanted = chosen("--drop", drop) | (known - chosen("--keep", keep) if keep else set())
    plan.dropped |= unwanted & plan.source.keys()
    plan.dropped_values |= unwanted & values


def rename(plan: Plan, renames: Mapping[str, str]) -> None:
    if not renames:
        return
    with place("--rename"):
        patterns = {old: Pattern(old) for old in renames}
        templates = {old: Template.parse(renames[old], p.names, p.stars) for old, p in patterns.items()}
    index, idle = Index((pattern, old) for old, pattern in patterns.items()), dict.fromkeys(renames)
    entries, plan.entries = plan.entries, {}
    for name, entry in entries.items():
        hits = index.find(name)
        if len(hits) > 1:
            raise RegraftError(f"--rename {hits[0][0]} and --rename {hits[1][0]} both match {name}", "narrow one")
        if not hits:
            plan.put(name, entry)
            continue
        old, captures = hits[0]
        idle.pop(old, None)
        with place(f"--rename {old}: {name}"):
            if not (new := templates[old](captures)):
                raise RegraftError("the new name is empty")
        plan.put(new, replace(entry, nesting=_nesting(entry.nesting, name, new)))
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
            tensor = placed_like(entry.tensor, arithmetic.named(arithmetic.cast(entry.tensor, dtype), target))
            transform = f"{entry.transform}, cast {dtype.name}".removeprefix(", ")
            plan.entries[target] = replace(entry, tensor=tensor, transform=transform)


def _nesting(keys: Keys | None, old: str, new: str) -> Keys | None:
    """A tensor stays in its inner dicts for as long as its new name still leads there."""
    if not keys or len(keys) < 2:
        return None
    separator = old[len(str(keys[0])) :][:1]
    steps = new.split(separator) if separator else []
    if len(steps) == len(keys) == len(old.split(separator)) and separator == "/":
        return tuple(key if str(key) == step else step for key, step in zip(keys, steps, strict=True))
    for depth in range(len(keys) - 1, 0, -1):
        lead = "".join(f"{key}{separator}" for key in keys[:depth])
        if new.startswith(lead):
            return (*keys[:depth], new[len(lead) :])
    return None


def _idle(flag: str, text: str, names: Iterable[str]) -> RegraftError:
    return RegraftError(
        f"{flag} {text} matches no tensor", Pattern(text).advice(names) or "`regraft inspect` lists the names"
    )
