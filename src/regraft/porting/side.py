"""One network as the search sees it: a trace, and where in its files each weight of that trace comes from."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np

from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.transforms import Shape
from regraft.graph.numpy_ops import REARRANGING
from regraft.porting.stored_weights import StoredWeight
from regraft.runtime.tracing.step_graph import BLIND, RESHAPING, Step
from regraft.runtime.tracing.trace import Trace

_COPIES = frozenset(["Cast", "Dropout", "Identity"])
MOVES = frozenset(REARRANGING) | RESHAPING


class Side:
    """`origins` has the stored tensors that are weights. All others are constants. A fixed tensor does not vary."""

    def __init__(self, trace: Trace, origins: Mapping[str, StoredWeight]) -> None:
        self.trace, self.graph = trace, copy.copy(trace.graph)
        self.graph.maker = dict(self.graph.maker)
        self.graph.stored = self._stored = dict(self.graph.stored)
        self._constants: dict[str, Array] = {}
        self.origins = {name: origin for name, origin in origins.items() if name in self.graph.stored}
        self._weights: dict[str, tuple[str, ...]] = {name: (name,) for name in self.origins}
        self._shapes: dict[str, Shape] = {}
        for step in self.graph.steps:
            if step.output not in self.graph.varying and step.op not in BLIND:
                found = tuple(dict.fromkeys(weight for name in step.inputs for weight in self.weights_in(name)))
                self._weights.update(dict.fromkeys(filter(None, step.outputs), found))

    def constant(self, array: Array) -> str:
        self._constants[name := f"\0constant {len(self._constants)}"] = array
        return name

    def define(self, op: str, *inputs: str, **attrs: object) -> str:
        """A new fixed tensor, which shows weights in another arrangement."""
        name = f"\0view {len(self.graph.maker)}"
        self.graph.maker[name] = Step(op, inputs, (name,), attrs)
        self._weights[name] = tuple(dict.fromkeys(weight for each in inputs for weight in self.weights_in(each)))
        return name

    def store(self, tensor: Tensor, origin: StoredWeight) -> str:
        """A new weight, which the file does not hold as it is."""
        name = f"\0weight {len(self.origins)}"
        self._stored[name], self.origins[name], self._weights[name] = tensor, origin, (name,)
        return name

    def weights_in(self, name: str) -> tuple[str, ...]:
        """The weights that a fixed tensor is made of. There are none for one that varies."""
        return self._weights.get(name, ())

    def makers(self, name: str) -> list[Step]:
        """The steps that make a fixed tensor from its weights, the last first."""
        if (step := self.graph.maker.get(name)) is None or not self.weights_in(name):
            return []
        return [step, *(earlier for each in step.inputs for earlier in self.makers(each))]

    def ops_before(self, name: str) -> set[str]:
        return {step.op for step in self.makers(name)}

    def varies(self, name: str) -> bool:
        return name in self.graph.varying

    def shape(self, name: str) -> Shape:
        if name in self.graph.stored:
            return self.graph.stored[name].shape
        if name not in self._shapes:
            self._shapes[name] = np.shape(self.value(name))
        return self._shapes[name]

    def size(self, name: str) -> int:
        return math.prod(self.shape(name))

    def holds_floats(self, name: str) -> bool:
        stored = self.graph.stored.get(name)
        return is_float((self.value(name) if stored is None else stored).dtype)

    def value(self, name: str, given: Mapping[str, Array] | None = None) -> Array:
        """A tensor as it was traced, or as it is if the fixed tensors in `given` have those values."""
        if given and name in given:
            return given[name]
        if not self.weights_in(name):
            return self._constants[name] if name in self._constants else self.trace.value(name)
        if name in self.graph.stored:
            return self.graph.stored[name].numpy()
        step = self.graph.maker[name]
        return self.run(step, step.operands(lambda each: self.value(each, given)))[name]

    def run(self, step: Step, arrays: Sequence[Array | None]) -> dict[str, Array]:
        """A step's results. NumPy gives views for moves, and multiplies by a transposed matrix without copying it."""
        try:
            if step.op in MOVES - {"Cast"}:
                return dict(zip(step.outputs, moved(step, arrays), strict=False))
            if step.op == "MatMul":
                x, kernel = map(np.asarray, arrays)
                if x.dtype == kernel.dtype == np.float32 and kernel.ndim == 2:
                    with np.errstate(all="ignore"):
                        return {step.output: (x.reshape(-1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)}
        except (IndexError, ValueError) as error:
            raise RegraftError(f"{step.output} cannot be computed", str(error)) from error
        return self.trace.run(step, arrays)

    def scalar(self, name: str) -> float | None:
        """The number that a constant holds, if it holds only one."""
        if self.varies(name) or self.weights_in(name) or not (array := np.asarray(self.value(name))).size:
            return None
        return float(str(array.flat[0])) if is_float(array.dtype) and (array == array.flat[0]).all() else None


def moved(step: Step, arrays: Sequence[Array | None]) -> list[Array]:
    """The results of one of the `MOVES` on values of any type, so that it can move their numbers too."""
    x = np.asarray(arrays[0])
    if step.op in _COPIES:
        return [x]
    if step.op == "Flatten":
        return [x.reshape(math.prod(x.shape[: step.attrs.get("axis", 1)]), -1)]
    attrs = dict(step.attrs)
    if step.op == "Split":
        attrs["num_outputs"] = len(step.outputs)
    results = REARRANGING[step.op](*arrays, **attrs)
    return [np.asarray(result) for result in (results if isinstance(results, list) else [results])]
