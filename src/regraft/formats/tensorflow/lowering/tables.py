"""Find what fills each lookup table: the init op, the checkpoint, or else the table's one initialiser.

A table becomes the vector of its keys, and each op that reads one is given its values as a last input.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.request import Blocker
from regraft.formats.tensorflow.lowering.table_ops import READERS, TEXT_FILES
from regraft.formats.tensorflow.lowering.update_ops import ASSIGNS
from regraft.formats.tensorflow.lowering.variables import stored_at
from regraft.formats.tensorflow.reading.network import TensorFlowNetwork
from regraft.lower.dataflow.tracer import COPIES, Tracer

_STATIC = ("HashTable", "HashTableV2")
TABLES = (
    *_STATIC,
    "MutableHashTable",
    "MutableHashTableV2",
    "MutableHashTableOfTensors",
    "MutableHashTableOfTensorsV2",
)

_IMPORTS = ("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
_INSERTS = ("LookupTableInsert", "LookupTableInsertV2")
_CHANGES = frozenset([*_IMPORTS, *_INSERTS, *TEXT_FILES, "InitializeTableFromDataset", "LookupTableRemoveV2"])
_FEED_IT = "feed what is looked up in it: --input NAME=FILE"


def is_change(node: Node) -> bool:
    return node.op in _CHANGES and bool(node.inputs)


def changes(running: Iterable[Node]) -> Iterator[Blocker]:
    for node in filter(is_change, running):
        yield Blocker(node.op, (node.name,), "it changes a lookup table in the middle of a call", _FEED_IT)


class Tables:
    """`loading` is the graph as the init op sees it, and `at_load` gives one of its tensors to the served graph."""

    def __init__(self, network: TensorFlowNetwork, loading: Mapping[str, Node], at_load: Callable[[Ref], Ref]) -> None:
        self._network, self._tracer, self._at_load = network, Tracer(loading, (), {}), at_load
        self._made: dict[str, Node] = {}

    def filled(self, nodes: Mapping[str, Node], run_by_init: Sequence[str]) -> dict[str, Node]:
        """The nodes to add to the graph, or to replace in it."""
        tracer, of_init = Tracer(nodes, (), {}), set(run_by_init)
        fills: defaultdict[str, list[Node]] = defaultdict(list)
        for node in filter(is_change, nodes.values()):
            fills[tracer.source(node.inputs[0]).node].append(self._tracer.nodes[node.name])
        values: dict[Ref, Ref] = {}
        for table in (node for node in nodes.values() if node.op in TABLES):
            try:
                keys, values[Ref(table.name)] = self._contents(table, self._chosen(table, fills[table.name], of_init))
                self._made[table.name] = Node(table.name, "Identity", (keys,), original_op=table.op)
            except RegraftError as error:
                self._made[table.name] = replace(table, problem=error.args)
        for node in nodes.values():
            if node.op in READERS and node.inputs and (own := values.get(tracer.source(node.inputs[0]))):
                self._made[node.name] = replace(node, inputs=(*node.inputs, own))
        return self._made

    def _chosen(self, table: Node, fills: list[Node], of_init: set[str]) -> Node:
        restores = {key: x for x in fills if len(x.inputs) == 3 and (key := stored_at(self._tracer, x.inputs[1]))}
        chosen = [fill for fill in fills if fill.name in of_init]
        if not chosen or chosen[0].op not in _IMPORTS:
            chosen += restores.values()
        if not chosen and table.op in _STATIC:
            chosen = fills
        if len(chosen) != 1:
            raise RegraftError(
                "several ops fill the table" if chosen else "nothing in the graph fills the table", _FEED_IT
            )
        return chosen[0]

    def _contents(self, table: Node, fill: Node) -> tuple[Ref, Ref]:
        if fill.op in TEXT_FILES and len(fill.inputs) == 2:
            return self._from_file(table, fill)
        if fill.op not in (*_IMPORTS, *_INSERTS) or len(fill.inputs) != 3:
            raise RegraftError(f"the table is filled by {fill.op}, which is not supported", _FEED_IT)
        return self._part(f"{table.name}:keys", fill.inputs[1]), self._part(f"{table.name}:values", fill.inputs[2])

    def _part(self, name: str, ref: Ref) -> Ref:
        if (stored := stored_at(self._tracer, ref)) is None:
            return self._at_load(ref)
        checkpoint = self._network.checkpoint
        if checkpoint is None or stored.key not in checkpoint:
            raise RegraftError(f"the table is restored from {stored.key}", "give the checkpoint that holds it")
        self._made[name] = Node(name, "Const", attrs={"value": checkpoint[stored.key]}, added=True)
        return Ref(name)

    def _from_file(self, table: Node, fill: Node) -> tuple[Ref, Ref]:
        """A path that the graph itself spells out is never opened: it could name any file on this machine."""
        path = self._network.assets.get(self._tracer.original(fill.inputs[1], COPIES | ASSIGNS).node)
        if path is None:
            raise RegraftError("the table is filled from a file that is not among a SavedModel's assets", _FEED_IT)
        if not path.is_file():
            raise RegraftError(f"the table is filled from {path}, which is missing", "copy the model's whole folder")
        name, types = f"{table.name}:file", {key: table.attrs.get(key) for key in ("key_dtype", "value_dtype")}
        self._made[name] = Node(name, fill.op, attrs={**fill.attrs, **types, "path": path}, added=True)
        return Ref(name), Ref(name, 1)
