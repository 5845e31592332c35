"""Make a Source of a symbol, of a `.params` file, and of the two together."""

import re
from dataclasses import replace
from pathlib import Path

from regraft.core.errors import RegraftError, some
from regraft.core.outline import LayerOutline, Outline
from regraft.core.source import Probe, Selection, Source
from regraft.core.weights import Weights
from regraft.formats.mxnet.params import MAGIC, read_params, without_prefixes
from regraft.formats.mxnet.symbol import HINTS, SUBGRAPHS, Symbol, parse

_FORMAT = "mxnet"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(arg_nodes|attrs|heads|node_row_ptr|nodes)"')
_TYPE_HINTS = ("__shape__", "__dtype__")


def matches(probe: Probe) -> bool:
    head = probe.head
    is_symbol = _JSON.match(head) and (b'"arg_nodes"' in head or (b'"op"' in head and b'"inputs"' in head))
    return bool(head.startswith(MAGIC) or is_symbol or (head and probe.path.name.lower().endswith("-symbol.json")))


def checkpoint_of(path: Path) -> Path:
    """What `PREFIX-symbol.json` and `PREFIX-0007.params` have in common."""
    return path.parent / re.sub(r"-(symbol|\d+)$", "", path.stem.lower())


def read(path: Path, selection: Selection) -> Source:
    if Probe(path).head.startswith(MAGIC):
        advice = ("it holds weights, but no graph", "give its -symbol.json as well")
        return Source(_FORMAT, (path,), Weights(read_params(path)), no_network=advice)
    symbol = parse(path.read_bytes())
    version = f"{symbol.version // 10000}.{symbol.version // 100 % 100}.{symbol.version % 100}"
    facts = {"written by": "MXNet 0.8 or older" if symbol.version == 800 else f"MXNet {version}"}
    alone = Source(_FORMAT, (path,), Weights(), symbol, facts=facts)
    is_epoch = re.compile(rf"{re.escape(checkpoint_of(path).name)}(-\d+)?\.params", re.IGNORECASE).fullmatch
    epochs = [file for file in path.parent.iterdir() if is_epoch(file.name)]
    companion = epochs[0] if len(epochs) == 1 else None
    return replace(alone, join=lambda stored: _joined(alone, symbol, stored), companion=companion)


def _joined(alone: Source, symbol: Symbol, stored: Source) -> Source:
    """The weights may be in any format, under the variables' names."""
    tensors, variables = without_prefixes(stored.weights), set(symbol.variables)
    unused = [name for name in tensors if name not in variables]
    if tensors and len(unused) == len(tensors):
        raise RegraftError(
            f"{stored.files[0]}: none of its weights belongs to a variable of {alone.files[0].name}",
            f"it holds {', '.join(some(tensors, 4))}",
            "with Gluon, use the file that export() wrote: save_parameters() gives other names",
        )
    notes = (f"stored, but not in the symbol: {', '.join(some(unused, 5))}",) if unused else ()
    return replace(alone, weights=Weights(tensors), notes=notes)


def outline(source: Source) -> Outline:
    assert isinstance(source.network, Symbol)
    return _outline(source.network, "")


def _outline(symbol: Symbol, prefix: str) -> Outline:
    layers = {}
    for name, node in symbol.nodes.items():
        settings = {k: repr(v) for k, v in node.attrs.items() if k in _TYPE_HINTS or not re.fullmatch(HINTS, k)}
        layers[prefix + name] = LayerOutline(node.op, tuple(map(str, node.inputs)), (), settings)
        for index, inner in enumerate(node.attrs.get(SUBGRAPHS, ())):
            layers |= _outline(inner, f"{prefix}{name}/{index}/")
    return layers | {f"{prefix}(outputs)": LayerOutline("Group", tuple(map(str, symbol.heads)))}
