"""Make assertions act, though only control edges lead to them.

Each check gives a flag that is true, or else stops the run. The flags are gathered out of their branches and loops
into one, which guards the outputs. A check that the shapes settle gives a constant, so that nothing of it is left.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from regraft.core.dataflow import Node, Ref
from regraft.core.traversal import grouped, reach
from regraft.graph.builder import Builder
from regraft.graph.common import GUARD, Value, layer_of
from regraft.lower.dataflow.conditions import Side
from regraft.lower.dataflow.regions import Region, Regions
from regraft.lower.dataflow.tracer import IDENTITY
from regraft.lower.registry import Lowering

_MESSAGE_LENGTH = 200


def checks_to_run(regions: Regions, ops: Collection[str], unfed: Collection[Ref]) -> list[str]:
    """The running nodes that have one of `ops`. A check that needs one of `unfed` is left out."""
    readers = grouped((ref.node, x.name) for x in regions.order for ref in x.inputs[: 1 if x.op == "Assert" else None])
    starved = reach((ref.node for ref in unfed), lambda name: readers.get(name, ()))
    return [node.name for node in regions.running if node.op in ops and node.inputs and node.name not in starved]


def guard_outputs(g: Builder, outputs: Mapping[str, Value], passed: Value) -> dict[str, Value]:
    with g.layer("assertions", "Assert"):
        return {name: g.guard(y, passed, "one failed") for name, y in outputs.items()}


@dataclass(frozen=True)
class _Flag:
    check: str
    ref: Ref
    region: Region


def all_passed(regions: Regions, checks: Iterable[str]) -> Ref:
    """Add the flag that needs every one of `checks`."""
    return _gathered(regions, [_flag(regions, regions.nodes[name]) for name in checks], ())


def _flag(regions: Regions, node: Node) -> _Flag:
    region = regions.of(node.name)
    if node.op != "Assert":
        ref = regions.add(f"{node.name}/check", "_Checked", [Ref(node.name)], region, {"layer": node.name})
        return _Flag(node.name, ref, region)
    # `tf.Assert` wraps the op in a branch that is taken when its condition is false. That needs no If.
    condition, tracer = node.inputs[0], regions.guards.tracer
    if region and isinstance(side := region[-1], Side) and side.slot == 0:
        copies = IDENTITY | {"Switch"}
        if tracer.original(condition, copies) == tracer.original(side.predicate, copies):
            condition, region = side.predicate, region[:-1]
    ref = regions.add(f"{node.name}/check", "Assert", [condition], region, {"message": _message(regions, node)})
    return _Flag(node.name, ref, region)


def _message(regions: Regions, node: Node) -> str:
    """Only the constant words of an assertion. What it would format at run time is left out."""
    tracer = regions.guards.tracer
    values = (tracer.constant(tracer.source(ref)) for ref in node.inputs[1:])
    texts = (x.numpy().item() for x in values if x is not None and x.dtype.kind == "O" and x.size == 1)
    words = b" ".join(text for text in texts if not text.rstrip().endswith(b"=")).decode(errors="replace").split()
    return " ".join(words)[:_MESSAGE_LENGTH]


def _gathered(regions: Regions, flags: Sequence[_Flag], region: Region) -> Ref:
    own: list[Ref] = []
    inner: dict[Ref | str, list[_Flag]] = {}
    for flag in flags:
        if flag.region == region:
            own.append(flag.ref)
        else:
            part = flag.region[len(region)]
            inner.setdefault(part.predicate if isinstance(part, Side) else part, []).append(flag)
    for where, group in inner.items():
        if isinstance(where, Ref):
            own.append(regions.join("assertions", region, where, partial(_of_branch, regions, group, region)))
        else:
            own.append(_of_loop(regions, group, region, where))
    return regions.add("assertions", "_Passed", own, region)


def _of_branch(regions: Regions, flags: Sequence[_Flag], region: Region, side: Side) -> Ref:
    return _gathered(regions, [flag for flag in flags if side in flag.region], (*region, side))


def _of_loop(regions: Regions, flags: Sequence[_Flag], region: Region, frame: str) -> Ref:
    """The checks in a loop's condition join that condition, and those in its body become a variable of the loop."""
    inside, going = (*region, frame), regions.nodes[regions.predicate(frame).node]
    condition = regions.condition(frame) if going.op == "LoopCond" else ()
    if early := [flag for flag in flags if flag.check in condition]:
        checked = regions.add("assertions", "_Passed", [going.inputs[0], _gathered(regions, early, inside)], inside)
        regions.nodes[going.name] = replace(going, inputs=(checked,))
    late = _gathered(regions, [flag for flag in flags if flag.check not in condition], inside)
    counted = regions.add("assertions", "_Passed", [late, regions.predicate(frame)], inside) if early else late
    return regions.carry("assertions", region, frame, regions.add("assertions", "_Passed", []), lambda _: counted)


def assertion(g: Builder, node: Node, condition: Value, *data: Value) -> Value:
    """The lowering of `Assert`."""
    message = node.attr("message", "") or "the assertion does not hold"
    return g.guard(g.constant(True), g.cast(condition, bool), message)


def _checked(g: Builder, node: Node, result: Value) -> Value:
    """The guards that another op's lowering made, without the values that it computes."""

    def made_there(values: Iterable[Value | None]) -> Iterator[Value]:
        return (x for x in values if x and (maker := x.producer()) and layer_of(maker).name == node.attr("layer"))

    flag = g.constant(True)
    for value in reach(made_there([result]), lambda x: made_there(maker.inputs if (maker := x.producer()) else ())):
        if (guard := value.producer()) is not None and guard.op_type == GUARD and (ok := guard.inputs[1]) is not None:
            flag = g.guard(flag, ok, guard.attributes["message"].as_string())
    return flag


def _passed(g: Builder, node: Node, *flags: Value) -> Value:
    unsettled = [flag for flag in flags if (known := g.known(flag)) is None or not known.all()]
    return reduce(partial(g.op, "And"), unsettled) if unsettled else g.constant(True)


LOWERINGS: dict[str, Lowering] = {"_Checked": _checked, "_Passed": _passed}  # no file has these ops
