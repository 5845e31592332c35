"""PyTorch's ops in ONNX's words. Importing a file of rules registers them."""

from collections.abc import Callable, Mapping, Sequence

from regraft.runtime.recording.aten_ops import arithmetic, layers, recurrent, shapes, windows  # noqa: F401
from regraft.runtime.recording.aten_ops.quantised import quantised_rule
from regraft.runtime.recording.aten_ops.table import RULES, Spelling, bound
from regraft.runtime.recording.replay import tensors_in
from regraft.runtime.recording.tensors import AtenOp, is_plain


def rule_for(op: AtenOp, args: Sequence[object], kwargs: Mapping[str, object]) -> Callable[..., Spelling] | None:
    """With the arguments bound. An op that works in place has the rule of the one that does not."""
    kind, given = op.overloadpacket.__name__.removesuffix("_"), tensors_in((args, kwargs))
    if op.namespace == "quantized" or kind == "quantize_per_tensor" or any(x.is_quantized for x in given):
        return quantised_rule(op, args, kwargs)
    if op.namespace == "aten" and kind in RULES and all(map(is_plain, given)):
        return bound(RULES[kind], op, args, kwargs)
    return None
