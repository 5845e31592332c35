"""How masks follow tensors from layer to layer. Few versions of Keras write them into the config.

A layer passes its mask on, drops it, or computes a new one. Only that last needs a node, whose op is
`CLASS.compute_mask`. So a mask that no layer reads costs nothing, and blocks nothing.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from regraft.core.dataflow import Ref
from regraft.formats.keras.lowering.steps import Step, Steps
from regraft.formats.keras.reading.network import Json, Layer, Version, leaves, mapped
from regraft.formats.keras.reading.weight_roles import roles

COMPUTE_MASK = ".compute_mask"

_RECURRENT = re.compile(r"(CuDNN)?(LSTM|GRU)|(Simple)?RNN|ConvLSTM\dD|Bidirectional")
_HEADS = ("MultiHeadAttention", "GroupedQueryAttention")
_ELEMENTWISE_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")  # their mask needs no shapes
_MERGES = (*_ELEMENTWISE_MERGES, "Concatenate", "Merge")
_READERS = re.compile(
    rf"{_RECURRENT.pattern}|(Additive)?Attention|GlobalAveragePooling1D|Softmax|(Batch|Group)Normalization"
    "|Multiply|Maximum|Minimum"
)
_PASSERS = re.compile(
    r"Activation|ActivityRegularization|\w*Dropout(\dD)?|GaussianNoise|(Ternary)?Dense|(Leaky|Thresholded|P|S)?ReLU|ELU"
    r"|ParametricSoftplus|Softmax|(Batch|Layer|Group|Unit)Normalization|(Additive)?Attention|GroupedQueryAttention"
)
_PASSERS_SINCE = {"MultiHeadAttention": (2, 10), "Identity": (3,), "Normalization": (3,), "Rescaling": (3,)}


class Masks:
    def __init__(self, graph: Steps, version: Version, plugins: Collection[str]) -> None:
        self._graph, self._of, self._version, self._plugins = graph, graph.masks, version, plugins

    def given(self, step: Step) -> Json:
        """The mask of the first argument, in its nesting, unless the call names one. None if there is none."""
        named = step.kwargs.get("mask")
        found = mapped(step.args[:1], Ref, self._of.get)[0] if step.args and not leaves(named, Ref) else named
        return found if leaves(found, Ref) else None

    def with_masks(self, op: str, step: Step, given: Json) -> Step:
        """The call, with the masks that its layer reads."""
        if step.layer.is_function:
            return step
        kwargs = {key: value for key, value in step.kwargs.items() if key != "mask"}
        if op in _HEADS and self._version.since(2, 10):
            tensors = dict(zip(("query", "value", "key"), step.args, strict=False)) | kwargs
            for key in ("query", "value", "key"):
                is_written = kwargs.get(f"{key}_mask") is not None and not self._erases(op, key)
                if not is_written and isinstance(tensors.get(key), Ref):
                    kwargs[f"{key}_mask"] = self._of.get(tensors[key])
        # Keras 3 hands a layer its input's mask only if no other argument holds a tensor, such as a first state.
        is_withheld = self._version.since(3) and leaves([step.args[1:], kwargs], Ref) and not step.kwargs.get("mask")
        reads = op in self._plugins or (_READERS.fullmatch(op) and not is_withheld)
        return replace(step, kwargs=kwargs, mask=given if reads else None)

    def _erases(self, op: str, key: str = "query") -> bool:
        """Since Keras 3.8 this layer takes the query's mask from the tensor, and then strips its inputs of theirs."""
        return op == "MultiHeadAttention" and key == "query" and self._version.since(3, 8)

    def follow(self, op: str, step: Step, given: Json, results: Sequence[Ref]) -> None:
        """Give the results their masks."""
        if (mask := self._result_mask(op, step, given, results[0].node)) is not None:
            twice = op == "Bidirectional" and step.layer.config.get("merge_mode", "concat") is None
            self._of.update(dict.fromkeys(results[: 1 + twice], mask))
        if self._erases(op):
            for ref in leaves([step.args[:3], [step.kwargs.get(key) for key in ("query", "value", "key")]], Ref):
                self._of.pop(ref, None)

    def _result_mask(self, op: str, step: Step, given: Json, name: str) -> Ref | None:
        layer = step.layer
        if isinstance(given, list) and self._version.since(3) and not self._version.since(3, 4):
            return None  # these versions look for a mask on the list itself
        if self._computes(op, layer, given) and not step.kwargs.get("reverse"):
            own = replace(step, args=(None,) if op in _ELEMENTWISE_MERGES else step.args[:1], kwargs={}, mask=given)
            return self._graph.add(f"{name}/mask", f"{op}{COMPUTE_MASK}", own, added=True)
        first: Ref | None = given[0] if isinstance(given, list) else given
        if op in _HEADS:
            first = step.kwargs.get("query_mask") or first
        return first if isinstance(first, Ref) and self._passes(op, layer) else None

    def _computes(self, op: str, layer: Layer, given: Json) -> bool:
        if f"{op}{COMPUTE_MASK}" in self._plugins or op == "Masking":
            return True
        if op.endswith("Embedding") and not layer.is_custom and roles(layer, self._version):
            return bool(layer.config.get("mask_zero"))
        if op in _MERGES and given is not None:
            needs_all = self._version.since(3, 4) and op != "Concatenate"
            return layer.config.get("mode") not in ("dot", "cos") and not (needs_all and None in given)
        if layer.op == "Lambda":
            return layer.config.get("mask") is not None
        return given is not None and roles(layer, self._version) is None

    def _passes(self, op: str, layer: Layer) -> bool:
        if _RECURRENT.fullmatch(op):
            inner = layer.parts.get("layer", layer)
            return bool(inner.config.get("return_sequences")) and not self._version.since(3, 16)
        if op == "ReLU" and self._version.is_tf:
            return self._version.since(2, 3)
        return self._version.since(*_PASSERS_SINCE[op]) if op in _PASSERS_SINCE else bool(_PASSERS.fullmatch(op))
