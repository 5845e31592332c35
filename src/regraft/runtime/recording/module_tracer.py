"""Trace a live module. It runs in eval mode, as on its first call, and is left as it was found."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Number
from typing import TypeAlias

import numpy as np
import torch

from regraft.core import progress
from regraft.core.dtypes import Array, DType, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.runtime.recording.module_state import as_found
from regraft.runtime.recording.recorder import Recorder
from regraft.runtime.recording.replay import Replayer
from regraft.runtime.recording.tape import Submodule, Tape
from regraft.runtime.recording.tensors import TorchTensor, numpy_dtype, to_array, to_tensor
from regraft.runtime.tracing.calls import Arguments, named_results, users_code
from regraft.runtime.tracing.step_graph import StepGraph
from regraft.runtime.tracing.trace import Trace, ends_only

Module: TypeAlias = torch.nn.Module


class ModuleTracer:
    """An input of no stated dtype gets the one that suits the module. `outputs` name its results, in order.

    A buffer that it reads and then changes is state, and its new value is the output `BUFFER/next`. `fetches` are
    submodules or recorded tensors, to stand in place of the outputs. `notes` say, once it has run, what was not seen.
    """

    def __init__(
        self,
        module: Module,
        inputs: Mapping[str, TensorSpec],
        arguments: Arguments,
        outputs: Sequence[str] = (),
        fetches: Sequence[str] = (),
    ) -> None:
        for name, weight in _weights(module):
            if torch.nn.parameter.is_lazy(weight) or weight.is_meta:
                raise RegraftError(f"its {name} has no values yet", "load the module's weights first")
        self.inputs, self._module, self._outputs, self._fetches = inputs, module, outputs, fetches
        self.notes: dict[str, None] = {}
        self._call = arguments.bound_to(module.forward)
        self._replayer = Replayer()
        self._state: list[str] = []

    def step_graph(self, specs: Mapping[str, TensorSpec]) -> StepGraph:
        """Ones are valid as indices, as lengths and as masks."""
        shapes = {name: [size or 1 for size in spec.shape or ()] for name, spec in specs.items()}
        return self.trace({name: np.ones(shapes[name], x.dtype or np.float32) for name, x in specs.items()}).graph

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        if self._fetches:
            values = self._record(arrays).values
            return {name: values[name] for name in self._fetches}
        with as_found(self._module):
            results = self._results(self._fed(arrays))
            results |= {f"{name}/next": self._module.get_buffer(name) for name in self._state}
            return {name: to_array(tensor) for name, tensor in results.items()}

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        """A forward that runs only when it is not recorded, as one that uses autograd, shows just its outputs."""
        try:
            with progress.task("running"):
                return self._record(arrays)
        except RegraftError as failure:
            outputs = self.run(arrays)
            self.notes[f"could not be recorded, so only its outputs were compared ({failure.args[0]})"] = None
            return ends_only({name: arrays[name] for name in self.inputs}, outputs)

    def _record(self, arrays: Mapping[str, Array]) -> Trace:
        recorder = Recorder(tape := Tape())
        with as_found(self._module), _followed(self._module, tape):
            fed = self._fed(arrays)
            for name, tensor in fed.items():
                recorder.know(tensor, tape.input(name))
            for name, weight in _weights(self._module):
                recorder.know(weight, tape.weight(name))
            before = {name: recorder.name(buffer) for name, buffer in self._module.named_buffers()}
            with recorder.recording():
                results = self._results(fed)
            outputs = {key: recorder.name(tensor) for key, tensor in results.items()}
            after = {name: recorder.name(buffer) for name, buffer in self._module.named_buffers()}
            self._state = [name for name, old in before.items() if after.get(name, old) != old and tape.was_read(old)]
            outputs |= {f"{name}/next": after[name] for name in self._state}
            fetched = {name: tape.find(name) for name in self._fetches}
            return tape.trace(fetched or outputs, recorder.memory.values, self._replayer)

    def _fed(self, arrays: Mapping[str, Array]) -> dict[str, TorchTensor]:
        device = next((weight.device for _, weight in _weights(self._module)), None)
        fed = {}
        for name, spec in self.inputs.items():
            if (array := arrays[name]).dtype.kind in "OSU":
                raise RegraftError(f"{name} holds strings, which a tensor of PyTorch cannot")
            dtype = spec.dtype or suitable_dtype(self._module, array.dtype)
            fed[name] = to_tensor(array.astype(dtype, copy=False)).to(device)
        return fed

    def _results(self, fed: Mapping[str, TorchTensor]) -> dict[str, TorchTensor]:
        with users_code("its forward"):
            returned = self._call(self._module, fed.__getitem__)
        results = {}
        for key, item in named_results(returned, self.inputs).items():
            if isinstance(item, np.ndarray | np.generic | Number) and np.asarray(item).dtype.kind in "biufc":
                item = to_tensor(np.asarray(item))
            if isinstance(item, torch.Tensor):
                results[key] = torch.view_as_real(item.resolve_conj()) if item.is_complex() else item
            else:
                self.notes[f"also returns {key} ({type(item).__name__}), which was not compared"] = None
        if not results:
            raise RegraftError(f"its forward returned {type(returned).__name__}, and no tensor")
        if len(self._outputs) == len(results):
            return named_results(dict(zip(self._outputs, results.values(), strict=True)), self.inputs)
        return results


def suitable_dtype(module: Module, dtype: DType) -> DType:
    """Floats take the type of the first weight, and indices are int64."""
    if is_float(dtype):
        floats = (numpy_dtype(w.dtype) for _, w in _weights(module) if w.is_floating_point() and w.element_size() > 1)
        return next(floats, dtype)
    return np.dtype(np.int64) if dtype == np.int32 else dtype


def _weights(module: Module) -> Iterator[tuple[str, TorchTensor]]:
    yield from module.named_parameters()
    yield from module.named_buffers()


@contextmanager
def _followed(module: Module, tape: Tape) -> Iterator[None]:
    """Hooks tell the tape which submodule is running. TorchScript takes none."""

    def enter(scope: Submodule, *_: object) -> None:
        tape.scopes.append(scope)

    def leave(part: Module, *_: object) -> None:
        if not part._modules.keys() - {"parametrizations"}:
            tape.end_layer(type(part).__name__)
        tape.scopes.pop()

    with ExitStack() as undo:
        for path, part in module.named_modules():
            if path and not isinstance(part, torch.jit.ScriptModule):
                scope = Submodule(path, any(isinstance(child, torch.jit.ScriptModule) for child in part.children()))
                undo.enter_context(part.register_forward_pre_hook(partial(enter, scope), prepend=True))
                undo.enter_context(part.register_forward_hook(leave, always_call=True))
        yield
