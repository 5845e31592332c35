"""From a source graph to the common graph.

Each framework has a module or package here, named as `Network.framework`, with two functions:

    survey(source, request) -> Survey   prunes and judges ops; builds nothing, and works on a graph that cannot run
    lower(source, request) -> Graph     lowers what the request needs; called only when the survey has no blockers
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from regraft.core.errors import RegraftError, some
from regraft.core.request import Request, Survey
from regraft.core.source import Source
from regraft.core.text import counted

if TYPE_CHECKING:
    from regraft.graph.common import Graph


def survey(source: Source, request: Request) -> Survey:
    found: Survey = _front_end(source).survey(source, request)
    return found


def build(source: Source, request: Request) -> "Graph":
    """The common graph for one request. Every op that stops it is listed at once."""
    if blockers := survey(source, request).blockers:
        lines = [f"{found.op} ({', '.join(some(found.nodes, 2))}): {found.reason}" for found in blockers]
        remedies = dict.fromkeys(found.remedy for found in blockers)
        summary = f"{source.files[0]}: {counted(len(blockers), 'kind')} of op cannot run"
        raise RegraftError(summary, *some(lines, 40), *some(remedies, 3))
    graph: Graph = _front_end(source).lower(source, request)
    return graph


def _front_end(source: Source) -> ModuleType:
    if source.network is None:
        summary, *lines = source.no_network or (f"this {source.format} file holds weights, but no graph",)
        raise RegraftError(f"{source.files[0]}: {summary}", *lines)
    return importlib.import_module(f"regraft.formats.{source.network.framework}.lowering")
