"""Read SameDiff's `.fb` files, from the first of 2019 to ND4J 1.0.0-M2.1.

The format has no magic number and no version, so a file is told by the shape of its tables. Opening checks all of
them, and leaves the arrays in the file. Training settings and the updater's state are read only for `diff`.
"""

from pathlib import Path

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.weights import Weights
from regraft.formats.samediff.schema import GraphSlot, VariableSlot
from regraft.wire.flatbuffer import Buffer, Malformed
from regraft.wire.proto_scanner import mapped

_ROOT_WITHIN = 256  # every writer puts the root table at the front, behind no more than its vtable


def matches(probe: Probe) -> bool:
    start = probe.head[:4]
    if len(start) < 4 or not 4 <= int.from_bytes(start, "little") < _ROOT_WITHIN:
        return False
    if probe.head[4:8].isalnum():  # the identifier of another kind of FlatBuffer, such as TensorFlow Lite's
        return False
    with mapped(probe.path) as data:
        buffer = Buffer(data)
        try:
            root = buffer.root()
            if not (root.has(GraphSlot.VARIABLES) and root.has(GraphSlot.NODES)):
                return False
            first = next(root.tables(GraphSlot.VARIABLES), None)
            return (
                first is not None and first.table(VariableSlot.ID) is not None and bool(first.text(VariableSlot.NAME))
            )
        except Malformed:
            # Java writes the first variable at the very end, so a cut file has none to show.
            return probe.suffix == ".fb" or _has_graph_slots(buffer)


def read(path: Path, selection: Selection) -> Source:
    from regraft.formats.samediff.reading.tables import read_network

    with mapped(path) as data:
        try:
            network = read_network(Buffer(data).root(), path)
        except Malformed as error:
            raise RegraftError(f"{path}: this SameDiff file is truncated or damaged", *error.args, AGAIN) from None
    stored = network.variables.values()
    weights = Weights({variable.name: variable.tensor for variable in stored if variable.tensor is not None})
    return Source("samediff", (path,), weights, network)


def _has_graph_slots(buffer: Buffer) -> bool:
    try:
        root = buffer.root()
    except Malformed:
        return False
    return 6 <= root.slots <= 10 and all(map(root.has, (GraphSlot.VARIABLES, GraphSlot.NODES, GraphSlot.PLACEHOLDERS)))
