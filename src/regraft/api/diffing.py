"""`regraft diff`."""

import math
from dataclasses import dataclass

from regraft.api.arguments import PathLike, Several, several
from regraft.api.opening import open_model
from regraft.comparing.differences import Pair, compare
from regraft.core.errors import RegraftError, refusing_os_errors
from regraft.core.result import Result
from regraft.core.source import Source
from regraft.core.weights import Weights


@dataclass(frozen=True)
class Difference(Result):
    """`tensors` has an entry for each name that both sides have."""

    same: bool
    only_in_a: list[str]
    only_in_b: list[str]
    tensors: list[Pair]
    largest_error: float
    notes: list[str]


@refusing_os_errors()
def diff(a: Several[PathLike], b: Several[PathLike], *, tolerance: float = 0.0, atol: float = 0.0) -> Difference:
    """Compare two sets of weights by name, in any formats. A side may be a list of paths that make one model.

    Two tensors agree when their largest difference is at most `atol + tolerance * (the largest magnitude in a)`.
    """
    if not (0 <= tolerance < math.inf and 0 <= atol < math.inf):
        raise RegraftError("--tolerance and --atol must be finite numbers, 0 or more")
    sources = [open_model(several(side)).source for side in (a, b)]
    first, second = map(_weights, sources)
    notes = [f"{source.files[0]}: {note}" for source in sources for note in source.notes]
    pairs = compare(first, second, [name for name in first if name in second], tolerance, atol)
    only_a, only_b = [name for name in first if name not in second], [name for name in second if name not in first]
    same = not only_a and not only_b and all(pair.agrees for pair in pairs)
    return Difference(same, only_a, only_b, pairs, max((pair.error or 0.0 for pair in pairs), default=0.0), notes)


def _weights(source: Source) -> Weights:
    own = {name: tensor for name, tensor in source.weights.items() if name not in source.weights.bookkeeping}
    if not own:
        raise RegraftError(f"{source.files[0]}: there are no weights to compare")
    return Weights(own)
