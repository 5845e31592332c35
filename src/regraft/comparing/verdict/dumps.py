"""Judge a port that is only a dump of its activations. It cannot be run again, so it has one draw."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from regraft.comparing.axis_orders import inverse
from regraft.comparing.findings import Findings
from regraft.comparing.inputs import input_links
from regraft.comparing.inputs.draws import Draw
from regraft.comparing.inputs.variants import is_whole, resembling
from regraft.comparing.verdict.comparison import Judge, SourceFailed
from regraft.comparing.verdict.output_evidence import OutputEvidence
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.core.text import shape_text
from regraft.runtime import feeds
from regraft.runtime.tracing.measures import as_real
from regraft.runtime.tracing.trace import Trace, loose_tensors
from regraft.runtime.tracing.tracers import Traceable

_MOST_READINGS = 4
_NUDGE = 0.05  # an output that is dead on the dump's input must stay dead on the input that it is contrasted with


class Dump:
    """Activations from any framework, under any names, with or without the input that they came from."""

    def __init__(self, place: str, arrays: Mapping[str, Array]) -> None:
        self._place = place
        self._arrays = {name: as_real(array) for name, array in arrays.items() if array.dtype.kind not in "OSU"}

    def trace(self) -> Trace:
        return loose_tensors(self._arrays)

    def readings(self, name: str, spec: TensorSpec) -> list[tuple[str, Array]]:
        """The arrays that may be the source's input `name`, in its layout, the likeliest first."""

        def likelihood(key: str) -> tuple[bool, bool]:
            return key.removesuffix(":0") != name.removesuffix(":0"), key.lower() not in ("x", "input", "inputs")

        found = []
        for key in sorted(self._arrays, key=likelihood):
            array = self._arrays[key]
            if spec.shape and array.ndim == len(spec.shape) - 1:
                array = array[None]
            if spec.dtype is None or is_float(spec.dtype) or not is_float(array.dtype):
                shape = spec.shape and (None, *spec.shape[1:])
                links = input_links.links(name, TensorSpec(shape), TensorSpec(array.shape))
                found += [(key, array.transpose(inverse(link.axes))) for link in links if link.axes is not None]
        if not found:
            raise RegraftError(
                f"{self._place}: nothing in it fits the input {name} {shape_text(spec.shape)}",
                "as a port, a file without a graph must hold activations: save the input with them, or give --input",
                "to compare weights, use `regraft diff`",
            )
        return found


def readings(source: Traceable, dump: Dump, given: Draw) -> Iterator[Draw]:
    """The ways to complete the `given` inputs from the dump, the likeliest first."""
    missing = [name for name in source.inputs if name not in given.arrays]
    choices = [dump.readings(name, source.inputs[name])[:_MOST_READINGS] for name in missing]
    distinct = (each for each in itertools.product(*choices) if len(dict(each)) == len(each))
    for chosen in itertools.islice(distinct, _MOST_READINGS):
        found = {name: feeds.cast(name, x, source.inputs[name]) for name, (_, x) in zip(missing, chosen, strict=True)}
        words = [given.told] if given.arrays else []
        words += [f"the port's {key}" for key, _ in chosen]
        arrays = {**given.arrays, **{name: np.asarray(x, order="C") for name, x in found.items()}}
        yield Draw(arrays, " and ".join(words) or "none")


def judge_dump(judge: Judge, dump: Dump, draw: Draw) -> Findings:
    ours = judge.trace(draw.arrays)
    findings = judge(ours, dump.trace(), True, lambda: None)
    if findings.agrees:
        evidence = OutputEvidence(ours, findings)
        others = resembling(draw.arrays, np.random.default_rng(judge.seed))
        nearby = {name: _nudged(array, others[name]) for name, array in draw.arrays.items()}
        with suppress(SourceFailed):
            evidence.contrast(nearby, judge.run(nearby), _NUDGE)
        evidence.require()
    return findings


def _nudged(array: Array, towards: Array) -> Array:
    return towards if is_whole(array) else np.asarray(array + _NUDGE * (towards - array), array.dtype)
