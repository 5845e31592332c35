"""From the file's tables to a network. Every index and size is checked, and no constant is read."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from regraft.core.dtypes import DType, dtype_named
from regraft.core.grid import Grid
from regraft.core.tensor import Tensor
from regraft.formats.tflite.network import FLEX, Operator, Signature, Subgraph, TensorInfo, TfliteNetwork
from regraft.formats.tflite.reading import options
from regraft.formats.tflite.reading.constants import Bytes, dense_constant, sparse_constant
from regraft.formats.tflite.reading.schema import (
    BUILTINS,
    HANDLE_TYPES,
    PACKED_TYPES,
    TYPES,
    BufferSlot,
    CodeSlot,
    EntrySlot,
    ModelSlot,
    OperatorSlot,
    QuantisationSlot,
    SignatureSlot,
    SubgraphSlot,
    TensorSlot,
)
from regraft.wire.flatbuffer import Malformed, Table
from regraft.wire.stored_tensors import unreadable

T = TypeVar("T")

_MOST_AXES = 32
_MOST_CELLS = 1 << 40
_EXTERNAL = "its values are in another file, which is not supported"
# The endings of the names of the ops that can take 8-bit weights beside float activations.
_HYBRID_OPS = (
    "BATCH_MATMUL",
    "CONV_2D",
    "EMBEDDING_LOOKUP",
    "FULLY_CONNECTED",
    "LSTM",
    "RNN",
    "SVDF",
    "TRANSPOSE_CONV",
)


def read_network(root: Table, path: Path) -> TfliteNetwork:
    """No signature is chosen yet."""
    reader = _Reader(root, path)
    subgraphs = tuple(map(reader.subgraph, root.tables(ModelSlot.SUBGRAPHS)))
    if not subgraphs:
        raise Malformed("it has no subgraph")
    signatures = {x.text(SignatureSlot.KEY): _signature(x, subgraphs) for x in root.tables(ModelSlot.SIGNATURES)}
    metadata = {name: reader.buffer(index).raw() for name, index in _entries(root, ModelSlot.METADATA)}
    return TfliteNetwork(subgraphs, signatures, None, metadata)


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise Malformed(f"there is no {what} {index:,} among its {len(items):,}")
    return items[index]


def _entries(table: Table, slot: int) -> list[tuple[str, int]]:
    return [(entry.text(EntrySlot.NAME), entry.number(EntrySlot.INDEX, "I")) for entry in table.tables(slot)]


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    subgraph = _item(subgraphs, table.number(SignatureSlot.SUBGRAPH, "I"), "subgraph")
    inputs, outputs = (
        {name: _item(subgraph.tensors, index, "tensor") for name, index in _entries(table, slot)}
        for slot in (SignatureSlot.INPUTS, SignatureSlot.OUTPUTS)
    )
    return Signature(subgraph, inputs, outputs)


class _Reader:
    def __init__(self, root: Table, path: Path) -> None:
        self._path, self._file_size = path, path.stat().st_size
        self._buffers = [
            self._bytes(table, BufferSlot.DATA, BufferSlot.OFFSET) for table in root.tables(ModelSlot.BUFFERS)
        ]
        self._codes = list(map(_op_type, root.tables(ModelSlot.OPERATOR_CODES)))
        self._constants: set[str] = set()
        self._options_left = 16 * self._file_size  # many ops may point at the same long options

    def buffer(self, index: int) -> Bytes:
        return _item(self._buffers, index, "buffer") if index else Bytes(self._path, 0, 0)

    def _bytes(self, table: Table, inside: int, outside: int) -> Bytes:
        """A model of over 2 GB keeps its bytes behind the tables. Their offset is in `outside`, and then their size."""
        start, size = table.number(outside, "Q"), table.number(outside + 1, "Q")
        if start <= 1:
            return Bytes(self._path, *table.payload(inside))
        if start + size > self._file_size:
            raise Malformed(f"a buffer ends at byte {start + size:,} of {self._file_size:,}")
        return Bytes(self._path, start, size)

    def subgraph(self, table: Table) -> Subgraph:
        inputs, outputs = (table.numbers(slot, "i") for slot in (SubgraphSlot.INPUTS, SubgraphSlot.OUTPUTS))
        tensors = self._named(list(map(self._tensor, table.tables(SubgraphSlot.TENSORS))), [*inputs, *outputs])
        operators = [self._operator(operator, tensors) for operator in table.tables(SubgraphSlot.OPERATORS)]
        if mislabelled := {x for op in operators for x in _mislabelled_weights(op)}:
            tensors = [_as_symmetric(x) if x in mislabelled else x for x in tensors]
            operators = [self._operator(operator, tensors) for operator in table.tables(SubgraphSlot.OPERATORS)]
        return Subgraph(
            table.text(SubgraphSlot.NAME),
            tuple(tensors),
            tuple(_item(tensors, index, "tensor") for index in inputs),
            tuple(_item(tensors, index, "tensor") for index in outputs),
            tuple(operators),
        )

    def _named(self, tensors: list[TensorInfo], first: Iterable[int]) -> list[TensorInfo]:
        """An empty or taken name gets its tensor's index, as in `relu#7`. No two constants of a file share one."""
        taken = {""}
        for index in dict.fromkeys([*first, *range(len(tensors))]):
            tensor = _item(tensors, index, "tensor")
            name = tensor.name
            while name in taken or (tensor.values is not None and name in self._constants):
                name = f"{name or 'tensor'}#{index if name == tensor.name else len(self._constants)}"
            taken.add(name)
            if tensor.values is not None:
                self._constants.add(name)
            tensors[index] = replace(tensor, name=name)
        return tensors

    def _tensor(self, table: Table) -> TensorInfo:
        name = table.text(TensorSlot.NAME)
        try:
            return self._described(table, name)
        except Malformed as error:
            raise Malformed(f"{name}: {error.args[0]}") from None

    def _described(self, table: Table, name: str) -> TensorInfo:
        code = table.number(TensorSlot.TYPE, "B")
        allocated = _shape(table)
        sizes = table.numbers(TensorSlot.SHAPE_SIGNATURE, "i") or allocated
        shape = tuple(None if n < 0 else n for n in sizes) if sizes or table.number(TensorSlot.HAS_RANK, "B") else None
        if code >= len(TYPES):
            problem = f"its type, number {code}, is unknown"
            data = self.buffer(table.number(TensorSlot.BUFFER, "I"))
            values = unreadable((data.size,), np.dtype(np.uint8), f"{name}: {problem}") if data.size else None
            return TensorInfo(name, None, shape, allocated, values=values, problem=problem)
        if (kind := TYPES[code]) in HANDLE_TYPES:
            return TensorInfo(name, None, shape, allocated)
        dtype = dtype_named(PACKED_TYPES[kind][0] if kind in PACKED_TYPES else kind)
        quantisation, values = table.table(TensorSlot.QUANTISATION), self._values(table, kind, allocated)
        if table.number(TensorSlot.EXTERNAL_BUFFER, "I"):
            values = unreadable(allocated, dtype, f"{name}: {_EXTERNAL}")
        return TensorInfo(
            name,
            dtype,
            shape,
            allocated,
            grid=_grid(quantisation, dtype, allocated) if quantisation and dtype.kind in "iu" else None,
            values=values,
            is_variable=bool(table.number(TensorSlot.IS_VARIABLE, "B")),
            problem=_problem(table, kind, is_constant=values is not None),
        )

    def _values(self, table: Table, kind: str, shape: tuple[int, ...]) -> Tensor | None:
        data = self.buffer(table.number(TensorSlot.BUFFER, "I"))
        if (sparsity := table.table(TensorSlot.SPARSITY)) is not None:
            return sparse_constant(data, kind, shape, sparsity)
        return dense_constant(data, kind, shape) if data.size else None

    def _operator(self, table: Table, tensors: Sequence[TensorInfo]) -> Operator:
        def listed(slot: int) -> tuple[TensorInfo, ...]:
            return tuple(_item(tensors, index, "tensor") for index in table.numbers(slot, "i"))

        kind, is_custom = _item(self._codes, table.number(OperatorSlot.CODE, "I"), "operator code")
        inputs = tuple(
            None if x == -1 else _item(tensors, x, "tensor") for x in table.numbers(OperatorSlot.INPUTS, "i")
        )
        given = self._custom_options(table, kind) if is_custom else _builtin_options(table, kind)
        return Operator(
            kind, inputs, listed(OperatorSlot.OUTPUTS), given, is_custom, listed(OperatorSlot.INTERMEDIATES)
        )

    def _custom_options(self, table: Table, kind: str) -> options.Options:
        data = self._bytes(table, OperatorSlot.CUSTOM_OPTIONS, OperatorSlot.LARGE_OPTIONS_OFFSET)
        self._options_left -= data.size
        if self._options_left < 0:
            raise Malformed("its ops' options overlap")
        decode = options.flex_options if kind.startswith(FLEX) else options.custom_options
        return decode(data.raw().numpy().tobytes())


def _op_type(code: Table) -> tuple[str, bool]:
    """The name, and whether it is a custom op's. Old files have only the narrow field, which ends at 127."""
    number = max(code.number(CodeSlot.DEPRECATED_BUILTIN, "b"), code.number(CodeSlot.BUILTIN, "i"))
    name = BUILTINS[number] if 0 <= number < len(BUILTINS) else f"builtin number {number}"
    if name != "CUSTOM":
        return name, False
    own = code.text(CodeSlot.CUSTOM)
    return f"custom {own}" if own in BUILTINS else own, True


def _builtin_options(table: Table, kind: str) -> options.Options:
    second = table.has(OperatorSlot.OPTIONS_2)
    slot = OperatorSlot.OPTIONS_2 if second else OperatorSlot.OPTIONS
    return options.builtin_options(kind, table.number(slot - 1, "B"), table.table(slot), second=second)


def _mislabelled_weights(op: Operator) -> list[TensorInfo]:
    """An op on floats reads its 8-bit weights as int8 with no zero point. The first converter labelled them uint8."""
    takes_weights = not op.is_custom and op.type.endswith(_HYBRID_OPS)
    if not takes_weights or not op.outputs or op.outputs[0].dtype != np.float32:
        return []
    grids = {x: x.grid for x in op.inputs if x is not None and x.values is not None and x.grid is not None}
    return [x for x, grid in grids.items() if x.dtype == np.uint8 or (x.dtype == np.int8 and any(grid.zero_points))]


def _as_symmetric(tensor: TensorInfo) -> TensorInfo:
    assert tensor.values is not None
    assert tensor.grid is not None
    int8 = np.dtype(np.int8)
    grid = replace(tensor.grid, dtype=int8, zero_points=(0,) * len(tensor.grid.scales))
    return replace(tensor, dtype=int8, grid=grid, values=tensor.values.astype(int8))


def _shape(tensor: Table) -> tuple[int, ...]:
    """Some converters leave a dynamic size as -1 here too."""
    shape = tuple(1 if size == -1 else size for size in tensor.numbers(TensorSlot.SHAPE, "i"))
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) >= _MOST_CELLS:
        raise Malformed(f"it has the impossible shape {shape[:_MOST_AXES]}")
    return shape


def _grid(table: Table, dtype: DType, shape: tuple[int, ...]) -> Grid | None:
    scales, zeros = table.numbers(QuantisationSlot.SCALE, "f"), table.numbers(QuantisationSlot.ZERO_POINT, "q")
    if not any(scales):
        return None
    if not all(0 <= scale < math.inf for scale in scales) or len(zeros) not in (0, 1, len(scales)):
        raise Malformed("its scales and zero points make no sense")
    zeros = zeros if len(zeros) == len(scales) else (zeros or (0,)) * len(scales)
    if len(scales) == 1:
        return Grid(dtype, scales, zeros)
    axis = 0 if len(shape) == 1 else table.number(QuantisationSlot.AXIS, "i")  # a bias may name its kernel's axis
    if not 0 <= axis < len(shape) or shape[axis] != len(scales):
        raise Malformed(f"it has {len(scales):,} scales for axis {axis} of the shape {shape}")
    return Grid(dtype, scales, zeros, axis)


def _problem(tensor: Table, kind: str, *, is_constant: bool) -> str:
    quantisation = tensor.table(TensorSlot.QUANTISATION)
    if quantisation is not None and quantisation.has(QuantisationSlot.DETAILS):
        return "it is quantised by blocks or by a custom scheme, which is not supported"
    if tensor.number(TensorSlot.EXTERNAL_BUFFER, "I"):
        return _EXTERNAL
    return f"only a constant can be of {kind}" if kind in PACKED_TYPES and not is_constant else ""
