"""What modules hand to each other: tensors, which may share memory, and tables of them."""

from dataclasses import dataclass, field

from regraft.core.dataflow import Ref


@dataclass(eq=False)
class Memory:
    """`latest` is what was last written to all of it, or None once something else has overwritten a part."""

    latest: Ref | None
    overlapping: "list[Memory]" = field(default_factory=list)

    def write(self, ref: Ref | None) -> None:
        self.latest = ref
        for other in self.overlapping:
            other.latest = None

    def overlap(self, other: "Memory") -> None:
        self.overlapping.append(other)
        other.overlapping.append(self)


@dataclass(eq=False)
class Cell:
    """A tensor. `ref` is its value for as long as the memory's latest is `seen`.

    It has a `name` if it comes from outside or from an unknown module, and so may yet turn out to be a table.
    """

    ref: Ref
    memory: Memory
    seen: Ref | None
    name: str = ""

    @classmethod
    def fresh(cls, ref: Ref, name: str = "") -> "Cell":
        return cls(ref, Memory(ref), ref, name)


@dataclass(frozen=True, eq=False)
class Row:
    """A table. It has a `name` if its length is only a guess."""

    items: "list[Cell | Row]"
    name: str = ""


Item = Cell | Row
