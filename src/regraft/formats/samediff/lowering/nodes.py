"""SameDiff's ops and variables as dataflow nodes.

Ops and variables have separate names, and an op's may be that of another op's result. Users know the variables, so
here each node is named after its first result.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from regraft.core.dataflow import Node, Ref
from regraft.formats.samediff.schema import CUSTOM, LOGIC, NUMBERED, Kind, Op, SameDiffNetwork, op_hash
from regraft.lower.dataflow.tracer import COPIES, Tracer

_STRUCTURAL = {
    "identity": "Identity",
    "switch": "Switch",
    "merge": "Merge",
    "enter": "Enter",
    "exit": "Exit",
    "next_iteration": "NextIteration",
    "loop_cond": "LoopCond",
}
_NUMBERED_NAMES = {numbers: name for name, numbers in NUMBERED.items()}
# Java's names for ops whose hash is missing from some files.
_ALIASES = {
    "tensorarrayv3": "create_list",
    "tensorarrayconcatv3": "stack_list",
    **{f"tensorarray{verb}v3": f"{verb}_list" for verb in ("read", "write", "size", "gather", "scatter", "split")},
}
_LIST_WRITERS = {"write_list": 3, "scatter_list": 3, "split_list": 3}  # with the number of inputs before the flow
_LIST_READERS = {"read_list": 2, "gather_list": 2, "size_list": 1, "stack_list": 1}
_NEVER_OUTPUTS = frozenset(["noop", "Assert", "create_list", "Switch", *_LIST_WRITERS])


class Nodes:
    """`refs` gives each variable's place, and `types` the name of each op of the file."""

    def __init__(self, network: SameDiffNetwork, known: Collection[str]) -> None:
        self._variables, by_hash = network.variables, {op_hash(name): name for name in known}
        self.types = [_type_of(op, by_hash) for op in network.ops]
        ops = [(op, kind) for op, kind in zip(network.ops, self.types, strict=True) if op.outputs]
        self.refs = {name: Ref(name) for name in network.variables}
        self.refs |= {name: Ref(op.outputs[0], slot) for op, _ in ops for slot, name in enumerate(op.outputs)}
        self._owners = {name: ref.node for name, ref in self.refs.items()} | {op.name: op.outputs[0] for op, _ in ops}
        self.nodes = {
            name: Node(name, "Const", (), self._control(variable.control), self._stored(name))
            for name, variable in network.variables.items()
            if variable.kind != Kind.PLACEHOLDER and self.refs[name].node == name
        }
        self.nodes |= {op.outputs[0]: self._node(op, kind) for op, kind in ops}
        self._link_tensor_arrays()

    def likely_outputs(self) -> list[str]:
        """ND4J does not say, so they are the results of the ops that nothing reads, outside branches and loops."""
        read = {ref.node for node in self.nodes.values() for ref in node.inputs}
        read |= {name for node in self.nodes.values() for name in node.control}
        ends = {name for name, node in self.nodes.items() if name not in read and node.op != "Const"}
        ends = {name for name in ends if self.nodes[name].op not in _NEVER_OUTPUTS and not self._is_in_branch(name)}
        # A loop has an Exit for its counter too, and a frozen graph a `read` of each weight.
        main = {name for name in ends if self.nodes[name].op != "Exit" and not self._is_copy_of_stored(name)}
        return [name for name, ref in self.refs.items() if ref.node in (main or ends)]

    def _is_in_branch(self, name: str) -> bool:
        node = self.nodes[name]
        sources = (self.nodes.get(ref.node) for ref in node.inputs)
        return node.op == "Identity" and any(source is not None and source.op == "Switch" for source in sources)

    def _is_copy_of_stored(self, name: str) -> bool:
        node = self.nodes[name]
        return node.op == "Identity" and any(getattr(self.nodes.get(x.node), "op", "") == "Const" for x in node.inputs)

    def _stored(self, name: str) -> dict[str, object]:
        variable = self._variables[name]
        return {"value": variable.tensor, "trainable": variable.kind == Kind.TRAINABLE}

    def _control(self, names: Collection[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._owners[name] for name in names if name in self._owners))

    def _node(self, op: Op, kind: str) -> Node:
        results = [self._variables[name] for name in op.outputs]
        attrs: dict[str, object] = {
            "ints": op.ints,
            "floats": op.floats,
            "bools": op.bools,
            "dimensions": op.dimensions,
            "scalar": op.scalar,
            "properties": op.properties,
            "dtypes": [result.dtype for result in results],
        }
        if kind == "enter":
            attrs["frame_name"] = str(next(iter(op.properties.get("frameName") or op.ints), ""))
        control = self._control([*op.control, *(name for result in results for name in result.control)])
        inputs = tuple(self.refs[name] for name in op.inputs)
        return Node(op.outputs[0], _STRUCTURAL.get(kind, kind), inputs, control, attrs)

    def _link_tensor_arrays(self) -> None:
        """Tell each tensor array its type, which only its writes show, and whether its items have one shape."""
        tracer, users = Tracer(self.nodes, (), {}), defaultdict(list)
        for node in self.nodes.values():
            if node.op in _LIST_WRITERS | _LIST_READERS and node.inputs:
                users[tracer.original(node.inputs[0], COPIES).node].append(node)
        dtypes = {ref: self._variables[name].dtype for name, ref in self.refs.items()}
        for handle, nodes in users.items():
            writes = [node for node in nodes if node.op in _LIST_WRITERS and len(node.inputs) > 2]
            items = (dtypes[node.inputs[1 if node.op == "split_list" else 2]] for node in writes)
            if array := self.nodes.get(handle):
                self.nodes[handle] = replace(array, attrs={**array.attrs, "item_dtype": next(items, None)})
            if any(node.op == "gather_list" for node in nodes):
                self.nodes.update((node.name, replace(node, uniform=True)) for node in writes)
            self._add_flows(handle, [self.nodes[node.name] for node in nodes], tracer)

    def _add_flows(self, handle: str, nodes: list[Node], tracer: Tracer) -> None:
        """The Java API orders reads after writes by control edges alone, with no flow from one to the next.

        Writes to different known places may come in any order, so they are chained, and the reads follow the last.
        """
        bare = [node for node in nodes if len(node.inputs) == (_LIST_WRITERS | _LIST_READERS)[node.op]]
        writes, flow = [node for node in bare if node.op in _LIST_WRITERS], Ref(handle)
        places = {str(tracer.scalar(node.inputs[1])) for node in writes}
        if len(writes) > 1 and (len(places) < len(writes) or "None" in places):
            return
        for node in [*writes, *(node for node in bare if node.op in _LIST_READERS)]:
            if node.inputs[0] == Ref(handle):
                self.nodes[node.name] = replace(node, inputs=(*node.inputs, flow), control=())
                flow = Ref(node.name) if node.op in _LIST_WRITERS else flow


def _type_of(op: Op, by_hash: dict[int, str]) -> str:
    """Names drift between versions and numbers do not, so a name counts only where the number is unknown."""
    if op.family == CUSTOM:
        return _ALIASES.get(op.type) or by_hash.get(op.number, op.type)
    if op.family == LOGIC:
        return op.type
    return _NUMBERED_NAMES.get((op.family, op.number), f"{op.type} (number {op.number} of family {op.family})")
