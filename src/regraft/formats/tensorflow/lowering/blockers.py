"""What stops a graph from running, each with the cut or the flag that would avoid it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import some
from regraft.core.request import Blocker
from regraft.core.tensor import Tensor
from regraft.core.text import bytes_text, shape_text
from regraft.formats.tensorflow.lowering.inlining import FUNCTIONAL, MAX_CALL_DEPTH
from regraft.formats.tensorflow.lowering.list_ops import writes_outside_the_flow
from regraft.formats.tensorflow.lowering.trained_layers import WEIGHTED
from regraft.formats.tensorflow.reading.network import FILL_LIMIT
from regraft.lower.dataflow import STRUCTURAL, Pruned
from regraft.lower.dataflow.conditions import Side
from regraft.lower.dataflow.traversal import reach

_REASONS = {
    **dict.fromkeys(["EagerPyFunc", "PyFunc", "PyFuncStateless"], "it calls Python code that is not in the file"),
    **dict.fromkeys(FUNCTIONAL, f"its function is missing, calls itself, or lies over {MAX_CALL_DEPTH} calls deep"),
    **dict.fromkeys(["StackPopV2", "StackPushV2", "StackV2", "TensorArrayGradV3"], "it is part of a loop's gradient"),
    **dict.fromkeys(
        ["StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong"],
        "it hashes the bytes of a string, as for a table's out-of-vocabulary buckets, and ONNX cannot read those",
    ),
    "XlaCallModule": "it holds a compiled StableHLO program, not TensorFlow ops",
}


def blockers(pruned: Pruned, supported: Collection[str]) -> tuple[Blocker, ...]:
    stopped: defaultdict[str, list[Node]] = defaultdict(list)
    for node in pruned.nodes.values():
        if node.problem or (node.op not in supported and node.op not in STRUCTURAL):
            stopped[(node.original_op or node.op) if node.op in STRUCTURAL else node.op].append(node)
    cuts = _Cuts(pruned, [node.name for nodes in stopped.values() for node in nodes if not node.problem])
    found = []
    for op, nodes in stopped.items():
        if ":" in op and op.partition(":")[0] in stopped:  # a later result of an op that is listed itself
            continue
        reason, *remedy = nodes[0].problem or (_REASONS.get(op, "not supported"), cuts.avoiding(nodes))
        found.append(Blocker(op, tuple(node.name for node in nodes), reason, " ".join(remedy)))
    return (*found, *_hollow_constants(pruned), *writes_outside_the_flow(pruned))


def _hollow_constants(pruned: Pruned) -> Iterator[Blocker]:
    filled = sorted((n for n in pruned.nodes.values() if n.filled_bytes), key=lambda node: -node.filled_bytes)
    if sum(node.filled_bytes for node in filled) > FILL_LIMIT:
        largest: Tensor = filled[0].attrs["value"]
        yield Blocker(
            "Const",
            tuple(node.name for node in filled),
            f"it declares the huge shape {shape_text(largest.shape)}, but the file does not hold its values",
            f"at most {bytes_text(FILL_LIMIT)} of constants are filled in from repeated values",
        )


class _Cuts:
    """An op before the first layer with weights is best fed past. For any other, the run is best ended before it."""

    def __init__(self, pruned: Pruned, stopped: list[str]) -> None:
        self._pruned, self._stopped = pruned, stopped

    def avoiding(self, nodes: list[Node]) -> str:
        flags = [self._pin(node) for node in nodes]
        if flags[0] and len(set(flags)) == 1:
            return f"drop its branch: {flags[0]}"
        cuts = []
        if any(node.name not in self._learnt for node in nodes) and self._feeds:
            cuts.append(f"feed what comes after it: {' '.join(some((f'--input {x}=FILE' for x in self._feeds), 3))}")
        if (any(node.name in self._learnt for node in nodes) or not cuts) and self._fetches:
            cuts.append(f"stop before it: {' '.join(some((f'--fetch {x}' for x in self._fetches), 4))}")
        return (
            ", and ".join(cuts) + "; or define it with --plugin FILE.py" if cuts else "define it with --plugin FILE.py"
        )

    def _pin(self, node: Node) -> str:
        guards = self._pruned.guards
        for side in sorted((s for s in guards.of_node[node.name] or () if isinstance(s, Side)), key=str):
            if (flag := guards.tracer.source(side.predicate)) in guards.tracer.given and side.slot < 2:
                return f"--pin {flag}={'false' if side.slot else 'true'}"
        return ""

    @cached_property
    def _readers(self) -> defaultdict[str, list[str]]:
        readers = defaultdict(list)
        for name, refs in self._pruned.inputs.items():
            for ref in refs:
                readers[ref.node].append(name)
        return readers

    def _after(self, names: Iterable[str]) -> Collection[str]:
        return reach(names, self._readers.__getitem__)

    def _is_inner(self, name: str) -> bool:
        return bool(self._pruned.guards.of_node.get(name)) or name in self._pruned.guards.choices

    @cached_property
    def _learnt(self) -> Collection[str]:
        return self._after(name for name, node in self._pruned.nodes.items() if WEIGHTED.fullmatch(node.op))

    @cached_property
    def _feeds(self) -> list[Ref]:
        pruned, early = self._pruned, [name for name in self._stopped if name not in self._learnt]
        before = reach(early, lambda name: (ref.node for ref in pruned.inputs.get(name, ())))
        spoilt = reach(
            early, lambda x: (n for n in self._readers[x] if n in before or self._is_inner(n) or self._is_inner(x))
        )
        outer = (ref for name, refs in pruned.inputs.items() if name not in spoilt for ref in refs)
        return list(dict.fromkeys(ref for ref in outer if ref.node in spoilt))

    @cached_property
    def _fetches(self) -> list[Ref]:
        pruned = self._pruned
        late = [name for name in self._stopped if name in self._learnt] or self._stopped
        useful = self._learnt if late[0] in self._learnt else self._after(ref.node for ref in pruned.fed)
        spoilt = self._after(late)

        def inside(ref: Ref) -> bool:
            return ref.node in spoilt or self._is_inner(ref.node)

        found = reach(pruned.outputs, lambda ref: pruned.inputs.get(ref.node, ()) if inside(ref) else ())
        return [ref for ref in found if not inside(ref) and ref.node in useful and ref not in pruned.fed]
