"""A Caffe network's layers, for `diff`. Giving a setting is not the same as leaving it to its default."""

from collections.abc import Iterator

from regraft.core.extras import brief
from regraft.core.outline import Outline, Sketch, unused_name
from regraft.core.source import Source
from regraft.formats.caffe.network import Net
from regraft.formats.caffe.settings import Settings

_TOLD_ELSEWHERE = ("name", "type", "bottom", "top", "blobs", "phase", "include", "exclude")


def outline(source: Source) -> Outline:
    assert isinstance(source.network, Net)
    layers: Outline = {}
    writers: dict[str, str] = {}
    for layer in source.network.layers:
        name = unused_name(layer.name, layers)
        settings = {key: text for key, text in _settings(layer.settings) if key.split(".")[0] not in _TOLD_ELSEWHERE}
        # Layers that work in place differ only in their order.
        inputs = tuple(writers.get(bottom, bottom) for bottom in layer.bottoms)
        writers |= {top: f"{top} from {name}" if top in layer.bottoms else top for top in layer.tops}
        layers[name] = Sketch(layer.type, inputs, layer.tops, {**settings, "phase": layer.phase})
    return layers


def _settings(settings: Settings, lead: str = "") -> Iterator[tuple[str, str]]:
    for name in settings:
        values = [] if name == "blobs" else settings.all(name)
        blocks = [value for value in values if isinstance(value, Settings)]
        for number, block in enumerate(blocks):
            yield from _settings(block, f"{lead}{name}.{number}." if len(blocks) > 1 else f"{lead}{name}.")
        if values and not blocks:
            yield f"{lead}{name}", brief(", ".join(map(repr, values)))
