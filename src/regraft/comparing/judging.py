"""From two traces to a verdict, or to the reason why there is none."""

from collections.abc import Callable, Mapping

import numpy as np

from regraft.comparing import diagnosis, evidence
from regraft.comparing.evidence import Undecided
from regraft.comparing.findings import Findings
from regraft.comparing.fresh import Fresh
from regraft.comparing.pairing import Pairing
from regraft.comparing.reporting import Report
from regraft.comparing.traces import Trace
from regraft.core.dtypes import Array, dtype_name, is_float
from regraft.core.errors import some

TOLERANCE = 1e-4
_COARSE = {"bfloat16": 5e-2, "float16": 1e-2}
_DRIFT = 1000  # how far the outputs may be beyond one estimate of the whole network's rounding noise


@np.errstate(all="ignore")
def judge(
    source: Trace,
    port: Trace,
    moved: bool,
    tolerance: float | None,
    fresh: Fresh,
    vary: Callable[[], Mapping[str, Array]] | None = None,
) -> Findings:
    """`vary` gives the source's outputs for other inputs. With a `tolerance`, nothing below it counts as a fault."""
    _refuse_nans(source)
    pairing = Pairing(source, port, _tolerance(source, port) if tolerance is None else tolerance, moved)
    outputs = source.wiring.outputs
    if not all(name in pairing.pairs and pairing.vouches(name) for name in outputs):
        pairing.restart()
    unpaired = [name for name in outputs if name not in pairing.pairs]
    if unpaired and port.evaluate:
        pairing.distrust_selections()
    report = Report(pairing)
    if tolerance is None and (found := diagnosis.subtle(pairing)):
        return report.of_diagnosis(found)
    suspicious = report.lost and (report.unexplained or (unpaired and not port.partial))
    provable = unpaired or any(source.values[name].size for name in outputs)  # empty outputs confirm no cause
    found = diagnosis.diagnose(pairing, report.reach()) if suspicious and provable else None
    if found and (unpaired or found.complete):  # against outputs that agree, only a whole explanation counts
        return report.of_diagnosis(found)
    if unpaired:
        return report.of_unknown(*report.locate(unpaired))
    if drifted := _drifted(pairing):
        return report.of_unknown(drifted, pairing.pairs[drifted].name)
    return report.of_agreement(_shortcomings(pairing, vary) if vary else [])


def _refuse_nans(source: Trace) -> None:
    spoilt = [name for name in source.wiring.outputs if name in source.floats and source.sketch(name).nans]
    if spoilt:
        before = source.wiring.ancestors(spoilt)
        first = next((name for name in source.floats if name in before and source.sketch(name).nans), spoilt[0])
        raise Undecided(
            f"the source itself gives NaN, first at {source.label(first).name}",
            "there is nothing to compare the port with: check the source's weights, or give a real input with --input",
        )


def _tolerance(*traces: Trace) -> float:
    """By the coarsest floats that either side computes or stores."""
    dtypes = {trace.values[name].dtype for trace in traces for name in trace.floats}
    dtypes |= {tensor.dtype for trace in traces for tensor in trace.wiring.stored.values() if tensor.size > 1}
    return max(_COARSE.get(dtype_name(dtype), TOLERANCE) for dtype in {np.dtype(np.float32), *dtypes})


def _drifted(pairing: Pairing) -> str | None:
    """The first restarted tensor, if the outputs are further apart than rounding can have taken them."""
    for name in pairing.source.wiring.outputs:
        if name in pairing.restarted and pairing.whole_error(name) > _DRIFT * pairing.noise(name, whole=True):
            return pairing.restarted[0]
    return None


def _shortcomings(pairing: Pairing, vary: Callable[[], Mapping[str, Array]]) -> list[str]:
    """Refuses if no output is evidence. A few class numbers are, if the scores that they come from agree."""
    source, other = pairing.source, vary()
    reasons = []
    for name in source.wiring.outputs:
        witnesses = [name]
        if not is_float(source.values[name].dtype):
            behind = source.wiring.ancestors([name], set(source.floats).__contains__)
            scores = [parent for each in behind for parent in source.wiring.parents(each) if parent not in behind]
            witnesses += [each for each in scores if each in pairing.pairs]
        found = [evidence.shortcoming(source, each, other, pairing.tolerance) for each in witnesses]
        if all(found):
            reasons.append(f"the output {source.label(name).name} {found[0]}")
    if len(reasons) == len(source.wiring.outputs):
        raise Undecided(
            "no difference was found, but these outputs could not have shown one",
            *some(reasons, 5),
            "give a real --input, in the range that the model expects, or compare an earlier tensor with --fetch NAME",
        )
    return [f"{reason}, so it is no evidence" for reason in reasons]
