"""Tensors of 8 bits or fewer that mean nothing without a scale, which is stored beside them under a name of its own."""

import re
from collections import defaultdict

from regraft.core.dtypes import is_float
from regraft.core.tensor import Tensor
from regraft.core.transforms import Divide, Scale
from regraft.core.weights import Weights
from regraft.recipe.plan import Plan

_SCALE = re.compile(r"scale|absmax|^scb$|quant_map", re.I)
_OF_ACTIVATIONS = re.compile(r"input|output|(^|_)(act|activation|k|v|q|kv|prob)(_|$)", re.I)
_ROLE = re.compile(r"(_quantized|_packed|_blocks|_data|_q)$")


def scales_of(weights: Weights) -> dict[str, list[str]]:
    """The scales of each such tensor: `fc.weight_scale`, `fc.scale_weight` or `fc.weight.absmax` for `fc.weight`."""
    narrow = [name for name, tensor in weights.items() if _is_narrow(tensor) and not _is_scale(name)]
    if not narrow:
        return {}
    by_scope: dict[str, list[str]] = defaultdict(list)
    for name in filter(_is_scale, weights):
        by_scope[_split(name)[0]].append(name)
    found = {name: by_scope.get(name) or _beside(name, by_scope.get(_split(name)[0], []), weights) for name in narrow}
    return {name: scales for name, scales in found.items() if scales}


def refuse_separation(plan: Plan) -> None:
    """A loader applies the scale to a tensor of 8 bits, and takes a wider one as it is."""
    scales = scales_of(plan.source)
    for entry in plan.entries.values() if scales else ():
        is_applied = any(isinstance(step, Scale | Divide) for step in entry.steps)
        for name in scales.keys() & entry.sources:
            is_cast = is_float(entry.tensor.dtype) and entry.tensor.dtype != plan.source[name].dtype
            if is_cast and not is_applied and set(scales[name]).isdisjoint(entry.sources):
                plan.fail(
                    "a cast would separate 8-bit values from their scale",
                    f"{name} is scaled by {', '.join(scales[name])}",
                    advice="dequantise the model in its framework first, or leave its types as they are",
                )


def _beside(name: str, candidates: list[str], weights: Weights) -> list[str]:
    scope, leaf = _split(name)
    stem = _ROLE.sub("", leaf)
    if named := [scale for scale in candidates if stem and stem in _split(scale)[1]]:
        return named
    # A bare `scale` of the same type is a normalisation layer's, in a model that was cast as a whole.
    general = (scale for scale in candidates if not _OF_ACTIVATIONS.search(_split(scale)[1]))
    is_weight = leaf != "bias" and (bool(scope) or leaf in ("weight", "kernel"))
    return [scale for scale in general if is_weight and weights[scale].dtype != weights[name].dtype]


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype.itemsize == 1 and tensor.dtype.kind != "b"


def _is_scale(name: str) -> bool:
    return _SCALE.search(_split(name)[1]) is not None


def _split(name: str) -> tuple[str, str]:
    cut = max(name.rfind("."), name.rfind("/"))
    return name[: max(cut, 0)], name[cut + 1 :]
