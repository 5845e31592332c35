"""Find the network and the weights among the objects of a Torch7 file.

A module is named by its positions in the `modules` lists, and anything in a plain table by its keys. Gradients and
buffers are not weights. The network is the file's object, or its table's `model`, or else its only module.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from regraft.core.errors import RegraftError, one_of, some
from regraft.core.extras import Extras, Sections, brief
from regraft.core.outline import LayerOutline, Outline
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.formats.torch7.serialisation import Storage, Table, load
from regraft.wire.fingerprints import tensor_text
from regraft.wire.stored_tensors import LONE_NAME

MOST_NAMES = 500_000
DEEPEST = 100

_START = re.compile(
    rb"(\x04\0\0\0\x01\0\0\0.|\x03\0\0\0\x01\0\0\0...\0[\1\2])\0\0\0|[34]\r?\n1\r?\n.*?\n(torch|nn)\.", re.S
)
_WEIGHTS = ("weight", "bias", "running_mean", "running_var", "v", "g", "diagCov")
_BUFFERS = ("input", "output", "gradInput", "maxVals")  # these have gradients too, or are one
_CONSTANTS = ("connTable", "constant_scalar", "kernel", "value")  # tensors that are settings
_LEFT_BY_A_RUN = re.compile(r"_.*|grad.*|output|train|loss|i(height|width|time)|prev_N|(output|input|i|o)Size")
_MAKES_ITS_OWN_MODULES = re.compile(r".*(Instance|Contrastive|Divisive|Subtractive)Normalization|nn\.Inception")


@dataclass
class Contents(Extras):
    """`networks` are the outermost modules, and `values` what plain tables hold besides tensors."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    modules: dict[str, Table] = field(default_factory=dict)
    networks: dict[str, Table] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)
    visits: int = 0

    @property
    def summary(self) -> str:
        return f"the plain values ({', '.join(some(self.values, 5))})" if self.values else ""

    def sections(self) -> Sections:
        return {"value": self.values}


@dataclass(frozen=True)
class Net:
    root: Table
    modules: Mapping[str, Table]


def matches(probe: Probe) -> bool:
    return bool(probe.head) and (probe.suffix == ".t7" or bool(_START.match(probe.head)))


def read(path: Path, selection: Selection) -> Source:
    if not re.match(rb"[\1-\x08]\0|[1-8]\r?\n", Probe(path).head):
        raise RegraftError("it does not begin as a Torch7 file does, nor as any other that regraft reads")
    root, contents = load(path), Contents()
    _visit(contents, root, "", ())
    networks, weights = contents.networks, Weights(contents.tensors, extras=[contents])
    if selection.signature is not None and selection.signature not in networks:
        raise RegraftError(f"it has no network called {selection.signature}", one_of(some(filter(None, networks))))
    chosen = selection.signature or ("" if "" in networks or len(networks) != 1 else next(iter(networks)))
    if chosen in networks:
        return Source("torch7", (path,), weights, Net(networks[chosen], contents.modules))
    several = ("it holds several networks", f"choose one with --signature: {', '.join(some(networks))}")
    return Source("torch7", (path,), weights, no_network=several if networks else ())


def is_module(value: object) -> bool:
    if not isinstance(value, Table) or not value.kind or "Criterion" in value.kind:
        return False
    return value.kind.startswith(("nn.", "cudnn.")) or not value.fields.keys().isdisjoint({"gradInput", "modules"})


def children(module: Table) -> list[Table]:
    """An old nngraph network has no list of its modules."""
    if "modules" in module.fields or "forwardnodes" not in module.fields:
        return module.tables("modules")
    nodes = (node.table("data") for node in module.tables("forwardnodes"))
    return [data.table("module") for data in nodes if "module" in data.fields]


def joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _visit(contents: Contents, value: object, path: str, above: tuple[Table, ...]) -> None:
    contents.visits += 1
    if contents.visits > MOST_NAMES + len(contents.tensors) or len(above) > DEEPEST:
        raise RegraftError(f"its tables have over {MOST_NAMES:,} entries, or are nested over {DEEPEST} deep")
    if isinstance(value, Tensor):
        if contents.tensors.setdefault(path or LONE_NAME, value) is not value:
            raise RegraftError(f"two of its tensors would both be called {path}")
    elif not isinstance(value, Table):
        contents.values[path] = _text(value)
    elif is_module(value):
        _visit_module(contents, value, path, above)
    elif value not in above:
        keys = (
            key for key in value.fields if isinstance(key, str | int | float) and not (value.kind and key in _BUFFERS)
        )
        for key in sorted(keys, key=lambda key: (0, "") if isinstance(key, str) else (key, "")):
            is_model = key == "model" and not above and is_module(value.fields[key])
            _visit(contents, value.fields[key], "" if is_model else joined(path, key), (*above, value))


def _visit_module(contents: Contents, module: Table, path: str, above: tuple[Table, ...]) -> None:
    if not any(map(is_module, above[-1:])):
        contents.networks[path] = module
    if contents.modules.setdefault(path, module) is not module:
        raise RegraftError(f"two of its modules would both be called {path}")
    if sum(type(key) is int and key > 0 for key in module.table("modules").fields) > len(children(module)):
        raise RegraftError(f"{path or 'output'} ({module.kind}): its list of modules has a gap")
    _upgrade(module)
    for key, value in [*_weights(module), *enumerate(children(module), 1), *_helpers(module, above)]:
        _visit(contents, value, joined(path, key), (*above, module))


def _weights(module: Table) -> Iterator[tuple[str, Tensor]]:
    """Besides those of nn, a module's own parameter is known by its gradient, such as gradGain for gain."""
    trained = (
        key for key in module.fields if isinstance(key, str) and f"grad{key[:1].upper()}{key[1:]}" in module.fields
    )
    for key in dict.fromkeys([*_WEIGHTS, *trained]):
        if isinstance(tensor := module.fields.get(key), Tensor) and tensor.size and key not in _BUFFERS:
            yield key, tensor


def _helpers(module: Table, above: tuple[Table, ...]) -> Iterator[tuple[object, object]]:
    """The modules that one holds in fields of its own, and not in its list."""
    if not _MAKES_ITS_OWN_MODULES.fullmatch(module.kind):
        known = {module, *above, *children(module)}
        yield from (
            (key, x) for key, x in module.fields.items() if is_module(x) and x not in known and key != "pooling"
        )


def _upgrade(module: Table) -> None:
    """An old BatchNorm stores 1 / sqrt(variance + eps), which Torch turns into the variance as it loads."""
    fields = module.fields
    eps, std = fields.get("eps", 1e-5), fields.get("running_std")
    if "running_var" not in fields and isinstance(std, Tensor) and isinstance(eps, int | float):
        fields["running_var"] = std.map(
            lambda chunk: np.float_power(chunk, -2).astype(chunk.dtype) - chunk.dtype.type(eps)
        )


def _text(value: object, depth: int = 0) -> str:
    if isinstance(value, Tensor | Storage):
        return tensor_text(value if isinstance(value, Tensor) else value.whole())
    if isinstance(value, Table):
        items = (f"{key}: {_text(item, depth + 1)}" for key, item in value.fields.items() if isinstance(key, str | int))
        return value.kind or ("..." if depth > 1 else brief(f"{{{', '.join(sorted(items))}}}"))
    return brief(repr(value))


def outline(source: Source) -> Outline:
    assert isinstance(source.network, Net)
    layers = {}
    for path, module in source.network.modules.items():
        fields = {
            key: x for key, x in module.fields.items() if isinstance(key, str) and not _LEFT_BY_A_RUN.fullmatch(key)
        }
        settings = {key: _text(x) for key, x in fields.items() if key in _CONSTANTS or not isinstance(x, Tensor)}
        if module.kind == "nn.gModule":
            settings = {"edges": brief(str(list(_edges(module))))}
        settings.pop("modules", None)
        layers[path or "output"] = LayerOutline(module.kind, attributes=settings)
    return layers


def _edges(graph: Table) -> Iterator[tuple[object, ...]]:
    places = {node.table("data"): at for at, node in enumerate(graph.tables("forwardnodes"))}
    for data in places:
        yield "module" in data.fields, _text(data.fields.get("selectindex")), *map(places.get, data.tables("mapindex"))
