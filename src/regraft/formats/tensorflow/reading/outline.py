"""A TensorFlow graph's nodes, for `diff`.

A function is named after the first node that calls it, since its own name has a counter in it. Attributes that begin
with an underscore are TensorFlow's notes to itself.
"""

from collections import deque
from collections.abc import Mapping
from string import digits

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.extras import brief, digest
from regraft.core.outline import LayerOutline, Outline, unused_name
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.tensorflow.reading.network import FILL_LIMIT, TensorFlowNetwork
from regraft.wire.fingerprints import tensor_text


def outline(source: Source) -> Outline:
    network = source.network
    assert isinstance(network, TensorFlowNetwork)
    if network.stands_in:
        raise RegraftError(
            f"{source.files[0]}: it has several meta graphs, and none is the one to compare",
            "to compare the weights alone, name its variables folder",
        )
    return _Outliner(network, source.weights if network.checkpoint is None else {}).run()


class _Outliner:
    def __init__(self, network: TensorFlowNetwork, listed: Mapping[str, Tensor]) -> None:
        self.network, self.listed = network, listed
        self.names: dict[str, str] = {}
        self.waiting: deque[str] = deque()
        self.filled = 0

    def run(self) -> Outline:
        layers = self._nodes(self.network.nodes, "") | _interface(self.network)
        layers |= self._waiting_functions()
        for name in sorted(self.network.functions, key=_in_order_of_tracing):
            if name not in self.names:  # No node calls it, but `tf.saved_model.load` offers it.
                self.names[name] = unused_name(f"(function {name.rstrip(digits)})", layers)
                self.waiting.append(name)
                layers |= self._waiting_functions()
        return layers

    def _waiting_functions(self) -> Outline:
        layers: Outline = {}
        while self.waiting:
            name = self.waiting.popleft()
            function, place = self.network.functions[name](), self.names[name]
            effects = {"effects": ", ".join(sorted(function.effects))}
            layers[place] = LayerOutline("function", function.arguments, tuple(map(str, function.results)), effects)
            layers |= self._nodes(function.nodes, f"{place}/")
        return layers

    def _nodes(self, nodes: Mapping[str, Node], lead: str) -> Outline:
        return {f"{lead}{name}": self._sketch(nodes[name], f"{lead}{name}") for name in sorted(nodes)}

    def _sketch(self, node: Node, name: str) -> LayerOutline:
        is_listed = name in self.listed
        self.filled += 0 if is_listed else node.filled_bytes
        if self.filled > FILL_LIMIT:
            raise RegraftError(f"{name}: the constants declare far more values than the file holds")
        attributes = {
            key: brief(self._text(value, f"{name}/({key})"))
            for key, value in sorted(node.attrs.items())
            if not key.startswith("_") and not (is_listed and key in ("value", "dtype"))
        }
        inputs = (*map(str, node.inputs), *sorted(f"^{other}" for other in node.control))
        return LayerOutline(node.op, inputs, (), attributes)

    def _text(self, value: object, place: str) -> str:
        if isinstance(value, Tensor):
            return tensor_text(value)
        if isinstance(value, list):
            return f"[{', '.join(self._text(item, f'{place}{number}') for number, item in enumerate(value))}]"
        if isinstance(value, str) and value in self.network.functions:
            if value not in self.names:
                self.waiting.append(value)
            return self.names.setdefault(value, place)
        return str(value)


def _in_order_of_tracing(name: str) -> tuple[str, int, str]:
    return name.rstrip(digits), len(name), name


def _interface(network: TensorFlowNetwork) -> Outline:
    """What a loader does with the graph."""
    files = {name: path for name, path in network.assets.items() if path.is_file()}
    attributes = {f"asset {name}": digest([path.read_bytes()]) for name, path in files.items()}
    attributes |= {"init": ", ".join(network.init)} if network.init else {}
    chosen = {"": network.signature} if network.signature else {}
    for lead, signature in (chosen | {f"{name} ": x for name, x in network.signatures.items()}).items():
        attributes |= {f"{lead}input {key}": str(ref) for key, ref in signature.inputs.items()}
        attributes |= {f"{lead}output {key}": str(ref) for key, ref in signature.outputs.items()}
    return {"(signature)": LayerOutline("signature", attributes=attributes)} if attributes else {}
