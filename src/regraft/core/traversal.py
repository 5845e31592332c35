"""Walk any graph without recursion, so that it may be of any depth."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from regraft.core.errors import RegraftError, some

T = TypeVar("T", bound=Hashable)
V = TypeVar("V")


def post_order(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `roots` need, each after what it needs. Refuses a cycle."""
    done: dict[T, None] = {}
    for root in roots:
        path = {} if root in done else {root: iter(needs(root))}
        stack = list(path)
        while stack:
            for item in path[stack[-1]]:
                if item in path:
                    cycle = (getattr(x, "name", str(x)) for x in [*stack[stack.index(item) :], item])
                    raise RegraftError(f"the graph has a cycle that is not a loop: {' <- '.join(some(cycle, 6))}")
                if item not in done:
                    path[item] = iter(needs(item))
                    stack.append(item)
                    break
            else:
                del path[stack[-1]]
                done[stack.pop()] = None
    return list(done)


def reach(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """The roots and all that they lead to, nearest first. Cycles are fine."""
    found = dict.fromkeys(roots)
    queue = list(found)
    for item in queue:
        for other in neighbours(item):
            if other not in found:
                found[other] = None
                queue.append(other)
    return found


def grouped(pairs: Iterable[tuple[T, V]]) -> dict[T, list[V]]:
    """The values of each key, in their order."""
    groups: dict[T, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
