"""From a model's config to its layers and their calls."""

from regraft.core.errors import RegraftError
from regraft.core.weights import Weights
from regraft.formats.keras.reading import keras1, op_names, wiring
from regraft.formats.keras.reading.network import Json, KerasNetwork, Layer, Version
from regraft.formats.keras.reading.stored import Stored
from regraft.formats.keras.reading.values import parse, refusing_odd_configs
from regraft.formats.keras.reading.versions import version_of
from regraft.formats.keras.reading.weight_assignment import assign_weights

_MODELS = ("Functional", "Model", "Sequential")
_PARTS = ("layer", "backward_layer", "cell", "activation", "recurrent_activation")


def read_network(text: bytes, stored: Stored, weights: Weights) -> KerasNetwork:
    with refusing_odd_configs():
        entry = parse(text)
        if isinstance(entry, str):  # from `json.dump(model.to_json(), file)`
            text = entry.encode()
            entry = parse(text)
        version = version_of(str(entry.get("keras_version", "")), text, stored)
        model = _layer(entry, version)
        if model.graph is None:
            raise RegraftError(
                f"the graph of its model, a {model.class_name}, is in Python code that the file does not hold",
                "in Keras, `model.export('folder')` writes a SavedModel, which regraft runs",
            )
        keras1.fill_in_layouts(model)
        return KerasNetwork(model, version, assign_weights(model, stored, weights, version))


def _layer(entry: dict[str, Json], version: Version) -> Layer:
    class_name = str(entry["class_name"])
    config = {"layers": entry["config"]} if isinstance(entry["config"], list) else dict(entry["config"])
    name = str(entry.get("name") or config.get("name") or class_name.lower())
    if function := op_names.function_name(entry | {"config": config}, version):
        return Layer(name, class_name, function, config, is_function=True)
    op, config = (op_names.layer_name(class_name), config) if version.since(2) else keras1.upgraded(class_name, config)
    layer = Layer(name, class_name, op, config, is_custom=op_names.is_custom(entry, op, version))
    if layer.is_custom:
        return layer
    if op in _MODELS and "layers" in config:
        _add_graph(layer, config.pop("layers"), entry.get("build_config") or {}, version)
    elif op == "Merge" and "layers" in config:
        layer.parts = {str(index): _layer(branch, version) for index, branch in enumerate(config.pop("layers"))}
    else:
        _add_parts(layer, version)
    return layer


def _add_graph(model: Layer, entries: list[Json], build_config: dict[str, Json], version: Version) -> None:
    layers = [_layer(entry, version) for entry in entries]
    if model.op == "Sequential":
        shape = model.config.get("build_input_shape") or build_config.get("input_shape")
        model.graph = wiring.chain(layers, shape, version)
    else:
        ends = model.config.pop("input_layers"), model.config.pop("output_layers")
        model.graph = wiring.functional(layers, [entry["inbound_nodes"] for entry in entries], *ends, version)


def _add_parts(layer: Layer, version: Version) -> None:
    config = layer.config
    entries = {key: config.pop(key) for key in _PARTS if _is_layer(config.get(key))}
    if layer.op == "StackedRNNCells":
        entries |= {f"cells/{index}": cell for index, cell in enumerate(config.pop("cells"))}
    if layer.op == "Bidirectional" and "backward_layer" not in entries:
        forward = entries["layer"]
        backwards = version.since(3) or not forward["config"].get("go_backwards")
        entries["backward_layer"] = forward | {"config": forward["config"] | {"go_backwards": backwards}}
    layer.parts = {key: _layer(entry, version) for key, entry in entries.items()}


def _is_layer(value: Json) -> bool:
    """An activation may also be a dict that names a function."""
    return isinstance(value, dict) and "class_name" in value and isinstance(value.get("config"), dict | list)
