"""What an ONNX op is rewritten with: ND4J's ops, and helpers that keep clear of its faults.

ND4J allocates each result in the type that the file declares, so every op here is told its type.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from regraft.core.dtypes import Array, DType
from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.tensor import Tensor
from regraft.formats.samediff.schema import ALL_AXES, C_ORDER, CUSTOM, DTYPES, LOGIC, LOGIC_OPS, NUMBERED, Kind, op_hash

BOOL, INT64, FLOAT64 = np.dtype(np.bool_), np.dtype(np.int64), np.dtype(np.float64)
LONGEST_TABLE = 1 << 24  # where a number is stored for each place along an axis
FIX_THE_INPUTS = "if that depends on the inputs, fix them with --shape NAME=1,224,224,3 or --pin NAME=VALUE"

_COMPARISONS = frozenset(["equals", "not_equals", "greater", "greater_equal", "less", "less_equal"])
_WITH_SCALAR = {"add": "add_scalar", "subtract": "sub_scalar", "multiply": "mul_scalar", "divide": "div_scalar"}


@dataclass(eq=False, slots=True)
class Var:
    """A variable. Its `name` is only a wish, and its shape is None where nobody has needed to work it out."""

    name: str
    kind: Kind
    dtype: DType
    shape: Shape | None = None
    tensor: Tensor | None = None

    @property
    def sizes(self) -> Shape:
        if self.shape is None:
            raise RegraftError("the rank of its input is unknown", FIX_THE_INPUTS)
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def size(self, axis: int) -> int:
        if (size := self.sizes[axis]) is None:
            raise RegraftError(f"the size of axis {axis % self.rank} of its input is dynamic", FIX_THE_INPUTS)
        return size

    def known(self, what: str) -> Array:
        if self.tensor is None:
            raise RegraftError(f"{what} must be known before the run", FIX_THE_INPUTS)
        return self.tensor.numpy()


@dataclass(eq=False, slots=True)
class OpCall:
    op: str
    family: int
    number: int
    inputs: Sequence[Var]
    outputs: Sequence[Var]
    ints: Sequence[int] = ()
    floats: Sequence[float] = ()
    bools: Sequence[bool] = ()
    dimensions: Sequence[int] = ()
    scalar: Tensor | None = None


@dataclass
class Program:
    """`scope` is the source layer that is being written, after which new variables are named."""

    steps: list[OpCall] = field(default_factory=list)
    scope: str = ""

    def constant(self, values: object, dtype: DTypeLike = INT64) -> Var:
        if isinstance(values, range) and len(values) > LONGEST_TABLE:
            raise RegraftError(f"it works along an axis longer than {LONGEST_TABLE:,}")
        try:
            tensor = Tensor.of(np.asarray(values, dtype))
        except OverflowError:
            raise RegraftError(f"one of its settings does not fit ND4J's {np.dtype(dtype)}") from None
        return Var(f"{self.scope}/constant", Kind.CONSTANT, tensor.dtype, tensor.shape, tensor)

    def op(
        self, op: str, *inputs: Var, dtype: DType | None = None, shape: Shape | None = None, **arguments: Any
    ) -> Var:
        """A custom op with `ints`, `floats` and `bools`. Its result has the first input's type, unless told."""
        result = self.ops(op, [inputs[0].dtype if dtype is None else dtype], *inputs, **arguments)[0]
        result.shape = shape
        return result

    def ops(self, op: str, dtypes: Sequence[DType], *inputs: Var, **arguments: Any) -> list[Var]:
        family, number = (LOGIC, LOGIC_OPS[op]) if op in LOGIC_OPS else (CUSTOM, op_hash(op))
        results = [Var(f"{self.scope}/{op}", Kind.RESULT, dtype) for dtype in dtypes]
        self.steps.append(OpCall(op, family, number, inputs, results, **arguments))
        return results

    def each(self, op: str, x: Var, scalar: ArrayLike | None = None, dtype: DType | None = None) -> Var:
        """A numbered op that works on each element."""
        result = Var(f"{self.scope}/{op}", Kind.RESULT, x.dtype if dtype is None else dtype, x.shape)
        operand = None if scalar is None else Tensor.of(np.asarray(scalar, x.dtype))
        self.steps.append(OpCall(op, *NUMBERED[op], [x], [result], scalar=operand))
        return result

    def reduce(self, op: str, x: Var, axes: Iterable[int], keep: bool = True) -> Var:
        """ND4J throws if it reduces a row or a column along the axis of 1."""
        reduced = sorted({axis % x.rank for axis in axes})
        if all(x.sizes[axis] == 1 for axis in reduced):
            return x if keep else self.squeeze(x, reduced)
        if x.rank == 2 and len(reduced) == 1 and x.sizes[reduced[0]] is None:
            return self.squeeze(self.reduce(op, self.unsqueeze(x, [0]), [reduced[0] + 1], keep), [0])
        shape = tuple(1 if axis in reduced else n for axis, n in enumerate(x.sizes) if keep or axis not in reduced)
        result = Var(f"{self.scope}/{op}", Kind.RESULT, x.dtype, shape)
        dimensions = [ALL_AXES] if len(reduced) == x.rank and not keep else reduced
        self.steps.append(OpCall(op, *NUMBERED[op], [x], [result], bools=[keep, True], dimensions=dimensions))
        return result

    def binary(self, op: str, a: Var, b: Var | float) -> Var:
        """With NumPy's broadcasting. ND4J takes any array of one element for a scalar, and so may lose its rank."""
        if not isinstance(b, Var):
            return self.each(_WITH_SCALAR[op], a, b) if op in _WITH_SCALAR else self.binary(op, a, self.like(a, b))
        if op in _WITH_SCALAR and b.kind == Kind.CONSTANT and b.shape == () and a.dtype.kind == "f":
            return self.each(_WITH_SCALAR[op], a, b.known("a constant"))
        shape = broadcast(a.sizes, b.sizes)
        if any(x.rank == len(shape) and set(x.sizes) <= {1, None} for x in (a, b)):
            a, b = self.with_rank(a, len(shape)), self.with_rank(b, len(shape))
        return self.op(op, a, b, dtype=BOOL if op in _COMPARISONS else a.dtype, shape=shape)

    def like(self, x: Var, values: ArrayLike) -> Var:
        return self.constant(values, x.dtype)

    def select(self, condition: Var, a: Var, b: Var) -> Var:
        """ND4J's `select` does not broadcast."""
        return self.op("select", *(same := self.same_shape(condition, a, b)), dtype=a.dtype, shape=same[0].shape)

    def same_shape(self, *xs: Var) -> list[Var]:
        shape = broadcast(*(x.sizes for x in xs))
        if None not in shape:
            return [x if x.shape == shape else self.expand(x, self.constant(shape), shape) for x in xs]
        first, *others = (self.shape_of(self.with_rank(x, len(shape))) for x in xs)
        for other in others:
            first = self.binary("maximum", first, other)
        return [self.expand(x, first, shape) for x in xs]

    def expand(self, x: Var, sizes: Var, shape: Shape) -> Var:
        return self.op("broadcast_to", self.with_rank(x, len(shape)), sizes, shape=shape)

    def cast(self, x: Var, dtype: DType) -> Var:
        return x if x.dtype == dtype else self.copy(x, dtype)

    def copy(self, x: Var, dtype: DType) -> Var:
        """Never `identity`: its result shares the input's memory, which ND4J may then give to another array."""
        return self.op("cast", x, dtype=dtype, shape=x.shape, ints=[DTYPES[dtype.name][0]])

    def checked(self, x: Var, holds: Var, claim: str) -> Var:
        """`x`, if all of `holds` is true. If not, ND4J throws, and its message has the `claim` as an op's name."""
        passed = self.op("Assert", self.reduce("all", holds, [0], keep=False))
        passed.name = claim
        y = self.ops("identity_n", [x.dtype, BOOL], x, passed)[0]
        y.shape = x.shape
        return y

    def shape_of(self, x: Var) -> Var:
        return self.op("shape_of", x, dtype=INT64, shape=(x.rank,))

    def size(self, x: Var, axis: int) -> int | Var:
        """A number, or for a dynamic size a vector of one."""
        size = x.sizes[axis]
        return self.slice(self.shape_of(x), {0: (axis % x.rank, 1)}) if size is None else size

    def vector(self, parts: Sequence[int | Var]) -> Var:
        if not any(isinstance(part, Var) for part in parts):
            return self.constant(parts)
        return self.concat([part if isinstance(part, Var) else self.constant([part]) for part in parts], 0)

    def reshape(self, x: Var, parts: Sequence[int | Var | None]) -> Var:
        """One size may be None, for the rest."""
        shape = tuple(part if isinstance(part, int) else None for part in parts)
        if shape.count(None) == 1 and x.shape is not None and None not in x.shape:
            rest = math.prod(filter(None, x.shape)) // math.prod(filter(None, shape))
            shape = tuple(rest if size is None else size for size in shape)
        if shape.count(None) > 1:
            return self.op("reshape", x, self.vector([-1 if part is None else part for part in parts]), shape=shape)
        if shape == x.shape:
            return x
        sizes = [-1 if size is None else size for size in shape]
        if x.tensor is not None:
            return rearranged(x, x.tensor.reshape(sizes))
        if not shape:  # ND4J cannot load the empty vector that would be a scalar's shape
            return self.op("squeeze", self.reshape(x, [1]), ints=[0], shape=())
        return self.op("reshape", x, ints=[-C_ORDER, *sizes], shape=shape)

    def regroup(self, x: Var, groups: Sequence[Sequence[int]]) -> Var:
        """Reshape, so that each new axis is a group of the old ones. An empty group is a new axis of 1."""
        sizes = [[x.sizes[axis] for axis in group] for group in groups]
        shape = [None if None in group else math.prod(filter(None, group)) for group in sizes]
        if shape.count(None) <= 1:
            return self.reshape(x, shape)
        return self.reshape(x, [self._product(x, g) if n is None else n for n, g in zip(shape, groups, strict=True)])

    def _product(self, x: Var, axes: Sequence[int]) -> Var:
        return self.reduce("reduce_prod", self.vector([self.size(x, axis) for axis in axes]), [0])

    def unsqueeze(self, x: Var, axes: Sequence[int]) -> Var:
        old = iter(range(x.rank))
        return self.regroup(x, [[] if axis in axes else [next(old)] for axis in range(x.rank + len(axes))])

    def squeeze(self, x: Var, axes: Sequence[int]) -> Var:
        return self.regroup(x, [[axis] for axis in range(x.rank) if axis not in axes])

    def with_rank(self, x: Var, rank: int) -> Var:
        return x if x.rank == rank else self.unsqueeze(x, range(rank - x.rank))

    def permute(self, x: Var, order: Sequence[int]) -> Var:
        if list(order) == sorted(order):
            return x
        if x.tensor is not None:
            return rearranged(x, x.tensor.transpose(order))
        return self.op("permute", x, ints=order, shape=None if x.shape is None else tuple(x.shape[i] for i in order))

    def concat(self, xs: Sequence[Var], axis: int) -> Var:
        if len(xs) == 1:
            return xs[0]
        axis %= xs[0].rank
        lengths = [x.sizes[axis] for x in xs]
        total = None if None in lengths else sum(filter(None, lengths))
        return self.op("concat", *xs, ints=[axis], shape=resized(xs[0], {axis: total}))

    def slice(self, x: Var, ranges: dict[int, tuple[int, int]]) -> Var:
        """`ranges` gives the start and the length on some axes."""
        shape = resized(x, {axis: length for axis, (_, length) in ranges.items()})
        if shape == x.shape:
            return x
        starts, lengths = zip(*(ranges.get(axis, (0, size or -1)) for axis, size in enumerate(x.sizes)), strict=True)
        return self.op("slice", x, self.constant(starts), self.constant(lengths), shape=shape)

    def split(self, x: Var, axis: int, lengths: Sequence[int]) -> list[Var]:
        starts = np.cumsum([0, *lengths]).tolist()
        return [self.slice(x, {axis % x.rank: span}) for span in zip(starts, lengths, strict=False)]

    def take(self, x: Var, indices: Sequence[int], axis: int) -> Var:
        run = range(indices[0], indices[0] + len(indices))
        if indices == run if isinstance(indices, range) else list(indices) == list(run):
            return self.slice(x, {axis: (indices[0], len(indices))})
        return self.gather(x, self.constant(indices), axis)

    def gather(self, x: Var, indices: Var, axis: int) -> Var:
        """`indices` is a vector. ND4J gathers numbers only."""
        numbers = self.cast(x, np.dtype(np.int8)) if x.dtype == BOOL else x
        y = self.op("gather", numbers, indices, ints=[axis], shape=resized(x, {axis: indices.sizes[0]}))
        return self.cast(y, x.dtype)

    def pad(self, x: Var, pads: Sequence[tuple[int, int]], value: Var | float = 0) -> Var:
        if not np.any(pads):
            return x
        shape = tuple(None if size is None else size + sum(both) for size, both in zip(x.sizes, pads, strict=True))
        fill = value if isinstance(value, Var) else self.like(x, value)
        return self.op("pad", x, self.constant(pads, np.int32), fill, ints=[0], shape=shape)


def rearranged(stored: Var, tensor: Tensor) -> Var:
    """A weight in another layout is still that weight."""
    return Var(stored.name, stored.kind, tensor.dtype, tensor.shape, tensor)


def resized(x: Var, sizes: Mapping[int, int | None]) -> Shape:
    return tuple(sizes.get(axis, size) for axis, size in enumerate(x.sizes))


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((n for n in sizes if n not in (1, None)), None if None in sizes else 1) for sizes in columns)
