"""Compare the layers of two graphs of one framework, by name."""

from dataclasses import dataclass

from regraft.core.outline import LayerOutline, Outline


@dataclass(frozen=True)
class LayerDifference:
    """One way in which a layer differs: `part` is "layer", "op", "inputs", "outputs" or an attribute's name.

    A side that lacks the layer or the attribute has None.
    """

    name: str
    part: str
    a: str | None
    b: str | None


def compare_layers(a: Outline, b: Outline) -> list[LayerDifference]:
    return [pair for name in a | b for pair in _differences(name, a.get(name), b.get(name))]


def _differences(name: str, a: LayerOutline | None, b: LayerOutline | None) -> list[LayerDifference]:
    if a is None or b is None:
        return [LayerDifference(name, "layer", a.op if a else None, b.op if b else None)]
    if a.op != b.op:
        return [LayerDifference(name, "op", a.op, b.op)]
    edges = {"inputs": (a.inputs, b.inputs), "outputs": (a.outputs, b.outputs)}
    pairs = [LayerDifference(name, part, ", ".join(x), ", ".join(y)) for part, (x, y) in edges.items() if x != y]
    settings = ((key, a.attributes.get(key), b.attributes.get(key)) for key in {**a.attributes, **b.attributes})
    return pairs + [LayerDifference(name, key, x, y) for key, x, y in settings if x != y]
