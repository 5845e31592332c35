"""What a layer's name says: its parts, their numbers, and the words that mean the same in every framework."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

_BOUNDARY = re.compile(r"[/.]|(?<=\d)_(?=[A-Za-z]{2})|(?<=\d[a-z])_(?=[A-Za-z]{2})")
_TOKEN = re.compile(
    r"\d+x\d+|(?<=[A-Za-z])[123][dD](?![a-z])|\d{1,9}|(?<=\d)[a-z](?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+"
)


def _spellings(**meanings: str) -> dict[str, str]:
    return {word: meaning for meaning, words in meanings.items() for word in (meaning, *words.split())}


_SYNONYMS = _spellings(
    query="q wq queries",
    key="k wk keys",
    value="v wv values",
    output="out o wo outputs",
    attention="attn att mha sa selfattn",
    cross="encdec xattn crossattention",
    mlp="ffn ff feedforward intermediate",
    embedding="embeddings embed emb embeds",
    token="tok word words wte tokens vocab",
    position="pos positional positions wpe",
    segment="type seg",
    encoder="enc",
    decoder="dec",
    middle="mid bottleneck bridge center centre",
    shortcut="downsample skip identity",
    up="upsample upconv deconv transpose transposed",
    depthwise="dw dwconv",
    pointwise="pw pwconv",
    expand="expansion",
    project="projection",
    head="logits classifier predictions prediction cls score",
    stem="root",
    input="inp in",
    final="last post postnorm tail",
    first="pre preact prenorm",
    backward="bw bwd reverse",
    forward="fw fwd",
    squeeze="reduce",
    auxiliary="aux",
    mean="mu",
    source="src",
    target="tgt trg",
)
# These say what kind of thing a layer is, which its shapes say better, or nothing at all.
_KINDS = """
    conv convolution dense linear fc proj norm normalization batch batchnorm bn ln layernorm gn scale layer layers with
    weights block blocks unit stage res model module net sequential functional features vars cell 1d 2d 3d multihead
"""
_GENERIC = frozenset(_KINDS.split())
# `post_attention_norm` may belong to the attention or, as in Llama, to the MLP after it.
_PHRASES = re.compile(r"multi_?head|feed_?forward|(down|up)_?sample|enc_dec|log_?var|post_(attention|attn)", re.I)
_OF_A_CLASS = frozenset(["attention", "depthwise", "embedding", "up"])
_OF_A_TABLE = frozenset(["embedding", "position", "token", "table"])
_LISTS_OF_LAYERS = ("layers", "_layer_checkpoint_dependencies")
_NUMBER = re.compile(r"_\d+$")
_LETTERED = re.compile(r"(conv|bn|norm|fc|dense)_([a-d])$")


class Part(NamedTuple):
    """One level of a name. The last letters of `res2a` and `conv_a` count as numbers."""

    words: tuple[str, ...]
    numbers: tuple[int, ...]
    text: str


@dataclass(frozen=True)
class Name:
    """`path` is where the file keeps the layer, if that is not its name: Keras 3 files layers by class and order."""

    text: str
    path: str = ""

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """Levels end at `/` and `.`, and in flat names such as `block1_conv2` after each number."""
        return tuple(_part(text) for text in _BOUNDARY.split(self.text) if text)

    @cached_property
    def series(self) -> tuple[tuple[str, ...], ...]:
        """What the layers that differ in their numbers alone have in common."""
        return tuple(part.words for part in self.parts)

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        return tuple(number for part in self.parts for number in part.numbers)

    @cached_property
    def meanings(self) -> frozenset[str]:
        own = frozenset(meaning for part in self.parts for meaning in meanings_of(part.words))
        return own | self.filed.meanings & _OF_A_CLASS if self.path else own

    @cached_property
    def filed(self) -> "Name":
        return Name(self.path) if self.path else self

    @cached_property
    def words(self) -> frozenset[str]:
        """As they are written."""
        return frozenset(word for name in (self, self.filed) for part in name.parts for word in part.words)

    @property
    def own(self) -> str:
        """Its last part."""
        return self.parts[-1].text.lower() if self.parts else ""

    @property
    def own_words(self) -> tuple[str, ...]:
        return self.parts[-1].words if self.parts else ()

    @property
    def is_of_a_table(self) -> bool:
        return not _OF_A_TABLE.isdisjoint(meanings_of(self.own_words))

    def inside(self, part: str) -> "Name":
        return Name(f"{self.text}/{part}", self.path and f"{self.path}/{part}")

    @cached_property
    def scopes(self) -> list[tuple[Part, ...]]:
        """The name itself, and each scope around it out to the root."""
        return [self.parts[:depth] for depth in range(len(self.parts), -1, -1)]


def given_name(path: str, names: Mapping[str, str]) -> Name:
    """The path of a layer of Keras 3, with its name in place of its class. An attribute is as good as a name."""
    steps = path.split("/")
    parts = []
    for depth, step in enumerate(steps):
        name = names.get("/".join(steps[: depth + 1]), step)
        by_class = (depth and steps[depth - 1] in _LISTS_OF_LAYERS) or _NUMBER.sub("", name) == _NUMBER.sub("", step)
        parts.append(name if by_class else step)
    return Name("/".join(parts), path)


def meanings_of(words: tuple[str, ...]) -> list[str]:
    return [_SYNONYMS.get(word, word) for word in words if word not in _GENERIC]


@lru_cache(maxsize=4096)
def _part(text: str) -> Part:
    words, numbers = [], []
    joined = _PHRASES.sub(lambda phrase: phrase[0].replace("_", "").capitalize(), text)
    joined = _LETTERED.sub(lambda found: f"{found[1]}{'abcd'.index(found[2]) + 1}", joined)
    for token in _TOKEN.finditer(joined):
        after_digit = token.start() > 0 and joined[token.start() - 1].isdigit()
        if token[0].isdecimal():
            numbers.append(int(token[0]))
        elif after_digit and len(token[0]) == 1 and token[0].islower():
            numbers.append(ord(token[0]))
        else:
            words.append(token[0].lower())
    return Part(tuple(words), tuple(numbers), text)
