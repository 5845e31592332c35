"""Variables and tables as data flow.

The interpreter runs ops in the order of the file, so a read gives whatever was assigned last. A table is two variables,
its keys and its values.
"""

from collections.abc import Callable, Iterator

from regraft.core.dataflow import Node
from regraft.formats.tflite.lowering.scopes import Handle, Scope, Variable, misfit, only_refs
from regraft.formats.tflite.network import Operator, Subgraph, TensorInfo

_COLUMNS = ("keys", "values")

# The inputs in which an op keeps state. Its lowering gives their new values after its outputs.
_STATE_INPUTS = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
    "BIDIRECTIONAL_SEQUENCE_RNN": (4, 8),
    "LSTM": (18, 19),
    "RNN": (4,),
    "SVDF": (4,),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (4,),
}


def states_of(op: Operator) -> list[TensorInfo]:
    places = _STATE_INPUTS.get(op.type, ())
    return [x for place, x in enumerate(op.inputs) if place in places and x is not None]


def variables_of(subgraph: Subgraph) -> Iterator[Variable]:
    inputs = set(subgraph.inputs)
    tensors = (*(x for op in subgraph.operators for x in states_of(op)), *subgraph.tensors)  # in the order of use
    yield from (x for x in tensors if x.is_variable and x not in inputs)
    for op in subgraph.operators:
        if op.type == "VAR_HANDLE":
            yield _handle_of(op)
        elif op.type == "HASHTABLE":
            yield from (_handle_of(op)._replace(column=column) for column in _COLUMNS)


def _handle_of(op: Operator) -> Handle:
    if op.type == "HASHTABLE":
        return Handle(f"table {op.options['table_id']}")
    return Handle(str(op.options["shared_name"]), str(op.options["container"]))


def _variable(scope: Scope, op: Operator, column: str = "") -> Handle:
    handle = next(iter(scope.arguments(op)), None)
    if not isinstance(handle, Handle) or handle._replace(column=column) not in scope.latest:
        raise misfit(op, "its first input must be a handle that the model makes itself")
    return handle._replace(column=column)


def _make_handle(scope: Scope, op: Operator) -> None:
    scope.define(op, [_handle_of(op)])


def _read(scope: Scope, op: Operator) -> None:
    scope.define(op, [scope.result(op, 0, "Identity", scope.latest[_variable(scope, op)])])


def _assign(scope: Scope, op: Operator) -> None:
    columns, values = _COLUMNS if op.type == "HASHTABLE_IMPORT" else ("",), only_refs(scope.arguments(op))
    if len(values) != len(columns):
        raise misfit(op, f"it takes a handle and {len(columns)} more, but has {len(op.inputs)} inputs")
    scope.latest.update({_variable(scope, op, column): x for column, x in zip(columns, values, strict=True)})


def _look_up(scope: Scope, op: Operator) -> None:
    """The table's keys and values take the place of its handle."""
    inputs = (*(scope.latest[_variable(scope, op, column)] for column in _COLUMNS), *only_refs(scope.arguments(op)))
    scope.define(op, [scope.table.add(Node(scope.name(op), op.type, inputs, scope.control, op.options))])


HANDLERS: dict[str, Callable[[Scope, Operator], None]] = {
    "ASSIGN_VARIABLE": _assign,
    "HASHTABLE": _make_handle,
    "HASHTABLE_FIND": _look_up,
    "HASHTABLE_IMPORT": _assign,
    "HASHTABLE_SIZE": _look_up,
    "READ_VARIABLE": _read,
    "VAR_HANDLE": _make_handle,
}
