"""A source graph's layers in one form for every framework, so that two graphs can be compared."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class LayerOutline:
    """One layer. Each attribute is text that is equal only if the values are. Listed weights are not among them."""

    op: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)


Outline = dict[str, LayerOutline]


def unused_name(name: str, outline: Outline) -> str:
    """Some formats let layers share a name."""
    return f"{name}#{len(outline)}" if name in outline else name
