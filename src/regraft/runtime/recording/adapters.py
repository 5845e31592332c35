"""For a while, let a live module take or give tensors of another shape than it does."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

import torch

from regraft.runtime.recording.module_tracer import Module
from regraft.runtime.recording.tensors import TorchTensor
from regraft.runtime.tracing.calls import named_results, substituted


@contextmanager
def on_clips(module: Module, frames: int, ranks: Collection[int]) -> Iterator[None]:
    """It takes images, and runs on clips (batch, channels, time, height, width) that repeat them.

    An output that has one axis more than the `ranks` has one for time. It becomes its first frame, plus the widest gap
    between two frames, so that it is right only if all are.
    """

    def clip(_: str, x: object) -> object:
        is_image = isinstance(x, torch.Tensor) and x.ndim == 4
        return x.unsqueeze(2).repeat(1, 1, frames, 1, 1) if is_image else x  # type: ignore[attr-defined]

    def frame(y: TorchTensor) -> TorchTensor:
        has_time = y.ndim > 2 and y.ndim not in ranks and y.ndim - 1 in ranks
        return y.select(2, 0) + (y.amax(2) - y.amin(2)) if has_time else y

    before = module.register_forward_pre_hook(lambda _, *given: substituted(given, clip), with_kwargs=True)
    with before, _changing_results(module, frame):
        yield


@contextmanager
def without_padding(module: Module, sizes: Mapping[int, int]) -> Iterator[None]:
    """Outputs whose last axis has one of these sizes keep only as much of it as that size's value."""
    with _changing_results(module, lambda y: y[..., : sizes[y.shape[-1]]] if y.ndim and y.shape[-1] in sizes else y):
        yield


@contextmanager
def _changing_results(module: Module, change: Callable[[TorchTensor], TorchTensor]) -> Iterator[None]:
    def changed(_: Module, given: object, results: object) -> object:
        named = named_results(results, ())
        return {key: change(y) if isinstance(y, torch.Tensor) else y for key, y in named.items()}

    with module.register_forward_hook(changed):
        yield
