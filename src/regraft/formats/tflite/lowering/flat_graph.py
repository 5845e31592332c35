"""The signature that runs, as one table of nodes, with the names that users know."""

from collections.abc import Mapping
from dataclasses import replace

from regraft.core.dataflow import Node, Ref
from regraft.formats.tflite.lowering import calls
from regraft.formats.tflite.lowering.scopes import Handle, NodeTable, Scope, Variable
from regraft.formats.tflite.lowering.variables import variables_of
from regraft.formats.tflite.network import Signature, Subgraph, TensorInfo, TfliteNetwork


class FlatGraph:
    """
    tensors  what the file says of each tensor that has a name, and of each constant.
    names    for the tensors of the subgraph that runs, and the variables. The signature's come first.
    fetched  the names that mean another tensor when they are fetched, such as a variable's value after the call.
    state    for each variable that a call assigns, its value before the call and after it.
    """

    def __init__(self, network: TfliteNetwork, served: Signature) -> None:
        main = served.subgraph
        table = NodeTable(network.subgraphs, main)
        first = _starting_values(table, main)
        scope = Scope(table, dict(first))
        fed = {x: table.constant(x) if x.problem or x.dtype is None else Ref(x.name) for x in main.inputs}
        calls.inline(scope, main, [fed[x] for x in main.inputs])
        refs = _named_tensors(served, scope, first)

        self.nodes, self.operators = table.nodes, table.operators
        self.inputs = [ref for ref in fed.values() if ref.node not in table.nodes]
        self.tensors = table.tensors | _variable_types(main, scope, first) | {ref: x for x, ref in refs.items()}
        self.state = {first[variable]: ref for variable, ref in scope.latest.items() if ref != first[variable]}
        results = {name: scope.operand(x) for name, x in served.outputs.items() if x in refs}
        self.outputs = {name: ref for name, ref in results.items() if isinstance(ref, Ref)}
        self.names = self._names(served, refs)
        self.fetched = {name: self.state[ref] for name, ref in self.names.items() if ref in self.state} | self.outputs

    def _names(self, served: Signature, refs: Mapping[TensorInfo, Ref]) -> dict[str, Ref]:
        """If an input and an output have one name, it is the input's here."""
        inputs = {name: refs[x] for name, x in served.inputs.items() if x in refs}
        names = inputs | {name: ref for name, ref in self.outputs.items() if name not in inputs}
        for ref in [*refs.values(), *self.state]:
            name = self.tensors[ref].name if ref in self.tensors else ref.node
            while names.setdefault(name, ref) != ref:  # the signature means another tensor by it
                name += "#inner"
        return names


def _named_tensors(served: Signature, scope: Scope, first: Mapping[Variable, Ref]) -> dict[TensorInfo, Ref]:
    """Those of the subgraph that runs, but for any that has no values and that nothing reads or writes."""
    used = {*scope.operands, *first, *scope.table.stored, *served.inputs.values(), *served.outputs.values()}
    own = (x for x in served.subgraph.tensors if x in scope.table.named and (x in used or x.values is not None))
    return {x: ref for x in own if isinstance(ref := first.get(x) or scope.operand(x), Ref)}


def _starting_values(table: NodeTable, main: Subgraph) -> dict[Variable, Ref]:
    """A tensor that holds state starts as zeros. Any other variable starts as CALL_ONCE leaves it."""
    latest: dict[Variable, Ref] = {}
    for variable in dict.fromkeys(x for subgraph in table.subgraphs for x in variables_of(subgraph)):
        if isinstance(variable, Handle):
            problem = ("it is read before any value is given to it",)
            latest[variable] = table.add(Node(table.fresh(f"{variable.name}/unset"), "VAR_HANDLE", problem=problem))
        else:
            latest[variable] = table.constant(variable)
    for op in main.operators:
        if op.type == "CALL_ONCE":
            calls.call(Scope(table, latest, depth=1), op, "init", [], 0)
    for variable, start in latest.items():
        if isinstance(variable, Handle):
            latest[variable] = table.add(Node(table.fresh(variable.name or "variable"), "Identity", (start,)))
    return latest


def _variable_types(main: Subgraph, scope: Scope, first: dict[Variable, Ref]) -> dict[Ref, TensorInfo]:
    """A handle has no type, so a variable takes that of the first tensor that it is read into."""
    types = {}
    for op in reversed(main.operators):
        if op.type == "READ_VARIABLE" and isinstance(handle := scope.arguments(op)[0], Handle):
            types[first[handle]] = replace(op.outputs[0], name=first[handle].node)
    return types
