"""Gather tensors into layers, and tell each one's role from its name or, where names are numbers, from its place."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from regraft.core.dtypes import is_float
from regraft.core.optimiser_state import is_optimiser_state
from regraft.core.transforms import Shape
from regraft.core.weights import Weights
from regraft.matching.layers import BIAS, COUNTER, HIDDEN, HIDDEN_BIAS, MAGNITUDE, MEAN, VARIANCE, WEIGHT
from regraft.matching.names import Name
from regraft.recipe.kernel_layouts import squeezed, undecorated

FACTOR, POINTWISE = "factor", "pointwise"
BARE = ""  # the spelling of a tensor whose name tells no role

_SPELLINGS = {
    WEIGHT: "weight weights kernel w filter gamma g scale depthwise_kernel depthwise_weights embeddings embedding",
    BIAS: "bias biases b beta offset",
    MEAN: "running_mean moving_mean mean mean/ema",
    VARIANCE: "running_var moving_variance variance var variance/ema",
    COUNTER: "num_batches_tracked",
    HIDDEN: "recurrent_kernel",
    POINTWISE: "pointwise_kernel pointwise_weights",
}
_ROLES = {word: role for role, words in _SPELLINGS.items() for word in words.split()}
_OF_A_NORM = {"gamma", "g", "beta", "scale", "offset", *_SPELLINGS[MEAN].split(), *_SPELLINGS[VARIANCE].split()}
_TORCH_RECURRENT = {"weight_ih": WEIGHT, "weight_hh": HIDDEN, "bias_ih": BIAS, "bias_hh": HIDDEN_BIAS}
_WORDS = "|".join(sorted(_ROLES, key=len, reverse=True))
_ROLE_LAST = re.compile(rf"(?P<path>.*?)(?:^|[/._])_?(?P<word>{_WORDS})", re.I | re.S)
_ROLE_FIRST = re.compile(r"(?P<scope>.*[/.])?(?P<word>w|b|weights?|bias|biases)(?P<own>_\w+|[a-z]?\d+)", re.I | re.S)
_RECURRENT = re.compile(r"(?P<path>.*?)\.?(?P<word>(?:weight|bias)_[ih]h)(?P<level>_l\d+)?(?P<back>_reverse)?", re.S)
# PyTorch's weight norm, spectral norm and pruning rename a weight. Spectral norm's `weight_v` is a vector.
_MAGNITUDE = re.compile(r"(?P<path>.*?)(^|\.)(weight_g|parametrizations\.weight\.original0)", re.S)
_RENAMED = re.compile(r"(?P<path>.*?)(^|\.)(weight_orig|parametrizations\.weight\.original1?)", re.S)
_DIRECTION = re.compile(r"(?P<path>.*?)(^|\.)weight_v", re.S)
_NUMBERED = re.compile(r"(?P<path>.*?)(?P<keras>/vars)?/(?P<index>\d{1,2})", re.S)
_NAMELESS = re.compile(r"(?P<scope>(.*/)?)Variable_(?P<number>\d{1,9})(?P<port>(:0)?)", re.S)
_SHADOW = re.compile(r"/ExponentialMovingAverage$|seed_generator")


@dataclass
class Bundle:
    """The tensors of one layer, by role. `spelling` is how the weight's role was written, which hints at its layout."""

    name: Name
    position: int
    tensors: dict[str, str] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    spelling: str = BARE
    doubt: str = ""

    def add(self, role: str, name: str, shape: Shape) -> None:
        self.tensors[role], self.shapes[role] = name, shape


def bundles(weights: Weights) -> list[Bundle]:
    """In the order of the file. Optimiser state and tensors that are not floats belong to no layer."""
    positions = {name: at for at, name in enumerate(name for name in weights if _is_learned(name, weights))}
    caffe = all(_NUMBERED.fullmatch(name) for name in weights)
    numbered: dict[tuple[str, bool], dict[int, str]] = defaultdict(dict)
    named = []
    for name in positions:
        if (blob := _NUMBERED.fullmatch(undecorated(name))) and (blob["keras"] or caffe):
            numbered[blob["path"], bool(blob["keras"])][int(blob["index"])] = name
        else:
            named.append(name)
    found = _by_name(named, weights, positions)
    for (path, keras), blobs in numbered.items():
        found += _by_place(path, [name for _, name in sorted(blobs.items())], keras, weights, positions)
    return sorted(found, key=lambda bundle: bundle.position)


def _by_name(names: list[str], weights: Weights, positions: dict[str, int]) -> list[Bundle]:
    scopes: dict[str, list[Bundle]] = defaultdict(list)
    nameless = _nameless(weights)
    for name in names:
        path, role, spelling = _reparametrised(name, weights) or _split(undecorated(name))
        if kernel := nameless.get(name):
            path, role, spelling = undecorated(kernel), WEIGHT if name == kernel else BIAS, "w"
        # A kernel and a norm may share a scope, and so may two kernels.
        homes = (
            one for one in scopes[path] if role not in one.tensors and not _clash(one, spelling, weights[name].ndim)
        )
        if (bundle := next(homes, None)) is None:
            scopes[path].append(bundle := Bundle(Name(path), positions[name]))
        bundle.add(role, name, weights[name].shape)
        bundle.spelling = spelling if role == WEIGHT else bundle.spelling
    return [bundle for scope in scopes.values() for bundle in scope]


def _reparametrised(name: str, weights: Weights) -> tuple[str, str, str] | None:
    if found := _MAGNITUDE.fullmatch(name):
        return found["path"], MAGNITUDE, "weight"
    found = _RENAMED.fullmatch(name) or (_DIRECTION.fullmatch(name) if f"{name[:-1]}g" in weights else None)
    return (found["path"], WEIGHT, "weight") if found else None


def _nameless(weights: Weights) -> dict[str, str]:
    """TensorFlow 1 numbers the variables that have no name. A kernel, and the bias made next, map to that kernel."""
    kernels = {}
    for name, bias in weights.items():
        if bias.ndim == 1 and (found := _NAMELESS.fullmatch(name)):
            before = int(found["number"]) - 1
            kernel = f"{found['scope']}Variable{f'_{before}' if before else ''}{found['port']}"
            if kernel in weights and weights[kernel].ndim > 1 and weights[kernel].shape[-1] == bias.size:
                kernels[name] = kernels[kernel] = kernel
    return kernels


def is_for_training(name: str) -> bool:
    return is_optimiser_state(name) or _SHADOW.search(undecorated(name)) is not None


def _is_learned(name: str, weights: Weights) -> bool:
    if is_for_training(name) or not weights[name].size:
        return False
    return is_float(weights[name].dtype) or name.endswith("num_batches_tracked")


def _clash(bundle: Bundle, spelling: str, ndim: int) -> bool:
    """Whether one of the two is a kernel, and the other belongs to a norm."""
    kernel = len(squeezed(bundle.shapes.get(WEIGHT, ()))) > 1 and bundle.spelling not in _OF_A_NORM
    if spelling in _OF_A_NORM:
        return kernel
    spellings = (_split(undecorated(name))[2] for role, name in bundle.tensors.items() if role != MAGNITUDE)
    return ndim > 1 and not _OF_A_NORM.isdisjoint(spellings)


def _split(name: str) -> tuple[str, str, str]:
    """The layer's path, the tensor's role, and the word for that role."""
    if found := _RECURRENT.fullmatch(name):
        path = f"{found['path']}.{found['level'] or ''}.{'backward' if found['back'] else 'forward'}"
        return path, _TORCH_RECURRENT[found["word"]], "weight"
    if found := _ROLE_LAST.fullmatch(name):
        word = found["word"].lower()
        return name if word.startswith("embedding") else found["path"], _ROLES[word], word
    if found := _ROLE_FIRST.fullmatch(name):
        return f"{found['scope'] or ''}{found['own']}", _ROLES[found["word"].lower()], found["word"].lower()
    return name, WEIGHT, BARE


def _by_place(
    path: str, names: list[str], keras: bool, weights: Weights, positions: dict[str, int]
) -> Iterator[Bundle]:
    name, shapes = Name(path), [weights[tensor].shape for tensor in names]
    roles, doubt = (_keras_roles if keras else _caffe_roles)(name, shapes)
    if len(roles) < len(names):
        for tensor, shape in zip(names, shapes, strict=True):
            yield Bundle(Name(tensor), positions[tensor], {WEIGHT: tensor}, {WEIGHT: shape})
        return
    bundle = Bundle(name, positions[names[0]], spelling="kernel" if keras else "blob", doubt=doubt)
    if keras and len(names) == 1 and len(shapes[0]) == 2 and not {"dense", "cell"} & set(name.own_words):
        bundle.spelling = "embeddings" if "embedding" in name.meanings else "variable"
    for role, tensor in zip(roles, names, strict=False):
        bundle.add(role, tensor, weights[tensor].shape)
    yield bundle


def _keras_roles(name: Name, shapes: list[Shape]) -> tuple[tuple[str, ...], str]:
    """Keras 3 numbers a layer's variables, the trainable ones first."""
    ranks = [len(shape) for shape in shapes]
    if set(ranks) == {1}:
        if len(ranks) == 3:
            return (BIAS, MEAN, VARIANCE), "the first of three variables may be gamma or beta"
        if len(ranks) == 2 and "batch" in name.own_words:
            return (MEAN, VARIANCE), ""
        return (WEIGHT, BIAS, MEAN, VARIANCE), ""
    if ranks[:2] == [2, 2] and shapes[0][1] == shapes[1][1] and "cell" in name.own_words:
        return (WEIGHT, HIDDEN, BIAS), ""
    if len(ranks) > 1 and ranks[0] == ranks[1] > 2:
        return (WEIGHT, POINTWISE, BIAS), ""
    return (WEIGHT, BIAS) if len(ranks) == 1 or ranks[1] < ranks[0] else (), ""


def _caffe_roles(name: Name, shapes: list[Shape]) -> tuple[tuple[str, ...], str]:
    ranks = [len(squeezed(shape)) for shape in shapes]
    if len(ranks) == 3 and ranks[2] == 0 and shapes[0] == shapes[1]:
        return (MEAN, VARIANCE, FACTOR), ""
    if len(ranks) == 3 and len(shapes[2]) == 2 and shapes[2][0] == 4 * shapes[2][1]:
        return (WEIGHT, BIAS, HIDDEN), ""
    return (WEIGHT, BIAS), ""
