"""Identifiers from the source's names. Nothing but ASCII letters, digits and underscores gets through."""

import builtins
import keyword
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from regraft.emit.torch_source import helpers
from regraft.emit.torch_source.members import Member

LONGEST = 32

_KEYWORDS = frozenset(keyword.kwlist)
# `input` is what PyTorch itself calls an input, and no generated code reads from the keyboard.
GLOBALS = _KEYWORDS | {*dir(builtins), *helpers.IMPORTS, *helpers.names(), "load", "self", "l"} - {"input"}
ATTRIBUTES = _KEYWORDS | frozenset(
    "add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr "
    "float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia "
    "named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer "
    "register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook "
    "register_module register_parameter register_state_dict_pre_hook set_extra_state set_submodule share_memory "
    "state_dict to to_empty train training type xpu zero_grad".split()
)

# Parts of a name that say which op does a layer's work, or how the graph was saved.
_NOISE = re.compile(
    r"(Conv[23]D|Conv2DBackpropInput|Conv|ConvTranspose|convolution|conv2d_transpose|depthwise|MatMul|Gemm|BiasAdd"
    r"|Tensordot|FusedBatchNorm(V\d)?|batchnorm|BatchNormalization|LayerNormalization|MaxPool(2d|3D)?|AvgPool(3D)?"
    r"|AveragePool|read|ReadVariableOp|resource|(Stateful)?PartitionedCall|\.ATTRIBUTES|VARIABLE_VALUE)(_\d+)?"
)


class Scope:
    """Hands out each identifier once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved = frozenset(reserved)
        self._counts: Counter[str] = Counter()
        self.taken: set[str] = set()

    def claim(self, wish: str, separator: str = "_") -> str:
        name = f"{wish}_" if wish in self._reserved else wish
        while name in self.taken or name in self._reserved:
            self._counts[wish] += 1
            name = f"{wish}{separator}{self._counts[wish] + 1}"
        self.taken.add(name)
        return name


def identifier(hint: str, fallback: str, longest: int = LONGEST) -> str:
    """In snake case. Of a name that is too long, the end is kept: that is where names differ."""
    parts = words(hint)
    while len(parts) > 1 and len("_".join(parts)) > longest:
        del parts[0]
    name = "_".join(parts)[:longest]
    return f"{fallback}_{name}" if name[:1].isdigit() else name or fallback


def words(hint: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", hint.removesuffix(":0"))
    return re.findall(r"[a-z0-9]+", spaced.encode("ascii", "replace").decode().lower())


def path_of(hint: str) -> list[str]:
    """The scopes of a name, without those that tell a reader nothing."""
    parts = [part for part in hint.split("/") if part]
    return [part for part in parts if not _NOISE.fullmatch(part)] or parts[-1:]


def name_members(members: Sequence[Member]) -> None:
    """After the source's layers, without the scope that all of them are in."""
    paths = [path_of(member.hint) for member in members]
    shared = len(os.path.commonprefix([path[:-1] for path in paths])) if len(paths) > 1 else 0  # noqa: RUF071
    scope = Scope(ATTRIBUTES)
    for member, path in zip(members, paths, strict=True):
        member.text = scope.claim(identifier("/".join(path[shared:]), member.kind))


def name_places(places: Sequence[Member], instances: Sequence[Sequence[Member]]) -> list[str]:
    """Name the members of a block's class by what its instances agree on. Returns a hint for each instance."""
    split = [_split([member.hint for member in instance]) for instance in instances]
    wishes = [_agreed([rests[index] for _, rests in split]) for index in range(len(places))]
    kinds = [place.kind for place in places]
    if len(set(kinds)) == len(kinds) and not {"parameter", "buffer", "block"} & set(kinds):
        wishes = kinds
    wishes = [identifier(wish, kind, 24) for wish, kind in zip(wishes, kinds, strict=True)]
    scope, seen = Scope(ATTRIBUTES), Counter[str]()
    for place, wish in zip(places, wishes, strict=True):
        seen[wish] += 1
        place.text = scope.claim(wish if wishes.count(wish) == 1 else f"{wish}_{seen[wish]}")
    hints = [shared for shared, _ in split]
    if len(set(hints)) == len(hints) and all(hints):
        return hints
    firsts = ["/".join(path_of(instance[0].hint)) for instance in instances]
    ending = os.path.commonprefix([re.split(r"(?=[/_.])", first)[:0:-1] for first in firsts])  # noqa: RUF071
    return [first.removesuffix("".join(reversed(ending))) for first in firsts]


def _split(hints: Sequence[str]) -> tuple[str, list[list[str]]]:
    """What the names of one instance's members start with, and the words of each that follow."""
    pieces = [re.split(r"(?=[/_.])", "/".join(path_of(hint))) for hint in hints]
    if all("/" in hint for hint in hints) and len({path_of(hint)[0] for hint in hints}) == 1:
        pieces = [re.split(r"(?=/)", "".join(piece)) for piece in pieces]
    shared = os.path.commonprefix(pieces)  # noqa: RUF071
    return "".join(shared), [words("".join(piece[len(shared) :])) for piece in pieces]


def _agreed(names: Sequence[list[str]]) -> str:
    """`res2a_branch2a` and `res3b_branch2a` give `res_branch2a`."""
    agreed = []
    for column in zip(*names, strict=False):
        stems = {re.split(r"\d", word)[0] for word in column}
        agreed.append(column[0] if len(set(column)) == 1 else stems.pop() if len(stems) == 1 else "")
    return "_".join(agreed)
