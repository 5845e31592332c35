"""Leave the user's module as it was found, so that no call sees another's state either."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from regraft.runtime.recording.replay import written_by
from regraft.runtime.recording.tensors import AtenOp, TorchTensor, is_plain


@contextmanager
def as_found(module: torch.nn.Module) -> Iterator[None]:
    """The module runs in eval mode, on copies of its buffers. It then gets back its attributes and its parameters.

    The fast paths of nn.MultiheadAttention and nn.TransformerEncoder are off, as they are in training and in an export.
    """
    with ExitStack() as undo, torch.no_grad():
        tensors: list[TorchTensor] = list(module.parameters())
        for part in module.modules():
            if not isinstance(part, torch.jit.ScriptModule):
                tensors += (value for value in vars(part).values() if isinstance(value, torch.Tensor))
                for held in (vars(part), *vars(part).values()):
                    if isinstance(held, dict | list | set):
                        undo.callback(_refill, held, list(held.items() if isinstance(held, dict) else held))
            elif hasattr(part, "training"):
                undo.callback(setattr, part, "training", part.training)
        if any(getattr(part, "training", False) for part in module.modules()):
            with suppress(NotImplementedError):  # an exported program is in the mode that it was exported in
                module.eval()
                undo.callback(module.train, True)
        for tensor in (*filter(is_plain, module.parameters()), *module.buffers()):
            undo.callback(setattr, tensor, "data", tensor.data)
        for buffer in module.buffers():
            buffer.data = buffer.data.clone()
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        with _CopyOnWrite(tensors, undo):
            yield


def _refill(container: Any, items: Sequence[object]) -> None:
    """One that has not changed is left alone, as it may be of a frozen kind."""
    now = list(container.items() if isinstance(container, dict) else container)
    if _identities(now, container) != _identities(items, container):
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(items)


def _identities(items: Sequence[Any], container: object) -> list[int]:
    return [id(each) for item in items for each in (item if isinstance(container, dict) else [item])]


class _CopyOnWrite(TorchDispatchMode):  # type: ignore[misc]
    """Saves a tensor just before an op first writes to it, as `nn.Embedding(max_norm=...)` does to its weight.

    To copy every parameter beforehand would double the memory.
    """

    supports_higher_order_operators = True

    def __init__(self, tensors: Iterable[TorchTensor], undo: ExitStack) -> None:
        super().__init__()
        self._undo = undo
        self._storages = {id(each): each for each in (x.untyped_storage() for x in tensors if is_plain(x))}

    def __torch_dispatch__(
        self, op: AtenOp, types: object, args: Sequence[object] = (), kwargs: Mapping[str, object] | None = None
    ) -> object:
        kwargs = kwargs or {}
        for tensor in filter(is_plain, written_by(op, args, kwargs) if hasattr(op, "_schema") else ()):
            if (storage := self._storages.pop(id(tensor.untyped_storage()), None)) is not None:
                self._undo.callback(storage.copy_, storage.clone())
        return op(*args, **kwargs)
