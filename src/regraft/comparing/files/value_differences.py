"""Compare what two files hold besides tensors: metadata, plain values, an object graph."""

from collections.abc import Iterable
from dataclasses import dataclass

from regraft.core.extras import Sections


@dataclass(frozen=True)
class ValuePair:
    """A value that differs. `kind` says what it is, such as "metadata". A side that lacks it has None."""

    kind: str
    name: str
    a: str | None
    b: str | None


def merged(all_sections: Iterable[Sections]) -> Sections:
    found: dict[str, dict[str, str]] = {}
    for sections in all_sections:
        for kind, values in sections.items():
            found.setdefault(kind, {}).update(values)
    return found


def compare_values(a: Sections, b: Sections) -> list[ValuePair]:
    """Only the kinds of value that both files can hold are compared."""
    return [
        ValuePair(kind, name, a[kind].get(name), b[kind].get(name))
        for kind in a
        if kind in b
        for name in {**a[kind], **b[kind]}
        if a[kind].get(name) != b[kind].get(name)
    ]
