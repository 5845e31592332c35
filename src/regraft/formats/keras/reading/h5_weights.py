"""The weights of an `.h5`. Each layer of the outermost model has one list, with all that is nested inside it.

The list has the trainable weights first. Old configs do not say what was frozen, so the tensors' names decide where
they can, and the order where they cannot.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from regraft.core.text import counted
from regraft.formats.keras.reading.network import STATE_THE_VERSION, Layer, Version
from regraft.formats.keras.reading.weight_roles import BELONG_TOGETHER, STATISTICS, own_names, roles

Slot = tuple[Layer, str]  # a layer, and one of its roles

_RANDOM_STATE = re.compile(r"/(StateVar|cond/Variable)(_\d+)?:0$")  # of augmentation, in some versions of tf.keras
_TELLING_NAMES = re.compile(r"(kernel|bias|gamma|beta|moving_mean|moving_variance|embeddings|vector_u)(_\d+)?(:\d+)?$")


def assign(model: Layer, groups: Mapping[str, list[str]], version: Version) -> tuple[str, ...]:
    groups = {name: [x for x in tensors if not _RANDOM_STATE.search(x)] for name, tensors in groups.items()}
    stored = {name: tensors for name, tensors in groups.items() if tensors}
    owners = _owners(model.children, groups, version)
    for layer in model.children:
        _share_out(layer, groups.get(owners.get(layer.name, ""), []), version)
    return tuple(name for name in stored if name not in owners.values())


def _owners(layers: Sequence[Layer], groups: Mapping[str, list[str]], version: Version) -> dict[str, str]:
    """Each layer's group. Keras goes by order, since a model that is built twice gets other names."""
    stored = [name for name, tensors in groups.items() if tensors]
    if stored != [layer.name for layer in layers if groups.get(layer.name)]:
        unknown = {layer for layer in layers if any(roles(each, version) is None for each in layer.walk())}
        known = {layer for layer in layers if _in_layer_order(layer, version)}
        for weighted in (known, known | unknown):
            if len(weighted) == len(stored):
                return dict(zip((layer.name for layer in layers if layer in weighted), stored, strict=True))
    return {layer.name: layer.name for layer in layers}


def _share_out(owner: Layer, tensors: list[str], version: Version) -> None:
    if not owner.children and roles(owner, version) is None:
        owner.weights = own_names(tensors)
        return
    slots, *others = (_order(owner, tensors, each) for each in (version.candidates() if owner.children else [version]))
    if any(other != slots for other in others):
        problem = (
            f"the order of its weights differs between versions, and the file is from {version}",
            STATE_THE_VERSION,
        )
    elif slots is None:
        wanted, stored = counted(len(_in_layer_order(owner, version)), "weight"), counted(len(tensors), "tensor")
        problem = f"its config calls for {wanted}, which the {stored} stored for it cannot be", BELONG_TOGETHER
    else:
        for (layer, role), tensor in zip(slots, tensors, strict=True):
            layer.weights[role] = tensor
        return
    for layer in owner.walk():
        if layer is owner or roles(layer, version) != []:
            layer.problem = problem


def _order(owner: Layer, tensors: list[str], version: Version) -> list[Slot] | None:
    """The slot of each tensor. None if no likely order fits their number and their names."""
    orders = _likely_orders(owner, tensors, version)
    return next((slots for slots in orders if len(slots) == len(tensors) and all(map(_fits, slots, tensors))), None)


def _likely_orders(owner: Layer, tensors: list[str], version: Version) -> Iterator[list[Slot]]:
    if owner.children:
        yield _by_scopes(owner, tensors, version)
    trainable, others = _by_trainability(owner, version)
    orders = [trainable + others, _in_layer_order(owner, version)]
    ignores_freezing = owner.children and version.since(2, 3) and not version.is_tf
    yield from reversed(orders) if ignores_freezing else orders


def _fits(slot: Slot, tensor: str) -> bool:
    """Whether a tensor's name, if it tells a role, tells this one."""
    named, wanted = _TELLING_NAMES.search(tensor), _TELLING_NAMES.search(slot[1])
    return named is None or wanted is None or named[1] == wanted[1]


def _in_layer_order(owner: Layer, version: Version) -> list[Slot]:
    return [(layer, role) for layer in owner.walk() for role in roles(layer, version) or ()]


def _by_trainability(layer: Layer, version: Version) -> tuple[list[Slot], list[Slot]]:
    """The weights that are trained, and the others."""
    own = [(layer, role) for role in roles(layer, version) or ()]
    trainable, others = [x for x in own if x[1] not in STATISTICS], [x for x in own if x[1] in STATISTICS]
    for child in layer.children:
        inner = _by_trainability(child, version)
        trainable, others = trainable + inner[0], others + inner[1]
    if layer.config.get("trainable", True):
        return trainable, others
    return [], _in_layer_order(layer, version) if version.since(3) else trainable + others


def _by_scopes(owner: Layer, tensors: list[str], version: Version) -> list[Slot]:
    """A tensor's name usually holds that of its layer. Empty unless every tensor's does."""
    members: dict[str, list[Layer]] = defaultdict(list)
    for layer in _members(owner):
        members[layer.name].append(layer)
    found: dict[Layer, list[str]] = defaultdict(list)
    for tensor in tensors:
        scope = tensor.split(f"{owner.name}/", 1)[-1].split("/")[:-1]
        spans = ("/".join(scope[start:end]) for end in range(len(scope), 0, -1) for start in range(end))
        layers = next((members[span] for span in spans if span in members), [])
        if len(layers) != 1:
            return []
        found[layers[0]].append(tensor)
    slots: dict[str, Slot] = {}
    for layer in _members(owner):
        own = found[layer]
        wanted = _in_layer_order(layer, version) or _unknown_slots(layer, own, version)
        if len(wanted) != len(own):
            return []
        slots.update(zip(own, wanted, strict=True))
    return [slots[tensor] for tensor in tensors]


def _members(layer: Layer) -> Iterator[Layer]:
    """The layers inside that are not models, and wrap none."""
    for child in layer.children:
        yield from _members(child) if any(each.graph for each in child.walk()) else [child]


def _unknown_slots(layer: Layer, tensors: list[str], version: Version) -> list[Slot]:
    unknown = [each for each in layer.walk() if roles(each, version) is None]
    return [(unknown[0], name) for name in own_names(tensors)] if len(unknown) == 1 else []
