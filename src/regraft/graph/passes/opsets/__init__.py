"""`--opset`: from the builder's opset to another. `onnx.version_converter` takes few graphs down, so it is not used.

Going down has three steps. What the older opset lacks is built from other ops (`decompositions`). What is then left
with no form there is refused (`forms`). Last, the nodes are spelt as that opset spells them (`spelling`).
"""

import onnx

from regraft.core.errors import RegraftError, some
from regraft.graph.common import OPSET, Graph, layer_of
from regraft.graph.passes import quantisation
from regraft.graph.passes.opset_history import LAST_STUDIED, MEANING_CHANGED
from regraft.graph.passes.opsets import forms, spelling
from regraft.graph.passes.opsets.decompositions import decompositions_for
from regraft.graph.passes.rewriting import rewrite


def means_the_same(graph: Graph, opset: int) -> bool:
    """Whether an ONNX file's own graph needs only another number: each op is the same there, or has only gained."""
    own = graph.model.opset_imports.get("", opset)
    if own == opset or graph.model.functions:
        return own == opset
    ops = {node.op_type for node in graph.model.graph.all_nodes() if not node.domain}
    if not all(onnx.defs.has(op, own) and onnx.defs.has(op, opset) for op in ops):
        return False
    changed = {op for op in ops if _since(op, own) != _since(op, opset)}
    return not changed or (OPSET <= own < opset <= LAST_STUDIED and changed.isdisjoint(MEANING_CHANGED))


def to_opset(graph: Graph, opset: int) -> None:
    """In place. After this, no pass that builds may be given the graph. An unchanged one `means_the_same` there."""
    if graph.model.opset_imports.get("") == opset:
        return
    if not graph.unchanged:
        if opset < OPSET:
            rewrite(graph, [*quantisation.rules_for(graph, opset), *decompositions_for(opset)])
        _refuse_formless(graph, opset)
        spelling.respell(graph, opset)
    graph.model.opset_imports[""] = opset
    least = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    graph.model.ir_version = max(least, graph.model.ir_version) if graph.unchanged and opset > OPSET else least


def _since(op: str, opset: int) -> int:
    return onnx.defs.get_schema(op, opset).since_version


def _refuse_formless(graph: Graph, opset: int) -> None:
    nodes = list(graph.model.graph.all_nodes())
    if opset > OPSET:
        if new := sorted({node.op_type for node in nodes if _since(node.op_type, opset) > LAST_STUDIED}):
            raise RegraftError(f"regraft does not know these ops at opset {opset}: {', '.join(new)}")
        return
    lines: dict[tuple[int, str], str] = {}
    for node in nodes:
        if (lack := forms.lack(node, opset)) is not None:
            lowest = next((n for n in range(opset + 1, OPSET) if forms.lack(node, n) is None), OPSET)
            what = f"{node.op_type} {lack}".strip()
            lines.setdefault((lowest, what), f"{what}, at {layer_of(node).name}, needs opset {lowest}")
    if lines:
        listed = (lines[key] for key in sorted(lines, reverse=True))
        raise RegraftError(
            f"some ops have no form in opset {opset}",
            *some(listed),
            f"the lowest that would do is --opset {max(lines)[0]}",
        )
