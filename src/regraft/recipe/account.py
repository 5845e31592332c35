"""What became of every tensor."""

from dataclasses import dataclass

from regraft.core.dtypes import DType
from regraft.recipe.plan import Entry, Plan
from regraft.recipe.target_fit import UNFILLED


@dataclass(frozen=True, slots=True)
class Move:
    """One tensor of the result. `kind` is copied, transformed, fresh, or unfilled: left as the target has it."""

    target: str
    shape: tuple[int, ...]
    dtype: DType
    kind: str
    transform: str
    sources: tuple[str, ...]
    source_shapes: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Account:
    copied: int
    transformed: int
    fresh: int
    unfilled: int
    dropped: tuple[str, ...]
    moves: tuple[Move, ...]

    @property
    def counts(self) -> str:
        made = f"{self.copied:,} copied, {self.transformed:,} transformed, {self.fresh:,} fresh"
        unfilled = f", {self.unfilled:,} left as in the target" if self.unfilled else ""
        return f"{made}, {len(self.dropped):,} dropped{unfilled}"

    @classmethod
    def of(cls, plan: Plan) -> "Account":
        moves = tuple(_move(plan, target, entry) for target, entry in plan.entries.items())
        kinds = [move.kind for move in moves]
        copied, transformed, fresh, unfilled = map(kinds.count, ("copied", "transformed", "fresh", "unfilled"))
        dropped = tuple(name for name in plan.source if name in plan.dropped)
        return cls(copied, transformed, fresh, unfilled, dropped, moves)


def _move(plan: Plan, target: str, entry: Entry) -> Move:
    if entry.sources:
        kind = "transformed" if entry.transform else "copied"
    else:
        kind = "unfilled" if entry.transform.startswith(UNFILLED) else "fresh"
    shapes = tuple([plan.source[name].shape for name in entry.sources])
    return Move(target, entry.tensor.shape, entry.tensor.dtype, kind, entry.transform, entry.sources, shapes)
