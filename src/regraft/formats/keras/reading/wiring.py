"""Which tensors each call of a layer reads, in a functional model and in a Sequential."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from regraft.core.errors import RegraftError
from regraft.formats.keras.reading.network import Call, Json, Layer, LayerGraph, Output, Version, leaves, mapped

_CONSTANT = "_CONSTANT_VALUE"  # in place of a layer's name, where a first argument is no tensor


def functional(layers: list[Layer], nodes: list[Json], inputs: Json, outputs: Json, version: Version) -> LayerGraph:
    """`nodes` has the `inbound_nodes` of each layer."""
    named = _by_name(layers)
    for layer, own in zip(layers, nodes, strict=True):
        layer.calls = [_call(node, layer, named) for node in own if node]
    inputs, outputs = _with_outputs(inputs, named), _with_outputs(outputs, named)
    if version.since(3):  # only in `output_layers` does it count a nested functional model's calls from 1
        outputs = _shifted(outputs, {name for name, layer in named.items() if layer.op in ("Functional", "Model")})
    read = leaves([(call.args, call.kwargs) for layer in layers for call in layer.calls], Output)
    from_one = _counted_from_one(named, read + leaves(outputs, Output))
    for layer in layers:
        layer.calls = [Call(*_shifted((call.args, call.kwargs), from_one)) for call in layer.calls]
    return LayerGraph(named, inputs, outputs if version.since(3) else _shifted(outputs, from_one))


def _by_name(layers: Sequence[Layer]) -> dict[str, Layer]:
    for name, count in Counter(layer.name for layer in layers).items():
        if count > 1:
            raise RegraftError(f"{count} of its layers are called {name}")
    return {layer.name: layer for layer in layers}


def _counted_from_one(layers: Mapping[str, Layer], read: list[Output]) -> set[str]:
    """A nested model's first call may be the one on its own inputs, which the config leaves out.

    Whether that is counted depends on the version, and on how the model was built. But every listed call is read.
    """
    calls: dict[str, set[int]] = defaultdict(set)
    for output in read:
        calls[output.layer].add(output.call)
    return {name for name, layer in layers.items() if layer.calls and len(layer.calls) in calls[name]}


def _shifted(nested: Json, layers: Collection[str]) -> Json:
    return mapped(nested, Output, lambda x: replace(x, call=x.call - 1) if x.layer in layers and x.call else x)


def _call(node: Json, layer: Layer, layers: Mapping[str, Layer]) -> Call:
    """Before Keras 3, a node is the first argument, and each tensor in it carries the keyword arguments."""
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return Call(tuple(node["args"]), dict(node["kwargs"]))
    kwargs: dict[str, Json] = {}
    first = _first_argument(node, layers, kwargs)
    keeps_nesting = layer.is_function and layer.class_name != "TensorFlowOpLayer"
    if isinstance(first, list) and len(first) == 1 and not keeps_nesting:
        first = first[0]
    return Call((first,), _with_outputs(kwargs, layers))


def _first_argument(node: Json, layers: Mapping[str, Layer], kwargs: dict[str, Json]) -> Json:
    if isinstance(node, dict):
        return {key: _first_argument(item, layers, kwargs) for key, item in node.items()}
    if not node or not isinstance(node[0], str):
        return [_first_argument(item, layers, kwargs) for item in node]
    name, call, slot, *rest = node
    kwargs.update((rest[0] or {}) if rest else {})
    return slot if name == _CONSTANT else Output(name, int(call), int(slot))


def _with_outputs(nested: Json, layers: Mapping[str, Layer]) -> Json:
    """A tensor is written as a list of its layer, its call and its place among the results."""
    if isinstance(nested, dict):
        return {key: _with_outputs(item, layers) for key, item in nested.items()}
    if not isinstance(nested, list | tuple):
        return nested
    if [type(item) for item in nested] == [str, int, int]:
        return Output(*nested)
    return type(nested)(_with_outputs(item, layers) for item in nested)


def chain(layers: list[Layer], built_shape: Json, version: Version) -> LayerGraph:
    if not layers:
        raise RegraftError("a Sequential in it has no layers")
    found: list[Layer] = []
    last = _add_chain(layers, built_shape, version, found)
    inputs = [Output(layer.name) for layer in found if layer.op == "InputLayer"]
    return LayerGraph(_by_name(found), inputs, last)


def _add_chain(layers: list[Layer], built_shape: Json, version: Version, found: list[Layer]) -> Json:
    """Adds the layers to `found`, and gives the last one's result."""
    first = layers[0]
    x: Json = None
    if first.op == "Merge" and first.parts:  # Keras 1 starts a Sequential from several others
        x = [_add_branch(branch, found) for branch in first.parts.values()]
        first.parts = {}
    elif first.op != "InputLayer":
        layers = [_input_of(first, built_shape, version, found), *layers]
    known: dict[str, Layer] = {}
    for listed in layers:
        layer = known.setdefault(listed.name, listed)  # a layer may be in the list twice
        found += [layer] if layer is listed else []
        layer.calls += [] if x is None else [Call((x,))]
        results = [Output(layer.name, max(len(layer.calls) - 1, 0), slot) for slot in range(_result_count(layer))]
        x = results if len(results) > 1 else results[0]
    return x


def _result_count(layer: Layer) -> int:
    return max(len(leaves(layer.graph.outputs, Output)), 1) if layer.graph else 1


def _add_branch(branch: Layer, found: list[Layer]) -> Json:
    if branch.graph is None:
        raise RegraftError(f"{branch.name} is merged into a Sequential, but is no model")
    renamed: dict[str, str] = {}
    for layer in branch.graph.layers.values():
        if layer.op == "InputLayer" and any(other.name == layer.name for other in found):
            renamed[layer.name] = _unused(layer.name.rpartition("_")[0], found)
            layer.name = renamed[layer.name]
        layer.calls = [
            Call(mapped(call.args, Output, lambda x: replace(x, layer=renamed.get(x.layer, x.layer))))
            for call in layer.calls
        ]
        found.append(layer)
    return leaves(branch.graph.outputs, Output)[0]


def _unused(stem: str, layers: Sequence[Layer]) -> str:
    return f"{stem}_{1 + sum(layer.name.startswith(f'{stem}_') for layer in layers)}"


def _input_of(first: Layer, built_shape: Json, version: Version, found: Sequence[Layer]) -> Layer:
    """The InputLayer that Keras makes for a Sequential that lists none."""
    name = f"{first.name}_input" if version.since(2) else _unused(f"{first.class_name.lower()}_input", found)
    config = first.graph.layers[leaves(first.graph.inputs, Output)[0].layer].config if first.graph else first.config
    shape = config.get("batch_input_shape") or config.get("batch_shape") or built_shape
    dtype = config.get("input_dtype") or config.get("dtype")
    return Layer(name, "InputLayer", "InputLayer", {"batch_input_shape": shape, "dtype": dtype})
