"""`convert --verify` for a graph with state. The first call starts from the defaults, so only later ones test it."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from regraft.api.opened_model import open_model
from regraft.api.python_files import run_python
from regraft.comparing.inputs.draws import Arrays
from regraft.comparing.inputs.variants import resembling
from regraft.core.dtypes import Array
from regraft.core.request import TensorSpec
from regraft.graph.common import Graph
from regraft.runtime.session import Session
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.calls import named_results, users_code

CALLS = 3

Call = Callable[[Arrays], list[Array]]  # gives the outputs in order, and keeps its state for the next call


def error_over_calls(ours: Call, theirs: Call, arrays: Arrays) -> float:
    """The largest error over several calls in a row, on inputs like `arrays`. State counts where both show it."""
    random, errors = np.random.default_rng(0), [0.0]
    for _ in range(CALLS):
        for want, got in zip(ours(arrays), theirs(arrays), strict=False):
            errors.append(measures.error(want, got) if want.shape == got.shape else math.inf)
        arrays = resembling(arrays, random)
    return max(errors)


def graph_calls(graph: Graph, declared: Graph) -> Call:
    """`declared` says where the state starts, and which output to feed to which input. Those outputs come last."""
    session, state = Session(graph), declared.state
    carried = {name: declared.defaults[name].numpy() for name in state}

    def call(arrays: Arrays) -> list[Array]:
        outputs = session.run({**arrays, **carried})
        carried.update({name: outputs.pop(output) for name, output in state.items()})
        return [*outputs.values(), *carried.values()]

    return call


def file_calls(path: Path, written: Graph) -> Call:
    """An input that has a default is read as a constant, unless it is named."""
    fed = dict.fromkeys([*written.inputs, *written.state], TensorSpec())
    return graph_calls(open_model([path]).build(fed), written)


def module_calls(path: Path) -> Call:
    """The generated PyTorch source keeps its state inside the module."""
    import torch

    from regraft.runtime.recording.tensors import to_array, to_tensor

    live = run_python(path)

    def call(arrays: Arrays) -> list[Array]:
        with torch.no_grad(), users_code("its forward"):
            results = live.function(*(to_tensor(arrays[name]) for name in live.inputs or ()))
        return [to_array(tensor) for tensor in named_results(results, ()).values()]

    return call
