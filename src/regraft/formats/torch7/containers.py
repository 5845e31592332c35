"""The modules that only run other modules, or only rearrange tables: `function(trace, module, path, input)`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from regraft.core.errors import RegraftError
from regraft.formats.torch7.memory import Item, Row
from regraft.formats.torch7.reading import children, joined
from regraft.formats.torch7.serialisation import Table

if TYPE_CHECKING:
    from regraft.formats.torch7.tracing import Trace


def _index(module: Table, key: str, default: int | None = None) -> int:
    if not isinstance(value := module.fields.get(key, default), int) or not value:
        raise RegraftError(f"{module.kind}: its {key} is not a position in a list")
    return value


def _sequence(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    if not isinstance(module.fields.get("modules"), Table):
        raise RegraftError(f"{path or 'output'} ({module.kind}): its list of modules is missing")
    for at, child in enumerate(children(module), 1):
        x = trace.run(child, joined(path, at), x)
    return x


def _first_replica(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    return trace.run(module.table("modules").table(1), joined(path, 1), x)


def _each(trace: "Trace", modules: list[Table], path: str, xs: list[Item]) -> Row:
    pairs = enumerate(zip(modules, xs, strict=False), 1)
    return Row([trace.run(child, joined(path, at), x) for at, (child, x) in pairs])


def _branches(trace: "Trace", module: Table, path: str, x: Item) -> Row:
    return _each(trace, children(module), path, [x] * len(children(module)))


def _concat(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    return trace.leaf(module, path, _branches(trace, module, path, x))


def _parallel_table(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    return _each(trace, children(module), path, trace.items(module, path, x, len(children(module))))


def _map_table(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    xs, first = trace.items(module, path, x), module.table("module")
    return _each(trace, children(module) + [Table(first.kind, first.fields) for _ in xs], path, xs)


def _parallel(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    saved = Table(fields=module.table("modules").fields)
    splitter = Table("nn.SplitTable", {"dimension": module.fields.get("inputDimension"), "output": saved})
    slices = trace.split(splitter, f"{path}/slices", x, module).items
    if len(slices) > len(children(module)):
        raise RegraftError(f"{path} ({module.kind}): its input has more slices than it has modules")
    joiner = Table("nn.JoinTable", {"dimension": module.fields.get("outputDimension")})
    return trace.leaf(joiner, path, _each(trace, children(module), path, slices), module)


def _reshaping(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    """Its function gives the input a shape for the module inside, and then gives the result the input's batch."""
    y = _first_replica(trace, module, path, trace.leaf(Table(module.kind, module.fields), f"{path}/in", x))
    return trace.leaf(module, path, Row([y, x]))


def _weight_norm(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    """The module inside is saved without its weight, which Torch computes as it loads."""
    inner = module.table("modules").table(1)
    return trace.run(Table(inner.kind, inner.fields | {"weight": module}), joined(path, 1), x)


def _unpooling(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    pooled = trace.arguments.get(module.table("pooling"))
    if pooled is None:
        raise RegraftError(f"{path} ({module.kind}): its pooling module does not run before it")
    return trace.leaf(module, path, Row([x, *pooled]))


def _graph(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    """An nngraph node gets a lone input as it is, and several as a table in the order of its `mapindex`."""
    first, last = (module.table(end).table("data") for end in ("innode", "outnode"))
    results: dict[Table, Item] = {}
    count = 0
    for data in (node.table("data") for node in module.tables("forwardnodes")):
        if not results.keys() >= set(sources := data.tables("mapindex")):
            break
        xs = [x] if data is first else [results[source] for source in sources]
        y = xs[0] if len(xs) == 1 else Row(xs)
        if "selectindex" in data.fields:
            y = _member(trace, module, path, y, _index(data, "selectindex"))
        elif "module" in data.fields:
            y = trace.run(data.table("module"), joined(path, count := count + 1), y)
        if "nSplitOutputs" in data.fields:
            trace.items(module, path, y, _index(data, "nSplitOutputs"))
        results[data] = y
    if last not in results:
        raise RegraftError(f"{path or 'output'} ({module.kind}): its graph is damaged")
    return results[last]


def _member(trace: "Trace", module: Table, path: str, x: Item, index: int) -> Item:
    items = trace.items(module, path, x, abs(index))
    return items[index - 1 if index > 0 else index]


def _narrow_table(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    start = _index(module, "offset") - 1
    stop = start + _index(module, "length", 1)
    return Row(trace.items(module, path, x, stop)[start:stop])


def _zip(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    rows = [trace.items(module, path, row) for row in trace.items(module, path, x)]
    return Row([Row([row[at] for row in rows if at < len(row)]) for at in range(max(map(len, rows), default=0))])


def _zip_one(trace: "Trace", module: Table, path: str, x: Item) -> Row:
    one, many, *_ = trace.items(module, path, x, 2)
    return Row([Row([one, other]) for other in trace.items(module, path, many)])


def _add_to_each(trace: "Trace", module: Table, path: str, x: Item) -> Item:
    pairs = enumerate(_zip_one(trace, module, path, x).items, 1)
    return Row([trace.leaf(Table("nn.CAddTable"), f"{path}:{at}", pair, module) for at, pair in pairs])


_SEQUENCES = "Decorator DontCast GPU LayerNormalization Maxout NaN Profile Sequential Serial SpatialLPPooling".split()
CONTAINERS: "dict[str, Callable[[Trace, Table, str, Item], Item]]" = {
    **{f"nn.{kind}": _sequence for kind in _SEQUENCES},
    **dict.fromkeys(("nn.Identity", "nn.L1Penalty", "nn.PrintSize", "nn.TotalVariation"), lambda t, m, path, x: x),
    "nn.Bottle": _reshaping,
    "nn.CAddTensorTable": _add_to_each,
    "nn.Concat": _concat,
    "nn.ConcatTable": _branches,
    "nn.DataParallelTable": _first_replica,
    "nn.DepthConcat": _concat,
    "nn.FlattenTable": lambda t, m, path, x: Row([*t.cells(Row(t.items(m, path, x)))]),
    "nn.gModule": _graph,
    "nn.Inception": _reshaping,
    "nn.MapTable": _map_table,
    "nn.NarrowTable": _narrow_table,
    "nn.Parallel": _parallel,
    "nn.ParallelTable": _parallel_table,
    "nn.SelectTable": lambda t, m, path, x: _member(t, m, path, x, _index(m, "index")),
    "nn.SpatialMaxUnpooling": _unpooling,
    "nn.SplitTable": lambda t, m, path, x: t.split(m, path, x),
    "nn.VolumetricMaxUnpooling": _unpooling,
    "nn.WeightNorm": _weight_norm,
    "nn.ZipTable": _zip,
    "nn.ZipTableOneToMany": _zip_one,
    "nngraph.JustElement": lambda t, m, path, x: _member(t, m, path, x, 1),
    "nngraph.JustTable": lambda t, m, path, x: Row([x]),
    "w2nn.AuxiliaryLossTable": lambda t, m, path, x: _member(t, m, path, x, _index(m, "i")),
}
