"""A SameDiff graph's ops, placeholders and training state, for `diff`."""

from regraft.core.dtypes import dtype_name
from regraft.core.extras import brief
from regraft.core.outline import LayerOutline, Outline, unused_name
from regraft.core.source import Source
from regraft.core.text import shape_text
from regraft.formats.samediff.schema import Kind, Op, SameDiffNetwork
from regraft.wire.fingerprints import tensor_text


def outline(source: Source) -> Outline:
    network = source.network
    assert isinstance(network, SameDiffNetwork)
    layers: Outline = {}
    for name, variable in network.variables.items():
        if variable.kind == Kind.PLACEHOLDER:
            attributes = {"dtype": dtype_name(variable.dtype), "shape": shape_text(variable.shape)}
            layers[name] = LayerOutline("placeholder", variable.control, (), attributes)
    for op in network.ops:
        inputs = (*op.inputs, *(f"^{name}" for name in op.control))
        types = {"types": ", ".join(dtype_name(network.variables[name].dtype) for name in op.outputs)}
        kind = op.type or f"op {op.number} of family {op.family}"
        layers[unused_name(op.name, layers)] = LayerOutline(kind, inputs, op.outputs, _arguments(op) | types)
    layers[unused_name("(graph)", layers)] = LayerOutline("graph", (), network.outputs, _whole(network))
    return layers


def _whole(network: SameDiffNetwork) -> dict[str, str]:
    """What belongs to no op."""
    texts = {key: brief(x) if isinstance(x, str) else tensor_text(x) for key, x in network.training.items()}
    for name, variable in network.variables.items():
        if variable.kind == Kind.TRAINABLE:
            texts[f"kind of {name}"] = "trainable"
        if variable.control:
            texts[f"control of {name}"] = brief(", ".join(sorted(variable.control)))
    return texts


def _arguments(op: Op) -> dict[str, str]:
    given = {"ints": op.ints, "floats": op.floats, "bools": op.bools, "dimensions": op.dimensions, **op.properties}
    texts = {name: brief(str(list(values))) for name, values in given.items() if values}
    texts["number"] = f"{op.number} of family {op.family}"
    return texts if op.scalar is None else texts | {"scalar": tensor_text(op.scalar)}
