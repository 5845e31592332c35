"""TensorFlow's dropout, which is arithmetic on uniform noise."""

import math

import onnx_ir as ir

from regraft.formats.torch_source.idioms.patterns import Found, Pattern, match, matches
from regraft.formats.torch_source.ops.activations import dropout_layer
from regraft.formats.torch_source.syntax import Expr, F
from regraft.formats.torch_source.translator import Translator, idiom
from regraft.graph.common import layer_of, shape_of


def _moved(pattern: Pattern) -> list[Pattern]:
    return [pattern, ("Transpose", pattern)]


_RANDOM = ("=", "noise", [("RandomUniformLike",), ("RandomUniform",)])
_BELOW_ONE = [("Min", _RANDOM, 1), _RANDOM]
_NOISE = [("Add", ("Mul", _BELOW_ONE, 1), 0), _BELOW_ONE]
_KEPT = ("GreaterOrEqual", _NOISE, "rate")
_SCALED = [("Mul", "x", "scale"), ("Div", "x", "keep")]
_FORMS = [
    ("Mul", ("Div", "x", "keep"), ("=", "mask", _moved(("Floor", ("Add", "keep", _NOISE))))),
    ("Mul", _SCALED, ("=", "mask", _moved(("Cast", _KEPT)))),
    ("Where", ("=", "mask", _moved(_KEPT)), _SCALED, 0),
]


@idiom("Mul", "Where")
def dropout(t: Translator, node: ir.Node) -> Expr | None:
    for found in matches(t, _FORMS, node.outputs[0], {}):
        x, noise = found["x"], found["noise"].producer()
        usual = noise and (noise.attributes.get_float("low", 0), noise.attributes.get_float("high", 1)) == (0, 1)
        single = all(shape_of(found[key]) in ((), None) for key in found.keys() & {"rate", "keep", "scale"})
        elementwise = x.shape is not None and shape_of(found["mask"]) == t.shape(x)
        if not (usual and single and elementwise and _unbiased(t, found)):
            continue
        rate = t.number(found["rate"]) if "rate" in found else 1 - t.number(found["keep"])
        if isinstance(rate, Expr) or rate:  # the source drops out on every run, so `eval()` must not turn it off
            return F.dropout(t(x), rate if isinstance(rate, Expr) else float(f"{rate:.6g}"))
        return dropout_layer(t, x, 0.0, layer_of(node).name.rpartition("/")[0])
    return None


def _unbiased(t: Translator, found: Found) -> bool:
    """Whether what is kept is scaled by 1 / (1 - rate)."""
    if "rate" not in found:
        return True
    factor = found.get("scale") or found["keep"]
    rate, known = t.known(found["rate"]), t.known(factor)
    if rate is not None and known is not None:
        keep = known.item() if "keep" in found else 1 / (known.item() or math.inf)
        return math.isclose(keep, 1 - rate.item(), rel_tol=1e-5)
    keep_form = ("Sub", 1, "rate")
    made = match(t, keep_form if "keep" in found else ("Div", 1, keep_form), factor)
    return made is not None and made["rate"] is found["rate"]
