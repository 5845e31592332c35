"""Decode and check the variables and nodes. They come in any order, and refer to each other by pairs of numbers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.formats.samediff.reading.arrays import dtype_coded, read_array
from regraft.formats.samediff.schema import (
    GraphSlot,
    Kind,
    NodeSlot,
    Op,
    PropertySlot,
    SameDiffNetwork,
    UpdaterSlot,
    Variable,
    VariableSlot,
)
from regraft.wire.flatbuffer import Malformed, Table

VariableId = tuple[int, int]


def read_network(root: Table, path: Path) -> SameDiffNetwork:
    _refuse_early_layout(root)
    variables: dict[str, Variable] = {}
    names: dict[VariableId, str] = {}
    for table in root.tables(GraphSlot.VARIABLES):
        variable = _variable(table, path)
        if variable.name in variables:
            raise Malformed(f"two variables are named {variable.name}")
        variables[variable.name] = variable
        names[_pair(table.table(VariableSlot.ID))] = variable.name
    results: dict[int, list[str]] = defaultdict(list)
    for (producer, _), name in sorted(names.items()):
        results[producer].append(name)
    ops = tuple(_op(table, path, names, results) for table in root.tables(GraphSlot.NODES))
    made: set[str] = set()
    for op in ops:
        for name in op.outputs:
            if name not in variables or name in made:
                raise Malformed(f"{op.name} writes {name}, which is not a variable of its own")
            made.add(name)
    outputs = (names.get(_pair(pair)) for pair in root.tables(GraphSlot.OUTPUTS))
    return SameDiffNetwork(variables, ops, tuple(filter(None, outputs)), dict(_training(root, path)))


def _training(root: Table, path: Path) -> Iterator[tuple[str, str | Tensor]]:
    yield "losses", ", ".join(sorted(root.texts(GraphSlot.LOSSES)))
    yield "settings", root.text(GraphSlot.TRAINING_CONFIG)
    for state in root.tables(GraphSlot.UPDATER_STATE):
        for key, array in zip(state.texts(UpdaterSlot.KEYS), state.tables(UpdaterSlot.VALUES), strict=False):
            yield f"{key} of {state.text(UpdaterSlot.VARIABLE)}", read_array(array, path)


def _refuse_early_layout(root: Table) -> None:
    """Up to 1.0.0-beta3 the same slots held other fields. A branch of late 2018 fits neither layout."""
    variable, node = (next(root.tables(slot), None) for slot in (GraphSlot.VARIABLES, GraphSlot.NODES))
    early = variable is not None and variable.slots <= VariableSlot.DEVICE
    if early or (node is not None and not _is_named(node)):
        raise RegraftError(
            "this SameDiff file has the layout from before ND4J 1.0.0-beta4, which today's ND4J cannot load either",
            "convert the model that it was made from",
        )


def _is_named(node: Table) -> bool:
    """Whether the slot that now holds the op's name holds text, or nothing, as it may for a numbered op."""
    try:
        return node.text(NodeSlot.OP).isprintable()
    except Malformed:
        if node.slots == NodeSlot.OP + 2:
            return False
        raise


def _pair(table: Table | None) -> VariableId:
    if table is None:
        raise Malformed("a variable has no id")
    return table.number(0, "i"), table.number(1, "i")


def _variable(table: Table, path: Path) -> Variable:
    name, code = table.text(VariableSlot.NAME), table.number(VariableSlot.KIND, "b")
    try:
        if not 0 <= code < len(Kind):
            raise Malformed(f"{code} is not a kind of variable")
        kind, dtype = Kind(code), dtype_coded(table.number(VariableSlot.DTYPE, "b"))
        array = None if kind == Kind.RESULT else table.table(VariableSlot.ARRAY)
        tensor = None if array is None else read_array(array, path, dtype)
    except Malformed as error:
        raise Malformed(*error.within(name).args) from None
    sizes = table.numbers(VariableSlot.SHAPE, "q")
    shape = tuple(None if size < 0 else size for size in sizes) if table.has(VariableSlot.SHAPE) else None
    return Variable(name, kind, dtype, shape, tensor, table.texts(VariableSlot.CONTROL))


def _op(table: Table, path: Path, names: Mapping[VariableId, str], results: Mapping[int, list[str]]) -> Op:
    name, scalar = table.text(NodeSlot.NAME), table.table(NodeSlot.SCALAR)
    inputs = [_pair(pair) for pair in table.tables(NodeSlot.INPUTS)]
    if missing := [pair for pair in inputs if pair not in names]:
        raise Malformed(f"{name} reads the variable {missing[0]}, which is not in the file")
    return Op(
        name=name,
        type=table.text(NodeSlot.OP),
        family=table.number(NodeSlot.FAMILY, "b"),
        number=table.number(NodeSlot.NUMBER, "q"),
        inputs=tuple(names[pair] for pair in inputs),
        outputs=table.texts(NodeSlot.OUTPUT_NAMES) or tuple(results.get(table.number(NodeSlot.ID, "i"), ())),
        ints=table.numbers(NodeSlot.INTS, "q"),
        floats=table.numbers(NodeSlot.FLOATS, "d"),
        bools=table.numbers(NodeSlot.BOOLS, "?"),
        dimensions=table.numbers(NodeSlot.DIMENSIONS, "i"),
        scalar=None if scalar is None else read_array(scalar, path),
        properties={entry.text(PropertySlot.NAME): _property(entry) for entry in table.tables(NodeSlot.PROPERTIES)},
        control=table.texts(NodeSlot.CONTROL) + table.texts(NodeSlot.VARIABLE_CONTROL),
    )


def _property(table: Table) -> tuple[float | str, ...]:
    codes = {PropertySlot.INTS: "i", PropertySlot.LONGS: "q", PropertySlot.FLOATS: "d", PropertySlot.BOOLS: "?"}
    numbers = (number for slot, code in codes.items() for number in table.numbers(slot, code))
    return (*numbers, *table.texts(PropertySlot.STRINGS))
