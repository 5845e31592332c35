"""Read a live `torch.nn.Module` through forward hooks.

Hooks see what enters and leaves each submodule. What `forward` does in between shows only in the next one's input.
The module runs in eval mode, and is left as it was found.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch

from regraft.comparing.traces import Trace
from regraft.comparing.wiring import Label, Wiring
from regraft.core.dtypes import Array, dtype_named
from regraft.core.errors import RegraftError
from regraft.core.request import Port
from regraft.core.tensor import Tensor


class ModuleSide:
    """`forward` gets `inputs` as positional arguments. Those of no stated dtype get the one that suits the module."""

    def __init__(self, module: Any, inputs: Mapping[str, Port]) -> None:
        self.inputs = inputs
        self._module = module

    def wiring(self, ports: Mapping[str, Port]) -> Wiring:
        return Wiring((), (), {})

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        trace = self.trace(arrays)
        return {name: trace.value(name) for name in trace.wiring.outputs}

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        record, module = _Record(), self._module
        arguments = [self._argument(arrays[name], port) for name, port in self.inputs.items()]
        inputs = record.add("input", "input", "input", arguments)
        with ExitStack() as undo, torch.no_grad():
            for name, part in module.named_modules():
                undo.callback(setattr, part, "training", part.training)
                if name and not isinstance(part, torch.jit.ScriptModule):
                    undo.callback(part.register_forward_pre_hook(record.hook(name, f"{name}:input")).remove)
                    undo.callback(part.register_forward_hook(record.hook(name, name)).remove)
            module.eval()
            try:
                results = module(*arguments)
            except Exception as error:  # the user's own code
                raise RegraftError(f"its forward failed: {type(error).__name__}: {error}"[:400]) from error
        outputs = record.add("output", "output", type(module).__name__, results, again=True)
        if not outputs:
            raise RegraftError(f"its forward returned {type(results).__name__}, and no tensor")
        stored = {name: _lazy(weight) for name, weight in module.named_parameters()}
        return Trace(Wiring(inputs, outputs, record.labels, stored=stored), record.values)

    def _argument(self, array: Array, port: Port) -> Any:
        tensor = torch.tensor(array)
        if port.dtype is not None:
            return tensor
        weight = next(
            (w for w in (*self._module.parameters(), *self._module.buffers()) if w.is_floating_point()), tensor
        )
        if tensor.is_floating_point():
            return tensor.to(weight.device, weight.dtype)
        return tensor.to(weight.device, torch.int64 if tensor.dtype == torch.int32 else tensor.dtype)


class _Record:
    def __init__(self) -> None:
        self.values: dict[str, Array] = {}
        self.labels: dict[str, Label] = {}
        self._calls: Counter[str] = Counter()
        self._seen: dict[int, tuple[Any, str]] = {}

    def hook(self, layer: str, name: str) -> Any:
        def note(module: Any, arguments: Any, *results: Any) -> None:
            self.add(name, layer, type(module).__name__, results or arguments)

        return note

    def add(self, name: str, layer: str, kind: str, found: Any, again: bool = False) -> list[str]:
        """Copies, since a later layer may work in place. A tensor that is already there, unchanged, is left out."""
        added = []
        for tensor in _tensors(found):
            array, known = _array(tensor), self._seen.get(id(tensor))
            if again or known is None or self.values[known[1]].tobytes() != array.tobytes():
                self._calls[name] += 1
                key = name if self._calls[name] == 1 else f"{name}#{self._calls[name]}"
                self.values[key], self.labels[key] = array, Label(key, layer, kind)
                self._seen[id(tensor)] = tensor, key
                added.append(key)
        return added


def _tensors(found: Any) -> Iterator[Any]:
    if isinstance(found, torch.Tensor):
        yield found
    elif isinstance(found, Mapping | list | tuple):
        for item in found.values() if isinstance(found, Mapping) else found:
            yield from _tensors(item)


def _lazy(weight: Any) -> Tensor:
    return Tensor(tuple(weight.shape), dtype_named("float32"), lambda: _array(weight.float()))


def _array(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:  # NumPy has none of its own
        return _array(tensor.float()).astype(dtype_named("bfloat16"))
    array: Array = tensor.numpy().copy()
    return array
