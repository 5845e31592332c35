"""A Keras model's layers, for `diff`. Those inside a nested model or a wrapper are named by their path."""

from collections.abc import Iterator

import numpy as np

from regraft.core.extras import brief
from regraft.core.outline import LayerOutline, Outline, unused_name
from regraft.core.source import Source
from regraft.formats.keras.reading.network import Json, KerasNetwork, Layer, Output, leaves, mapped

_ADDRESS = "shared_object_id"  # where an object lay in the memory of the process that saved it


def outline(source: Source) -> Outline:
    assert isinstance(source.network, KerasNetwork)
    model, version = source.network.model, source.network.version
    layers = {"(model)": LayerOutline(model.op, attributes=_attributes(model) | {"written by": str(version)})}
    for name, layer in _paths(model, ""):
        read = leaves([(call.args, call.kwargs) for call in layer.calls], Output)
        layers[unused_name(name, layers)] = LayerOutline(layer.op, tuple(map(_name, read)), (), _attributes(layer))
    return layers


def _paths(layer: Layer, scope: str) -> Iterator[tuple[str, Layer]]:
    for key, child in (layer.graph.layers if layer.graph else layer.parts).items():
        yield f"{scope}{key}", child
        yield from _paths(child, f"{scope}{key}/")


def _name(output: Output) -> str:
    return output.layer + (f"#{output.call + 1}" if output.call else "") + (f":{output.slot}" if output.slot else "")


def _attributes(layer: Layer) -> dict[str, str]:
    settings = {key: value for key, value in layer.config.items() if key != "name"}
    settings |= {"inputs": layer.graph.inputs, "outputs": layer.graph.outputs} if layer.graph else {}
    for number, call in enumerate(layer.calls, 1):
        settings[f"call {number}"] = mapped([call.args, call.kwargs], Output, lambda output: "tensor")
    return {key: brief(repr(_plain(value))) for key, value in settings.items()}


def _plain(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value) if key != _ADDRESS}
    if isinstance(value, np.ndarray):
        return value.tolist(), value.dtype.name
    if isinstance(value, Output):
        return _name(value)
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
