"""Hold a plan against the target's names and shapes, and list every mismatch."""

import itertools
from dataclasses import replace

from regraft.core.dtypes import dtype_name, is_float
from regraft.core.errors import nearest, some
from regraft.core.tensor import Tensor
from regraft.core.text import counted, shape_text
from regraft.core.transforms import Reshape, Transpose
from regraft.recipe.kernel_layouts import squeezed
from regraft.recipe.plan import Entry, Plan
from regraft.recipe.ties import fill_tied
from regraft.recipe.writer import step_text

UNFILLED = "the target's own"
_USUAL_ORDERS = [(3, 2, 0, 1), (2, 3, 1, 0), (4, 3, 0, 1, 2), (2, 3, 4, 1, 0), (2, 1, 0)]


def keep_unfilled(plan: Plan) -> None:
    """Give the target's own values to those of its tensors that nothing fills, where that is allowed."""
    fill_tied(plan)
    allowed = plan.unfilled - plan.entries.keys() - plan.like.bookkeeping
    own = {name: tensor for name, tensor in plan.like.items() if name in allowed}
    for name, tensor in own.items():
        plan.put(name, Entry(tensor, (), UNFILLED))
    if weights := [name for name, tensor in own.items() if is_float(tensor.dtype)]:
        plan.warn(f"these are not ported, and keep the target's values: {', '.join(some(weights, 5))}")


def fit(plan: Plan) -> None:
    """Afterwards the entries have the target's order and nesting."""
    if not plan.like:
        return
    wanted = plan.like.without_bookkeeping()
    keep_unfilled(plan)
    missing = [name for name in wanted if name not in plan.entries and name not in plan.excused]
    _check_names(plan, [name for name in plan.entries if name not in wanted], missing)
    shared = {name: plan.entries[name] for name in wanted if name in plan.entries}
    _check_shapes(plan, [(name, entry, wanted[name]) for name, entry in shared.items()])
    if odd := [name for name, entry in shared.items() if entry.tensor.dtype != wanted[name].dtype]:
        got, want = dtype_name(shared[odd[0]].tensor.dtype), dtype_name(wanted[odd[0]].dtype)
        plan.warn(
            f"the dtype differs from the target's in {counted(len(odd), 'tensor')}: {odd[0]} is {got}, not {want}"
        )
    if plan.sound:
        nesting = plan.like.nesting
        plan.entries = {
            name: replace(entry, nesting=nesting.get(name, entry.nesting)) for name, entry in shared.items()
        }


def _check_names(plan: Plan, extra: list[str], missing: list[str]) -> None:
    if extra:
        lines = (f"{name}{_made_by(name, plan.entries[name])}" for name in extra)
        advice = nearest(extra[0], missing[:2000]) or "rename or drop them"
        plan.fail(f"the target lacks {counted(len(extra), 'tensor')} of the result", *lines, advice=advice)
    if missing:
        advice = "add a rule, or name them in `unfilled` to keep the target's values; `regraft match` drafts a recipe"
        plan.fail(f"nothing fills {counted(len(missing), 'tensor')} of the target", *missing, advice=advice)


def _made_by(name: str, entry: Entry) -> str:
    return "" if entry.origin == name else f", from {entry.origin}{f' ({entry.rule})' if entry.rule else ''}"


def _check_shapes(plan: Plan, triples: list[tuple[str, Entry, Tensor]]) -> None:
    """The first mismatch of each rule is told in full, and the others in a line each."""
    headings: dict[str, str] = {}
    for name, entry, wanted in triples:
        if entry.tensor.shape == wanted.shape:
            continue
        got, want = shape_text(entry.tensor.shape), shape_text(wanted.shape)
        if entry.rule in headings:
            plan.fail(headings[entry.rule], f"also  {name}: got {got}, want {want}")
            continue
        headings[entry.rule] = f"{entry.rule}: {name} does not fit the target".removeprefix(": ")
        start = plan.source[entry.sources[0]] if len(entry.sources) == 1 else entry.tensor
        fix = _suggestion(start.shape, wanted.shape) if start.size == wanted.size else ""
        plan.fail(headings[entry.rule], f"got   {got}, from {entry.origin}", f"want  {want}", fix and f"try   {fix}")


def _suggestion(got: tuple[int, ...], want: tuple[int, ...]) -> str:
    if got == want:
        return "a plain copy"
    if len(got) == len(want) <= 6:
        for order in (*_USUAL_ORDERS, *itertools.permutations(range(len(got)))):
            if len(order) == len(got) and tuple(got[axis] for axis in order) == want:
                return step_text(Transpose(order))
    return step_text(Reshape(want)) if squeezed(got) == squeezed(want) else ""
