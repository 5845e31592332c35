"""Why a layer cannot run, as far as that can be told without building it."""

from collections.abc import Mapping

from regraft.core.errors import some
from regraft.core.request import Blocker
from regraft.formats.caffe.lowering.feeds import lookup_name
from regraft.formats.caffe.lowering.flow import Plan
from regraft.formats.caffe.reading.network import CaffeLayer, Net
from regraft.formats.caffe.reading.schema import STOCK_TYPES
from regraft.lower.registry import Lowering


def blockers(net: Net, plan: Plan, table: Mapping[str, Lowering]) -> tuple[Blocker, ...]:
    """Layers of one type that fail for one reason are listed together, with the remedy for the first."""
    names: dict[tuple[str, str], list[str]] = {}
    remedies: dict[tuple[str, str], str] = {}
    for layer in (step.layer for step in plan.steps if not step.echo):
        if found := _obstacle(net, layer, table):
            names.setdefault((layer.type, found[0]), []).append(layer.name)
            remedies.setdefault((layer.type, found[0]), found[1])
    return tuple(Blocker(op, tuple(nodes), reason, remedies[op, reason]) for (op, reason), nodes in names.items())


def is_built_in(lowering: Lowering) -> bool:
    return str(getattr(lowering, "__module__", "")).startswith("regraft.")


def _obstacle(net: Net, layer: CaffeLayer, table: Mapping[str, Lowering]) -> tuple[str, str] | None:
    """A reason and a remedy."""
    name = lookup_name(layer, table)
    if name in table and not is_built_in(table[name]):
        return None
    oddities = layer.settings.oddities()
    if net.binary and (oddities or layer.type not in STOCK_TYPES):
        return "it comes from a fork, whose settings a caffemodel does not name", "give the .prototxt as well"
    if name not in table:
        python = f"it runs the class {name}, which the files do not hold"
        return python if layer.type == "Python" else "this type of layer is unknown", _way_around(layer, name)
    if oddities:
        return "; ".join(some(oddities, 3)), f"if that changes nothing, delete it; or {_way_around(layer, name)}"
    if any(blob.is_missing for blob in layer.blobs):
        if not net.has_weights:
            return "it has no weights", "give the .caffemodel as well"
        if any(blob.tensor for blob in layer.blobs):
            return "fewer blobs are stored than it needs", "check that the two files belong together"
        return "no weights are stored under its name", "weights go by layer name: check that the files belong together"
    return None


def _way_around(layer: CaffeLayer, name: str) -> str:
    plugin = f'define it with @caffe_layer("{name}") in a Python file and pass --plugin FILE'
    fetches = " ".join(f"--fetch {blob}" for blob in layer.bottoms[:3])
    feeds = " ".join(f"--input {blob}=FILE" for blob in layer.tops[:3])
    if not fetches or set(layer.tops) & set(layer.bottoms):
        return f"{plugin}, or run on from {layer.name} with {feeds}"
    return f"{plugin}, or run up to {layer.name} with {fetches} and on from it with {feeds}"
