"""Which tensors of a model's files the stored tensors of its trace are."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.core.optimiser_state import is_optimiser_state
from regraft.core.tensor import Tensor
from regraft.core.transforms import Cast, Compute, Ratio, Reshape, Scale, Shape, Slice, Steps, Transform, applied
from regraft.core.weights import Weights
from regraft.graph.common import Origin
from regraft.runtime.tracing.step_graph import StepGraph

# What a quantised weight has beside it, and the steps that make its real numbers. float64 holds any level of 32 bits.
_GRID = ("scale", "zero_point")
_DEQUANTISING = (Cast("float64"), Compute("(a - c) * b"), Cast("float32"))


@dataclass(frozen=True)
class StoredWeight:
    """What `steps` make of the file's tensors `names`, the first of which has `shape`. A buffer is not `trained`."""

    names: tuple[str, ...]
    shape: Shape
    steps: Steps = ()
    trained: bool = True

    @property
    def name(self) -> str:
        return self.names[0]


def of_module(weights: Weights, keys: Mapping[str, str], parameters: set[str]) -> dict[str, StoredWeight]:
    """`keys` has the key in `weights` for each name that a recording may give a tensor."""
    floats = {name: key for name, key in keys.items() if is_float(weights[key].dtype)}
    return {name: StoredWeight((key,), weights[key].shape, (), key in parameters) for name, key in floats.items()}


def of_graph(graph: StepGraph, weights: Weights) -> dict[str, StoredWeight]:
    """A graph may call a variable by another name than its checkpoint does, so each is confirmed by its values.

    An ONNX file does not tell its weights from its constants. There a single number counts as a constant.
    """
    by_size: dict[int, list[str]] = defaultdict(list)
    for name in sorted(weights, key=is_optimiser_state):
        by_size[weights[name].size] += [name] if is_float(weights[name].dtype) else []
    found, shapes = {}, {origin.name: origin.shape for origin in graph.origins.values()}
    peak = functools.cache(lambda name: _peak(weights[name]))
    for name, stored in graph.stored.items():
        plain = Origin(name, "parameter" if name in weights and stored.ndim else "constant", stored.shape)
        origin = graph.origins.get(name, plain)
        if origin.role == "constant" or not is_float(stored.dtype):
            continue
        keys = _likeliest_first(origin.name, stored, by_size[math.prod(origin.shape)], weights, peak)
        whole = (_described(origin, key, weights, by_size[1]) for key in keys)
        for weight in itertools.chain(_as_partition(origin, shapes, weights), whole):
            if _gives(weight, weights, stored):
                found[name] = weight
                break
    return found


def _as_partition(origin: Origin, shapes: Mapping[str, Shape], weights: Weights) -> Iterator[StoredWeight]:
    """TensorFlow's graph has a variable `NAME/part_N` for each slice of one that the checkpoint gives whole."""
    key, _, number = origin.name.rpartition("/part_")
    if key not in weights or not number.isdecimal() or weights[key].ndim != len(origin.shape):
        return
    shape = weights[key].shape
    earlier = [shapes.get(f"{key}/part_{each}", ()) for each in range(min(int(number), len(shapes)))]
    for axis in (axis for axis, size in enumerate(shape) if size != origin.shape[axis]):
        start = sum(sum(part[axis : axis + 1]) for part in earlier)
        yield StoredWeight((key,), shape, (Slice(axis, start, start + origin.shape[axis]), *origin.steps))


def _likeliest_first(
    name: str, stored: Tensor, others: list[str], weights: Weights, peak: Callable[[str], float]
) -> Iterator[str]:
    """The tensor of that name, and then those that have its largest value, by how alike their names are."""
    if name in weights:
        yield name
    words, largest = set(name.split("/")), _peak(stored)
    alike = (other for other in others if math.isclose(peak(other), largest, rel_tol=1e-2))
    yield from sorted(alike, key=lambda other: -len(words.intersection(other.split("/"))))


def _peak(tensor: Tensor) -> float:
    return max((float(np.abs(chunk).max()) for chunk in tensor.chunks() if chunk.size), default=0)


def _described(origin: Origin, key: str, weights: Weights, numbers: list[str]) -> StoredWeight:
    """Caffe divides its statistics by a number that it stores beside them, and a recipe must not spell that out."""
    shape, steps = weights[key].shape, origin.steps
    if not is_float(weights[key].dtype) and all(f"{key}/{part}" in weights for part in _GRID):
        names = (key, *(f"{key}/{part}" for part in _GRID))
        return StoredWeight(names, shape, (*_DEQUANTISING, *_reshaped(shape, origin.shape), *steps))
    if steps and isinstance(scale := steps[0], Scale):
        for other in (each for each in numbers if each.rpartition("/")[0] == key.rpartition("/")[0] and each != key):
            count = float(weights[other].numpy().item())
            if math.isclose(1 / count if count else 0, scale.by, rel_tol=1e-6):
                return StoredWeight((key, other), shape, (Ratio(), *_reshaped(shape, origin.shape), *steps[1:]))
    return StoredWeight((key,), shape, (*_reshaped(shape, origin.shape), *steps))


def _reshaped(shape: Shape, wanted: Shape) -> list[Transform]:
    return [] if shape == wanted else [Reshape(wanted)]


def _gives(weight: StoredWeight, weights: Weights, stored: Tensor) -> bool:
    try:
        tensors = applied(weight.steps, *(weights[name] for name in weight.names))
    except RegraftError:
        return False
    if tensors[0].shape != stored.shape:
        return False
    got, want = tensors[0].numpy().astype(stored.dtype, copy=False), stored.numpy()
    if got.dtype.isbuiltin == 1 and np.array_equal(got, want):
        return True
    return np.allclose(got.astype(np.float64), want.astype(np.float64), rtol=1e-5, atol=0, equal_nan=True)
