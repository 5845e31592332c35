"""Judge a port that is only a dump of its activations. It cannot be run again, so it has one draw."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from regraft.comparing.comparison import Judge, SourceFailed
from regraft.comparing.draws import Draw
from regraft.comparing.findings import Findings
from regraft.comparing.output_evidence import OutputEvidence
from regraft.comparing.proof_inputs import resembling
from regraft.comparing.sides import Dump, Side
from regraft.core.dtypes import STRING, Array, is_float
from regraft.runtime import feeds

_MOST_READINGS = 4
_NUDGE = 0.05  # an output that is dead on the dump's input must stay dead on the input that it is contrasted with


def readings(source: Side, dump: Dump, given: Draw) -> Iterator[Draw]:
    """The ways to complete the `given` inputs from the dump, the likeliest first."""
    missing = [name for name in source.inputs if name not in given.arrays]
    choices = [dump.readings(name, source.inputs[name])[:_MOST_READINGS] for name in missing]
    distinct = (each for each in itertools.product(*choices) if len(dict(each)) == len(each))
    for chosen in itertools.islice(distinct, _MOST_READINGS):
        found = {name: feeds.cast(name, x, source.inputs[name]) for name, (_, x) in zip(missing, chosen, strict=True)}
        words = [given.told] * bool(given.arrays) + [f"the port's {key}" for key, _ in chosen]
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
            evidence.contrast(nearby, judge.run(nearby))
        evidence.require()
    return findings


def _nudged(array: Array, towards: Array) -> Array:
    real = array.dtype != STRING and is_float(array.dtype) and np.any(array % 1)
    return np.asarray(array + _NUDGE * (towards - array), array.dtype) if real else towards
