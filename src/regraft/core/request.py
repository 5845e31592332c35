"""What is asked of a source graph, and what can be told about it without lowering it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from regraft.core.dtypes import Array, DType
from regraft.core.result import NOT_IN_JSON

Shape = tuple[int | None, ...]
Plugins = Mapping[str, Mapping[str, Callable[..., object]]]  # framework -> op -> lowering


def known_count(shape: Shape) -> int | None:
    """How many values a shape holds. None if a size is dynamic."""
    return None if None in shape else math.prod(size or 0 for size in shape)


@dataclass(frozen=True)
class TensorSpec:
    """The type of an input or an output. A field that is None is unknown; in a request, it is left to the source."""

    shape: Shape | None = None
    dtype: DType | None = None
    axis_names: tuple[str, ...] = field(default=(), compare=False, repr=False, metadata=NOT_IN_JSON)  # in an ONNX file


def specs_of(arrays: Mapping[str, Array]) -> dict[str, TensorSpec]:
    return {name: TensorSpec(array.shape, array.dtype) for name, array in arrays.items()}


@dataclass(frozen=True)
class Request:
    """One use of a graph. Names are the source's, in any spelling that it allows, and results keep that spelling.

    inputs  tensors that will be fed. Any tensor may be named, and the graph is cut there. The source's own inputs
            need not be. A shape overrides the declared one. A dtype is only a fallback, for a tensor whose type the
            source does not tell: callers cast what they feed.
    outputs tensors to compute. Empty means the likely ones.
    pins    inputs fixed to a value, to be cast to their declared dtype. They are no inputs of the result.
    every   also give, before the outputs and in the order of computing, each tensor on the way to them that depends
            on an input and lies outside any branch or loop.
    carried state that earlier calls have changed. It is an input with a default, even if this request only reads it.
    dequantised  each quantised tensor holds real numbers in float32, even an input or an output, and is not rounded.
    """

    inputs: Mapping[str, TensorSpec] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    pins: Mapping[str, Array] = field(default_factory=dict)
    every: bool = False
    plugins: Plugins = field(default_factory=dict)
    carried: frozenset[str] = frozenset()
    dequantised: bool = False


@dataclass(frozen=True)
class Blocker:
    """An op that stops a graph: the nodes that use it, why, and what would avoid it (a cut, a plugin)."""

    op: str
    nodes: tuple[str, ...]
    reason: str
    remedy: str


@dataclass(frozen=True)
class ImageTransform:
    """What a model's own data layer does to an image file before the input sees it, in this order.

    size     the height and width to which it is resized.
    crop     the side of the square that is cut from its centre, or 0.
    mean     in the network's channel order, or else in `mean_file`, as the model spells that path.
    unknown  settings of the layer whose effect is not known.
    """

    size: tuple[int, int] | None = None
    crop: int = 0
    bgr: bool = False
    mean: tuple[float, ...] = ()
    mean_file: str = ""
    scale: float = 1.0
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True)
class Survey:
    """A source graph as a request sees it.

    inputs   what must be fed, with the types that the source declares. A name in the request keeps its spelling.
    optional inputs that have a default, and were not named in the request.
    ops      how often each op occurs in the whole file.
    blockers the ops on the way to `outputs` that cannot be lowered.
    images   for inputs that the model itself would fill from image files, how it prepares them.
    """

    inputs: Mapping[str, TensorSpec]
    outputs: tuple[str, ...]
    ops: Mapping[str, int]
    blockers: tuple[Blocker, ...] = ()
    optional: Mapping[str, TensorSpec] = field(default_factory=dict)
    images: Mapping[str, ImageTransform] = field(default_factory=dict)
