"""From a source graph to the common graph. One driver serves every format, through its `front_end.FrontEnd`."""

from typing import TYPE_CHECKING

from regraft.core.errors import RegraftError, some
from regraft.core.request import Blocker, Request, Survey
from regraft.core.source import Source
from regraft.core.text import counted

if TYPE_CHECKING:
    from regraft.graph.common import Graph
    from regraft.lower.front_end import FrontEnd, Plan


def survey(front_end_type: "type[FrontEnd]", source: Source, request: Request) -> Survey:
    """Prune, and judge ops. It builds nothing, and works on a graph that cannot run."""
    front_end = front_end_type(source, request)
    plan, blockers = _planned(front_end)
    return Survey(
        inputs={
            name: front_end.declared_type(ref) if name in request.inputs else front_end.likely_type(ref)
            for name, ref in plan.inputs.items()
        },
        outputs=tuple(plan.outputs),
        ops=front_end.op_counts(),
        blockers=blockers,
        optional={front_end.name_of_input(x): front_end.declared_type(x) for x in front_end.optional_inputs(plan)},
        images=front_end.image_transforms(plan),
    )


def build(front_end_type: "type[FrontEnd]", source: Source, request: Request) -> "Graph":
    """The common graph for one request. Every op that stops it is listed at once."""
    front_end = front_end_type(source, request)
    plan, blockers = _planned(front_end)
    if blockers:
        lines = [f"{found.op} ({', '.join(some(found.nodes, 2))}): {found.reason}" for found in blockers]
        remedies = dict.fromkeys(found.remedy for found in blockers)
        summary = f"{source.files[0]}: {counted(len(blockers), 'kind')} of op cannot run"
        raise RegraftError(summary, *some(lines, 40), *some(remedies, 3))
    return front_end.build(plan)


def _planned(front_end: "FrontEnd") -> "tuple[Plan, tuple[Blocker, ...]]":
    from regraft.lower import blockers, planning

    plan = planning.plan(front_end)
    return plan, (*blockers.blockers(front_end, plan.pruned), *plan.blockers)
