"""A Caffe network: its layers for one phase, stage and level, in the order that they run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from regraft.core.errors import RegraftError, nearest, within
from regraft.core.source import Selection
from regraft.core.tensor import Tensor
from regraft.formats.caffe.reading.binary import blob_in_memory
from regraft.formats.caffe.reading.settings import Settings
from regraft.wire.proto_text import Fields

PHASES = ("TEST", "TRAIN")


@dataclass(frozen=True, eq=False)
class Blob:
    """One of a layer's learned arrays. Layers that share it hold the same object.

    name    `LAYER/INDEX`, after the first layer that has it.
    tensor  None if no file holds it.
    filler  what Caffe would fill it with in that case. None if that could only be a mistake, such as a kernel of zeros.
    loose   whether it is shared as PERMISSIVE, so that each layer may see it in a shape of its own.
    """

    name: str
    tensor: Tensor | None
    filler: Settings | None = None
    loose: bool = False

    @property
    def is_missing(self) -> bool:
        return self.tensor is None and (self.filler is None or self.filler.type not in ("constant", "bilinear"))


@dataclass(frozen=True, eq=False)
class CaffeLayer:
    name: str
    type: str
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    phase: str
    settings: Settings
    blobs: tuple[Blob, ...] = ()


@dataclass(frozen=True)
class Net:
    """`binary` is set if the graph comes from a caffemodel, and `has_weights` unless it is a prototxt alone.

    `unused` are the stored tensors that belong to no layer of the prototxt, in any phase.
    `declared` are all of a prototxt's layers, with those of other phases, stages and levels.
    """

    layers: tuple[CaffeLayer, ...]
    binary: bool
    has_weights: bool
    unused: Mapping[str, Tensor] = field(default_factory=dict)
    declared: Sequence[Fields] = ()


def chosen_layers(layers: Sequence[Fields], state: Settings, selection: Selection) -> list[CaffeLayer]:
    """The layers of a prototxt whose rules fit. As in Caffe, only the stages of the file's own `state` count."""
    phase = _phase(selection)
    stages = {*state.stage, *selection.stages}
    level = selection.level or 0
    chosen, mentioned = [], set(state.stage)
    for number, fields in enumerate(layers, 1):
        settings = Settings.of("LayerParameter", fields)
        with within(f"layer {next(iter(fields.get('name', [])), number)}"):
            include, exclude = settings.include, settings.exclude
            if include and exclude:
                raise RegraftError("it has both include and exclude rules")
            mentioned.update(stage for rule in include + exclude for stage in rule.stage + rule.not_stage)
            if any(_meets(rule, phase, stages, level) for rule in include + exclude) == bool(include):
                tensors = [blob_in_memory(blob) for blob in settings.blobs]
                chosen.append(_layer(settings, settings.get("phase", phase), tensors))
    for stage in selection.stages:
        if stage not in mentioned:
            raise RegraftError(f"no layer has a rule for the stage {stage}", nearest(stage, mentioned))
    return chosen


def saved_layers(layers: Sequence[Fields], selection: Selection) -> list[CaffeLayer]:
    """The layers of a caffemodel. Caffe chose them when it saved the file, and added Splits, which are taken out."""
    phase = _phase(selection)
    kept = []
    original: dict[str, str] = {}
    for fields in layers:
        fields["bottom"] = [original.get(name, name) for name in fields.get("bottom", [])]
        tensors = fields.pop("blobs", [])
        layer = _layer(Settings.of("LayerParameter", fields), phase, tensors)
        if _is_added_split(layer):
            original |= dict.fromkeys(layer.tops, layer.bottoms[0])
        else:
            kept.append(layer)
    return kept


def _is_added_split(layer: CaffeLayer) -> bool:
    generated = all(top in layer.bottoms or re.search(r"_split_\d+$", top) for top in layer.tops)
    return layer.type == "Split" and layer.name.endswith("_split") and len(layer.bottoms) == 1 and generated


def _layer(settings: Settings, phase: str, tensors: Sequence[Tensor]) -> CaffeLayer:
    name = settings.name
    blobs = tuple(Blob(f"{name}/{index}", tensor) for index, tensor in enumerate(tensors))
    return CaffeLayer(name, settings.type or "?", tuple(settings.bottom), tuple(settings.top), phase, settings, blobs)


def _phase(selection: Selection) -> str:
    phase = (selection.phase or "TEST").upper()
    if phase not in PHASES:
        raise RegraftError(f"there is no phase {selection.phase}", "Caffe has test and train")
    return phase


def _meets(rule: Settings, phase: str, stages: set[str], level: int) -> bool:
    if oddities := rule.oddities():
        raise RegraftError(f"in a rule, {oddities[0]}")
    return bool(
        rule.get("phase", phase) == phase
        and rule.get("min_level", level) <= level <= rule.get("max_level", level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
    )
