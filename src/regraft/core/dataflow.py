"""The nodes of a source graph, in the one form that the driver takes from every format."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from regraft.core.errors import RegraftError

_REQUIRED: Any = object()


class Ref(NamedTuple):
    """One result of a node."""

    node: str
    slot: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.slot}" if self.slot else self.node


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """Attributes are plain values: int, float, bool, str, np.dtype, a shape (a tuple with None for dynamic sizes, or
    None for an unknown rank), a lazy Tensor, or a list of those.

    read         the attributes that a lowering has looked at.
    added        it is not one of the file's own nodes, so users never see its name.
    original_op  the op that it had in the file, if it has been given another.
    problem      why it cannot run, and what to do about that.
    uniform      it writes to a list whose items all have one shape.
    filled_bytes the size of a constant that lists only a few of its values.
    """

    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    control: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    read: set[str] = field(default_factory=set, repr=False)
    added: bool = False
    original_op: str = ""
    problem: tuple[str, ...] = ()
    uniform: bool = False
    filled_bytes: int = 0

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """Read an attribute, and note that it was: one that no lowering looked at must not pass in silence."""
        self.read.add(name)
        value = self.attrs.get(name, default)
        if value is _REQUIRED:
            raise RegraftError(f"the attribute {name} is missing")
        return value

    def unread(self) -> "Node":
        """A copy of which no attribute has been read."""
        return replace(self, read=set())

    def ignore(self, *names: str) -> None:
        """Declare that these attributes do not change the result."""
        self.read.update(names)

    def choice(self, name: str, *handled: Any) -> Any:
        """An attribute that must have one of the values `handled`. The first is its default."""
        value = self.attr(name, handled[0])
        if value not in handled:
            raise RegraftError(f"{name}={value} is not supported", f"supported: {', '.join(map(str, handled))}")
        return value
