"""How large a graph's inner values get, found by running it on noise."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import STRING, Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.graph.assembly import value_namer
from regraft.graph.channels import channel_axis
from regraft.graph.common import Graph, Value
from regraft.runtime.session import Session, TimedOut

_DYNAMIC_SIZES = (64, 224, 1)  # tried in turn for each dynamic axis but the first
_SECONDS = 120


def peaks_on_noise(graph: Graph, values: Sequence[Value]) -> Mapping[Value, Sequence[float]] | None:
    """The largest magnitude of each value on normal noise and, if there are images, on pixels from 0 to 255.

    None if the graph does not run on those.
    """
    with suppress(RegraftError), _measuring(graph, values) as names:
        session = Session(graph, optimise=False)
        is_dynamic = any(None in (spec.shape or ())[1:] for spec in graph.inputs.values())
        for size in _DYNAMIC_SIZES if is_dynamic else (1,):
            try:
                runs = [session.run(arrays, _SECONDS) for arrays in _draws(graph.inputs, size)]
            except TimedOut:
                break
            except RegraftError:
                continue
            return {value: [float(run[name]) for run in runs] for value, name in zip(values, names, strict=True)}
    return None


@contextmanager
def _measuring(graph: Graph, values: Sequence[Value]) -> Iterator[list[str]]:
    """Meanwhile the graph has an output more for each value. It yields their names."""
    main, nodes = graph.model.graph, []
    fresh = value_namer(main, *(node.name or "" for node in main.all_nodes()))
    for x in values:
        size = Value(name=fresh("magnitude"), type=x.type, shape=x.shape)
        peak = Value(name=fresh("peak"), type=x.type, shape=ir.Shape([]))
        nodes.append(ir.node("Abs", [x], outputs=[size], name=size.name))
        nodes.append(ir.node("ReduceMax", [size], {"keepdims": 0}, outputs=[peak], name=peak.name))
    peaks = [node.outputs[0] for node in nodes[1::2]]
    main.extend(nodes)
    main.outputs.extend(peaks)
    try:
        yield [peak.name or "" for peak in peaks]
    finally:
        for _ in peaks:
            main.outputs.pop()
        main.remove(nodes, safe=True)


def _draws(inputs: Mapping[str, TensorSpec], size: int) -> list[dict[str, Array]]:
    random, noise, pixels = np.random.default_rng(0), {}, {}
    for name, spec in inputs.items():
        shape = tuple((size if axis else 1) if n is None else n for axis, n in enumerate(spec.shape or ()))
        dtype = spec.dtype or np.dtype(np.float32)
        if is_float(dtype):
            noise[name] = np.asarray(random.standard_normal(shape), dtype)
        else:  # 1 is a valid index, length or mask nearly everywhere
            is_switch = not shape and dtype.kind == "b"
            noise[name] = np.full(shape, "" if dtype == STRING else not is_switch, dtype)
        is_image = len(shape) > 3 or channel_axis(shape, "usually last", lambda: None) is not None
        if is_image and (is_float(dtype) or dtype == np.uint8):
            pixels[name] = random.uniform(0, 255, shape).astype(dtype)
    return [noise, noise | pixels] if pixels else [noise]
