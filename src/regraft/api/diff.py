"""`regraft diff`."""

import math
from dataclasses import dataclass

from regraft import formats
from regraft.api.arguments import PathLike, Several, several
from regraft.api.opened_model import open_model
from regraft.comparing.files.layer_differences import LayerDifference, compare_layers
from regraft.comparing.files.tensor_differences import TensorPair, compare
from regraft.comparing.files.value_differences import ValuePair, compare_values, merged
from regraft.core.errors import RegraftError, refusing_os_errors
from regraft.core.file_versions import watching
from regraft.core.result import Result
from regraft.core.source import Source
from regraft.core.weights import Weights


@dataclass(frozen=True)
class Difference(Result):
    """`tensors` has an entry for each name that both sides have. `values` and `layers` list only what differs."""

    same: bool
    only_in_a: list[str]
    only_in_b: list[str]
    tensors: list[TensorPair]
    largest_error: float
    notes: list[str]
    values: list[ValuePair]
    layers: list[LayerDifference]

    def __bool__(self) -> bool:
        return self.same


@refusing_os_errors()
@watching()
def diff(a: Several[PathLike], b: Several[PathLike], *, tolerance: float = 0.0, atol: float = 0.0) -> Difference:
    """Compare two models' weights by name, in any formats. A side may be a list of paths that make one model.

    Two tensors agree when their largest difference is at most `atol + tolerance * (the largest magnitude in a)`.
    Metadata and plain values are compared if both formats have them, and layers if both sides are graphs.
    """
    if not (0 <= tolerance < math.inf and 0 <= atol < math.inf):
        raise RegraftError("--tolerance and --atol must be finite numbers, 0 or more")
    sources = [open_model(several(side)).source for side in (a, b)]
    both_are_graphs = all(source.network for source in sources)
    first, second = (_weights(source, needed=not both_are_graphs) for source in sources)
    notes = [f"{source.files[0]}: {note}" for source in sources for note in source.notes]
    pairs = compare(first, second, [name for name in first if name in second], tolerance, atol)
    only_a, only_b = _only_in(first, second), _only_in(second, first)
    values = _values(sources)
    weights_agree = not any((only_a, only_b, values)) and all(pair.agrees for pair in pairs)
    layers = _layers(sources, weights_agree) if both_are_graphs else []
    largest = max((pair.error or 0.0 for pair in pairs), default=0.0)
    return Difference(weights_agree and not layers, only_a, only_b, pairs, largest, notes, values, layers)


def _layers(sources: list[Source], weights_agree: bool) -> list[LayerDifference]:
    first, second = (formats.record_of(source).name for source in sources)
    if first == second:
        return compare_layers(*(formats.graphs_of(source).outline(source) for source in sources))
    if weights_agree:
        raise RegraftError(
            f"the weights agree, but layers of {first} and of {second} cannot be compared",
            "`regraft verify` compares what the two compute",
        )
    return []


def _weights(source: Source, needed: bool) -> Weights:
    own = {name: tensor for name, tensor in source.weights.items() if name not in source.weights.bookkeeping}
    if needed and not own:
        raise RegraftError(f"{source.files[0]}: there are no weights to compare")
    return Weights(own)


def _only_in(weights: Weights, other: Weights) -> list[str]:
    return [name for name in weights if name not in other]


def _values(sources: list[Source]) -> list[ValuePair]:
    kinds = [{type(extras) for extras in source.weights.extras} for source in sources]
    shared = kinds[0] & kinds[1]
    return compare_values(
        *(merged(e.sections() for e in source.weights.extras if type(e) in shared) for source in sources)
    )
