"""From a source graph to the common graph."""

from typing import TYPE_CHECKING, Protocol

from regraft.core.errors import RegraftError, some
from regraft.core.request import Request, Survey
from regraft.core.source import Source
from regraft.core.text import counted

if TYPE_CHECKING:
    from regraft.graph.common import Graph


class FrontEnd(Protocol):
    def survey(self, source: Source, request: Request) -> Survey:
        """Prune, and judge ops. It builds nothing, and works on a graph that cannot run."""

    def lower(self, source: Source, request: Request) -> "Graph":
        """Lower what the request needs. It is called only when the survey has no blockers."""


def survey(front_end: FrontEnd, source: Source, request: Request) -> Survey:
    return front_end.survey(source, request)


def build(front_end: FrontEnd, source: Source, request: Request) -> "Graph":
    """The common graph for one request. Every op that stops it is listed at once."""
    if blockers := survey(front_end, source, request).blockers:
        lines = [f"{found.op} ({', '.join(some(found.nodes, 2))}): {found.reason}" for found in blockers]
        remedies = dict.fromkeys(found.remedy for found in blockers)
        summary = f"{source.files[0]}: {counted(len(blockers), 'kind')} of op cannot run"
        raise RegraftError(summary, *some(lines, 40), *some(remedies, 3))
    return front_end.lower(source, request)
