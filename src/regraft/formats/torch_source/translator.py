"""Turn the common graph into statements, one op at a time.

A value becomes a tensor in a variable, except that sizes and counters stay Python's own numbers (`idioms/sizes`).
The op that reads an initialiser decides what it becomes: a layer's weight, a literal, a parameter or a buffer.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array, dtype_name
from regraft.core.op_tables import registering
from regraft.formats.torch_source.members import Argument, Constructor, Member, Stored
from regraft.formats.torch_source.ordering import depth_first
from regraft.formats.torch_source.syntax import (
    ANCHOR,
    Expr,
    Statement,
    Syntax,
    Var,
    as_float32,
    expr,
    name,
    plain,
    torch,
)
from regraft.formats.torch_source.value_facts import Facts, Unsupported, holds
from regraft.graph.common import Value, attributes_of, dtype_of, is_required, layer_of, origin_of, static_shape
from regraft.graph.initialisers import is_trained
from regraft.graph.known_values import SIZES

Handler = Callable[..., Any]
H = TypeVar("H", bound=Handler)
Number = Any  # one of Python's numbers, or an expression that gives one

OPS: dict[str, Handler] = {}
IDIOMS: dict[str, list[Handler]] = defaultdict(list)

_DTYPES = frozenset("bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split())
_UNPACKED = 6  # more results than this stay in their tuple
_RESULTS = {
    "TopK": ["values", "indices"],
    "Unique": ["values", "firsts", "inverse", "counts"],
}
# Attributes that need no translation: the result's type says the same, PyTorch has its own seeds and inner precision,
# and `saturate` matters only for types that are refused.
_UNNEEDED = frozenset(["dtype", "to", "seed", "saturate", "stash_type", "output_dtype", "softmax_precision"])
_CAST_ONLY = frozenset(["uint16", "uint32", "uint64"])
_CASTS = frozenset(["BitCast", "Cast", "DequantizeLinear", "Identity", "QuantizeLinear"])


def translates(*ops: str) -> Callable[[H], H]:
    """Register `function(t, *inputs, **attributes)`, which returns an expression, or a list of one for each result.

    A single expression for an op with several results is unpacked.
    """
    return registering(OPS, ops)


def idiom(*ops: str) -> Callable[[H], H]:
    """Register `function(t, node)`, which is tried before the op's own function, and returns None if it does not apply.

    Its result may stand for the ops that lead to `node` too. Their statements are dropped if nothing else reads them.
    """

    def register(function: H) -> H:
        for op in ops:
            IDIOMS[op].append(function)
        return function

    return register


@dataclass(frozen=True)
class LayerCall:
    """How a value came from a layer. `source` is the value that `argument` stands for, if there is one."""

    member: Member
    source: Value | None
    argument: Expr


class Translator(Facts):
    def __init__(self, graph: ir.Graph) -> None:
        super().__init__(graph)
        self.body: list[Statement] = []
        self.terms: dict[Value, Expr | Array] = {}
        self.calls: dict[Value, LayerCall] = {}
        self.natural: set[Number] = set()  # variables whose number is never negative
        self.refusals: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.node: ir.Node
        self._members: dict[object, Member] = {}
        self._sizes: dict[Number, tuple[Value, int]] = {}
        self.inputs = {x: Var(x.name or "", holds(x)) for x in graph.inputs if is_required(x)}
        self.terms.update(self.inputs)
        tensors = [var for var in self.inputs.values() if var.holds in _DTYPES]
        if any(is_trained(x) and holds(x) == "float32" for x in graph.initializers.values()):
            tensors.append(Var("like", "float32"))  # `program` gives it a weight
        self.anchor = next((var for var in tensors if "float" in var.holds), next(iter(tensors), None))

    # The walk

    def translate(self, graph: ir.Graph, results: Sequence[Value] = ()) -> None:
        """Add the statements of a graph. `results` gives its outputs in another order, for the statements to follow."""
        outer = getattr(self, "node", None)
        for self.node in depth_first(graph, results or list(graph.outputs)):
            node = self.node
            try:
                self._bind(node, self._results(node))
            except Unsupported as why:
                self.refusals[node.op_type, str(why)].append(layer_of(node).name or node.outputs[0].name or "")
                self.terms.update((y, Var("", holds(y))) for y in node.outputs)
        if outer is not None:
            self.node = outer

    def _results(self, node: ir.Node) -> Any:
        if node.domain or node.op_type not in OPS:
            raise Unsupported("PyTorch has nothing like it")
        for value in (*node.inputs, *node.outputs):
            kind = "bool" if value is None or value.dtype is None else dtype_name(dtype_of(value))
            if kind not in _DTYPES and not (kind in _CAST_ONLY and node.op_type in _CASTS):
                raise Unsupported(f"PyTorch does not compute with {kind}")
        for attempt in IDIOMS[node.op_type]:
            if (found := attempt(self, node)) is not None:
                return found
        function = OPS[node.op_type]
        needed = {key: v for key, v in attributes_of(node).items() if key not in _UNNEEDED}
        attributes = {key: as_float32(v) if isinstance(v, float) else v for key, v in needed.items()}
        try:
            inspect.signature(function).bind(self, *node.inputs, **attributes)
        except TypeError:
            raise Unsupported("it has inputs or attributes that are not supported") from None
        return function(self, *node.inputs, **attributes)

    def _bind(self, node: ir.Node, results: Any) -> None:
        if isinstance(results, Expr) and len(node.outputs) > 1:
            results = self._parts(results, node.outputs)
        for y, result in zip(node.outputs, results if isinstance(results, list) else [results], strict=False):
            unnamed = isinstance(result, np.ndarray) or (len(node.outputs) > _UNPACKED and result.form == "index")
            self.terms[y] = result if unnamed else self.let(result, "", y)

    def _parts(self, whole: Expr, results: Sequence[Value]) -> Sequence[Expr]:
        if len(results) > _UNPACKED:
            parts = self.let(whole, "parts", "list")
            return [parts[index] for index in range(len(results))]
        hints = _RESULTS.get(self.node.op_type) or [f"part{n + 1}" for n in range(len(results))]
        return self.unpack(whole, [Var(hint, holds(y)) for hint, y in zip(hints, results, strict=False)])

    # Statements

    def let(self, value: Expr, hint: str, like: Value | str) -> Expr:
        """A variable for `value`, which holds what `like` does."""
        if isinstance(value, Var | Member):
            return value
        var = Var(hint, like if isinstance(like, str) else holds(like))
        self.body.append(Statement("assign", (var,), value))
        return var

    def let_number(self, number: Number, hint: str) -> Number:
        return self.let(number, hint, "number") if isinstance(number, Expr) else number

    def unpack(self, value: Expr, targets: list[Var]) -> list[Var]:
        self.body.append(Statement("unpack", tuple(targets), value))
        return targets

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.body = self.body, []
        try:
            yield self.body
        finally:
            self.body = outer

    # A value, in the form that an op wants

    def __call__(self, value: Value | None) -> Expr:
        """As a tensor."""
        assert value is not None
        term = self.terms.get(value)
        if isinstance(term, Expr):
            return term
        if term is not None:
            return self.new("tensor", value, term.tolist())
        if (number := self.literal(value)) is not None and not self.rank(value):
            return self.new("tensor", value, number)
        stored = self.stored(value)
        assert stored is not None, value
        return self.holder(stored, "parameter" if is_trained(value) else "buffer", origin_of(value).name, value)

    def operand(self, value: Value, beside: Sequence[Value]) -> Number:
        """As a number if it can be, and otherwise as a tensor."""
        return self.number(value) if self.is_number(value, beside) else self(value)

    def is_number(self, value: Value, beside: Sequence[Value]) -> bool:
        """Whether it is one constant or size, which adds no axes to the tensors `beside` it."""
        term, shape = self.terms.get(value), static_shape(value)
        single = term.size == 1 if isinstance(term, np.ndarray) else self.literal(value) is not None
        return single and (not shape or any(len(x.shape or ()) >= len(shape) for x in beside))

    def numbers(self, value: Value) -> Array | None:
        """As an array of Python's integers, booleans and expressions for them, if that needs no tensor."""
        if isinstance(term := self.terms.get(value), np.ndarray):
            return term
        small = (shape := static_shape(value)) is not None and np.prod(shape) <= SIZES
        if small and holds(value) in ("int32", "int64", "bool") and (array := self.known(value)) is not None:
            return array.astype(object)
        return None

    def number(self, value: Value) -> Number:
        """A value with one element, as one of Python's numbers."""
        if (array := self.known(value)) is not None:
            return plain(array.flat[0])
        if (numbers := self.numbers(value)) is not None:
            return numbers.item()
        hint = "flag" if holds(value) == "bool" else "real" if "float" in holds(value) else "n"
        return self.let(self(value).item(), hint, "number")

    def ints(self, value: Value) -> list[Number]:
        """A vector of known length, as Python's numbers."""
        if (numbers := self.numbers(value)) is not None:
            return list(numbers.ravel())
        if (array := self.known(value)) is not None:
            return list(array.ravel().tolist())
        if (shape := static_shape(value)) is None:
            raise Unsupported("how many sizes or axes it is given is not known")
        if np.prod(shape) == 1:
            return [self.number(value)]
        if "float" in holds(value):
            return [self.let(self(value)[at].item(), "real", "number") for at in range(shape[0])]
        return list(self.unpack(name("integers")(self(value)), [Var("size", "number") for _ in range(shape[0])]))

    def sizes(self, value: Value) -> Expr:
        """An integer vector of any length, as a shape."""
        if self.numbers(value) is None and self.known(value) is None:
            return name("integers")(self(value))
        return expr(tuple(self.ints(value)))

    # Sizes

    def size(self, value: Value, axis: int) -> Number:
        known = self.shape(value)[axis]
        return self(value).shape[axis] if known is None else known

    def named_size(self, value: Value, axis: int) -> Number:
        is_batch = value.shape is not None and str(value.shape[axis]).endswith("_0")  # as the builder names it
        size = self.let_number(self.size(value, axis), "batch" if is_batch else "size")
        if isinstance(size, Expr):
            self._sizes[size] = value, axis
            self.natural.add(size)
        return size

    def is_size(self, number: Number, value: Value, axis: int) -> bool:
        """Whether `number` is sure to be that size of `value`."""
        if number not in self._sizes:
            return isinstance(number, int) and number == self.shape(value)[axis]
        other, its_axis = self._sizes[number]
        ours, theirs = (x.shape[i] for x, i in ((value, axis), (other, its_axis)) if x.shape is not None)
        return (other, its_axis) == (value, axis) or (getattr(ours, "value", None) is not None and ours == theirs)

    @staticmethod
    def array(numbers: Sequence[Number]) -> Array:
        return np.fromiter(numbers, object, len(numbers))

    # New tensors and members

    @property
    def module(self) -> str:
        """The PyTorch module that the current node was exported from, as scopes. Empty if that is not known."""
        return layer_of(self.node).hints.get("module", "").replace(".", "/")

    def dtype(self, like: Value) -> Expr:
        return torch.attribute(holds(like))

    def follows_input(self, like: Value) -> bool:
        """Floats take their dtype from the input at run time, so that `.double()` and `.half()` reach them."""
        return self.anchor is not None and self.anchor.holds == holds(like) and "float" in holds(like)

    def new(self, maker: str, like: Value, *args: Syntax) -> Expr:
        """`torch.zeros`, `torch.arange` or the like, with the dtype of `like`, on the model's device."""
        if self.follows_input(like) and maker == "tensor" and not isinstance(args[0], list | Expr):
            return ANCHOR.new_full((), *args)  # TorchScript has no `new_tensor`
        if self.follows_input(like) and maker in ("zeros", "ones", "full"):
            return ANCHOR.attribute(f"new_{maker}")(*args)
        dtype = ANCHOR.dtype if self.follows_input(like) else self.dtype(like)
        dtype_is_implied = maker == "arange" and holds(like) == "int64"
        device = None if self.anchor is None else ANCHOR.device
        return torch.attribute(maker)(*args, dtype=None if dtype_is_implied else dtype, device=device)

    def layer(
        self, kind: str, constructor: Constructor, tensors: dict[str, Stored], *key: object, hint: str = ""
    ) -> Member:
        """Layers that are built alike from the same values, given as `key`, are one member."""
        dtypes = {dtype_name(stored.tensor.dtype) for stored in tensors.values()} - {"float32", "int64"}
        if dtypes and all(argument.name != "dtype" for argument in constructor.arguments):
            dtype = Argument("dtype", torch.attribute(min(dtypes)), torch.float32)
            constructor = Constructor(constructor.callee, (*constructor.arguments, dtype))
        member = Member(hint or self.module or layer_of(self.node).name, kind, constructor, tensors)
        return self._members.setdefault((constructor, *key), member) if key else member

    def call(self, member: Member, x: Value | None, argument: Expr | None = None) -> Expr:
        """The result of the current node, noted so that an idiom can fold the next op into the layer."""
        call = LayerCall(member, x, argument or self(x))
        self.calls[self.node.outputs[0]] = call
        return member(call.argument)

    def holder(self, stored: Stored, kind: str, hint: str, key: object) -> Member:
        """A "parameter" or a "buffer". There is one for each `key`."""
        dtype = torch.attribute(dtype_name(stored.tensor.dtype))
        shaped = Constructor.of(torch.zeros, {"dtype": torch.float32}, shape=stored.tensor.shape, dtype=dtype)
        return self._members.setdefault(key, Member(hint, kind, shaped, {"": stored}))
