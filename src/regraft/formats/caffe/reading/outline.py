"""A Caffe network's layers, for `diff`. Giving a setting is not the same as leaving it to its default.

A prototxt's layer that has rules is also listed under its name and rules, so that those of every phase are compared.
"""

from collections.abc import Iterator

from regraft.core.extras import brief
from regraft.core.outline import LayerOutline, Outline, unused_name
from regraft.core.source import Source
from regraft.formats.caffe.reading.network import Net
from regraft.formats.caffe.reading.settings import Settings
from regraft.wire.fingerprints import tensor_text

_RULES = ("include", "exclude")
_TOLD_ELSEWHERE = ("name", "type", "bottom", "top", "blobs", "phase", *_RULES)


def outline(source: Source) -> Outline:
    assert isinstance(source.network, Net)
    layers: Outline = {}
    writers: dict[str, str] = {}
    for layer in source.network.layers:
        name = unused_name(layer.name, layers)
        # Layers that work in place differ only in their order.
        inputs = tuple(writers.get(bottom, bottom) for bottom in layer.bottoms)
        writers |= {top: f"{top} from {name}" if top in layer.bottoms else top for top in layer.tops}
        layers[name] = LayerOutline(layer.type, inputs, layer.tops, {**_own(layer.settings), "phase": layer.phase})
    for settings in (Settings.of("LayerParameter", fields) for fields in source.network.declared):
        rules = ", ".join(f"{key} {text}" for key, text in _settings(settings) if key.startswith(_RULES))
        if rules:
            name = unused_name(f"{settings.name} ({rules})", layers)
            layers[name] = LayerOutline(settings.type, tuple(settings.bottom), tuple(settings.top), _own(settings))
    if unused := {name: tensor_text(tensor) for name, tensor in source.network.unused.items()}:
        layers["(stored for no layer)"] = LayerOutline("weights", attributes=unused)
    return layers


def _own(settings: Settings) -> dict[str, str]:
    return {key: text for key, text in _settings(settings) if key.split(".")[0] not in _TOLD_ELSEWHERE}


def _settings(settings: Settings, lead: str = "") -> Iterator[tuple[str, str]]:
    for name in settings:
        values = [] if name == "blobs" else settings.all(name)
        blocks = [value for value in values if isinstance(value, Settings)]
        for number, block in enumerate(blocks):
            yield from _settings(block, f"{lead}{name}.{number}." if len(blocks) > 1 else f"{lead}{name}.")
        if values and not blocks:
            yield f"{lead}{name}", brief(", ".join(map(repr, values)))
