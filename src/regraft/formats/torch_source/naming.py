"""Identifiers from the source's names. Nothing but ASCII letters, digits and underscores gets through."""

import builtins
import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from regraft.formats.torch_source import helpers
from regraft.formats.torch_source.members import Member

LONGEST = 32

_KEYWORDS = frozenset(keyword.kwlist)
# `input` is what PyTorch itself calls an input, and no generated code reads from the keyboard.
GLOBALS = _KEYWORDS | {*dir(builtins), *helpers.IMPORTS, *helpers.names(), "load", "self", "l"} - {"input"}
ATTRIBUTES = _KEYWORDS | frozenset(
    "add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr "
    "float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia "
    "named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer "
    "register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook "
    "register_module register_parameter register_state_dict_pre_hook reset set_extra_state set_submodule share_memory "
    "register_state_dict_post_hook state_dict to to_empty train training type xpu zero_grad "
    # `torch.fx` and `torch.export` add these.
    "add_submodule code delete_submodule graph meta print_readable recompile shape_env to_folder".split()
)

# The last part of a name may only say which op does a layer's work, and any part may tell how the graph was saved.
_OP = re.compile(
    r"(Conv[23]D|Conv2DBackpropInput|Conv|ConvTranspose|convolution|conv2d_transpose|depthwise|MatMul|Gemm|BiasAdd"
    r"|Einsum|FusedBatchNorm(V\d)?|BatchNormalization|LayerNormalization|MaxPool(2d|3D)?|AvgPool(3D)?|AveragePool)(_\d+)?"
)
_NOISE = re.compile(
    r"(read|ReadVariableOp|resource|(Stateful)?PartitionedCall|\.ATTRIBUTES|VARIABLE_VALUE|Tensordot|einsum|batchnorm"
    r"|model|sequential|functional|while|body)(_\d+)*"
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
    return _spelt([], _terms(hint), fallback, longest)


def identifiers(hints: Sequence[str], fallbacks: Sequence[str], longest: int = LONGEST) -> list[str]:
    """For one scope. A name that is too long keeps its end, and the first terms that tell it from the others."""
    terms = [_terms(hint) for hint in hints]
    leads: list[list[int]] = [[] for _ in hints]
    names = [""] * len(hints)
    groups = [list(range(len(hints)))]
    while groups:
        group, alike = groups.pop(), defaultdict(list)
        at = len(shared_start([terms[n] for n in group]))
        for n in group:
            leads[n] += [at] if at < len(terms[n]) and len("_".join(terms[n])) > longest else []
            rest = terms[n][leads[n][-1] + 1 :] if leads[n] else terms[n]
            names[n] = _spelt([terms[n][lead] for lead in leads[n]], rest, fallbacks[n], longest)
            alike[names[n]].append(n)
        groups += [same for same in alike.values() if 1 < len(same) < len(group)]
    return names


def _terms(hint: str) -> list[str]:
    """Words, each with the numbers that follow it."""
    return re.split(r"_(?!\d)", "_".join(words(hint)))


def _spelt(lead: list[str], rest: list[str], fallback: str, longest: int) -> str:
    start = next((at for at in range(len(rest)) if len("_".join(lead + rest[at:])) <= longest), len(rest) - 1)
    name = "_".join(lead + rest[start:])[: 2 * longest if lead else longest].rstrip("_")
    return f"{fallback}_{name}" if name[:1].isdigit() else name or fallback


def words(hint: str) -> list[str]:
    short = re.sub(r"(?i)batch_?norm(alization)?", "_bn", hint.removesuffix(":0"))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", short)
    return re.findall(r"[a-z0-9]+", spaced.encode("ascii", "replace").decode().lower())


def path_of(hint: str) -> list[str]:
    """The scopes of a name, without those that tell a reader nothing."""
    parts = [part for part in hint.split("/") if part]
    kept = parts[:-1] if parts and _OP.fullmatch(parts[-1]) else parts
    # PyTorch's exporter repeats a container's name in those of its items: `layer1/layer1.0`.
    kept = [part for part, after in zip(kept, [*kept[1:], ""], strict=False) if not after.startswith(f"{part}.")]
    return [part for part in kept if not _NOISE.fullmatch(part)] or parts[-1:]


def name_members(members: Sequence[Member]) -> None:
    """After the source's layers."""
    paths = _shortened([path_of(member.hint) for member in members])
    _claim(members, ["/".join(path) for path in paths])


def _shortened(paths: Sequence[list[str]]) -> list[list[str]]:
    """Without the scopes that are alone in the one above them, since those tell no two names apart."""
    children = defaultdict(set)
    for path in paths:
        for depth in range(len(path) + 1):
            children[tuple(path[:depth])].add("/".join(path[depth : depth + 1]))
    return [[part for n, part in enumerate(path) if len(children[tuple(path[:n])]) > 1] or path[-1:] for path in paths]


def _claim(members: Sequence[Member], hints: Sequence[str]) -> None:
    """Members that want one name are told apart by their kinds, and then by numbers."""
    scope = Scope(ATTRIBUTES)
    first_kind: dict[str, str] = {}
    for member, wish in zip(members, identifiers(hints, [member.kind for member in members]), strict=True):
        same = first_kind.setdefault(wish, member.kind) == member.kind
        member.text = scope.claim(wish if same else f"{wish}_{member.kind}")


def name_places(places: Sequence[Member], instances: Sequence[Sequence[Member]]) -> list[str]:
    """Name the members of a block's class by what its instances agree on. Returns a hint for each instance."""
    split = [_split([member.hint for member in instance]) for instance in instances]
    wishes = [_agreed([rests[index] for _, rests in split]) for index in range(len(places))]
    kinds = [place.kind for place in places]
    layers = not {"parameter", "buffer", "block"} & set(kinds)
    kinds_suffice = len(set(kinds)) == len(kinds)
    names_suffice = all(wishes) and len({*zip(wishes, kinds, strict=True)}) == len(kinds)
    _claim(places, _by_kind(kinds) if layers and (kinds_suffice or not names_suffice) else wishes)
    return _instance_hints(instances)


def _by_kind(kinds: Sequence[str]) -> list[str]:
    """As in `conv1`, `bn`, `conv2`: a kind is numbered if it occurs again."""
    return [f"{kind}{kinds[: n + 1].count(kind)}" if kinds.count(kind) > 1 else kind for n, kind in enumerate(kinds)]


def _instance_hints(instances: Sequence[Sequence[Member]]) -> list[str]:
    """What the names of each one's layers share, or else the name of its first layer that has weights."""
    weighted = [[member for member in members if member.tensors or member.contents] or members for members in instances]
    for chosen in (instances, weighted):
        hints = [_split([member.hint for member in members])[0] for members in chosen]
        if len(set(hints)) == len(hints) and all(hints):
            return hints
    firsts = ["/".join(path_of(members[0].hint)) for members in weighted]
    ending = shared_start([_pieces(first)[:0:-1] for first in firsts])
    return [first.removesuffix("".join(reversed(ending))) for first in firsts]


def shared_start(names: Sequence[list[str]]) -> list[str]:
    return [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*names, strict=False))]


def _pieces(name: str) -> list[str]:
    return re.split(r"(?=[/_.])", name)


def _split(hints: Sequence[str]) -> tuple[str, list[list[str]]]:
    """What the names of one instance's members start with, and the words of each that follow."""
    paths = [path_of(hint) for hint in hints]
    if scopes := shared_start(paths):
        return "/".join(scopes), [words("/".join(p)) for p in _shortened([path[len(scopes) :] for path in paths])]
    pieces = [_pieces("/".join(path)) for path in paths]
    shared = shared_start(pieces)
    return "".join(shared), [words("".join(piece[len(shared) :])) for piece in pieces]


def _agreed(names: Sequence[list[str]]) -> str:
    """`res2a_branch2a` and `res3b_branch2a` give `res_branch2a`."""
    agreed = []
    for column in zip(*names, strict=False):
        stems = {re.split(r"\d", word)[0] for word in column}
        agreed.append(column[0] if len(set(column)) == 1 else stems.pop() if len(stems) == 1 else "")
    return "_".join(agreed)
