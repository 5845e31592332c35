"""The weights of a `.keras` archive or of Keras 3's `.weights.h5`, which are filed by class and order, not by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from regraft.core.text import counted
from regraft.formats.keras.reading.network import Layer, Version
from regraft.formats.keras.reading.values import policy_of
from regraft.formats.keras.reading.weight_roles import BELONG_TOGETHER, roles
from regraft.wire.hdf5.keras_metadata import OF_KERAS_2_13, snake_case


def assign(model: Layer, names: Iterable[str], vocabularies: Mapping[str, bytes], version: Version) -> tuple[str, ...]:
    store = _Store(names, vocabularies, version)
    store.fill(model, "")
    left = (name for name in store.under.get(f"{store.listing}/", ()) if name not in store.taken)
    return tuple(dict.fromkeys(name.rpartition("/vars/")[0] for name in left))


class _Store:
    def __init__(self, names: Iterable[str], vocabularies: Mapping[str, bytes], version: Version) -> None:
        self.version, self._vocabularies = version, vocabularies
        self.under: dict[str, list[str]] = defaultdict(list)  # the tensors in each group, whose path ends in a slash
        for name in sorted((name for name in names if re.search(r"(^|/)vars/\d+$", name)), key=_natural):
            for slash in re.finditer("/", name):
                self.under[name[: slash.end()]].append(name)
        self.listing = OF_KERAS_2_13 if f"{OF_KERAS_2_13}/" in self.under else "layers"
        self.taken: set[str] = set()
        self._earlier: dict[tuple[str, str], Layer] = {}

    def fill(self, layer: Layer, path: str) -> None:
        if path and path not in self.under and self._share(layer):
            return
        self._earlier.setdefault((layer.name, layer.op), layer)
        if layer.graph:
            inside = f"{path}{self.listing}/"  # a compiled model also has its optimiser and its metrics
            self.taken.update(name for name in self.under.get(path, ()) if not name.startswith(inside))
            for child, word in self._filed(layer.children, f"{path}{self.listing}/"):
                self.fill(child, f"{path}{self.listing}/{word}/")
        elif layer.op == "StackedRNNCells":
            for cell, word in self._filed(layer.children, f"{path}cells/"):
                self.fill(cell, f"{path}cells/{word}/")
        else:
            for key, part in layer.parts.items():
                self.fill(part, f"{path}{'forward_layer' if (layer.op, key) == ('Bidirectional', 'layer') else key}/")
            self._fill_own(layer, [name for name in self.under.get(path, ()) if name not in self.taken], path)

    def _share(self, layer: Layer) -> bool:
        """A layer that is in several models is stored for the first."""
        first = self._earlier.get((layer.name, layer.op))
        if first is None or not self._has_weights(layer):
            return False
        for own, other in zip(layer.walk(), first.walk(), strict=False):
            own.weights, own.problem = other.weights, other.problem
        return True

    def _has_weights(self, layer: Layer) -> bool:
        return any(roles(each, self.version) != [] for each in layer.walk())

    def _filed(self, layers: list[Layer], path: str) -> Iterator[tuple[Layer, str]]:
        """Each layer with the name of its group."""
        counts: Counter[str] = Counter()
        words = {layer: snake_case(layer.class_name.rpartition(">")[2]) for layer in layers}
        stored = Counter(re.sub(r"_\d+$", "", group) for group in self._groups(path))
        weighted = Counter(word for layer, word in words.items() if self._has_weights(layer))
        for layer, word in words.items():
            is_repeat = (layer.name, layer.op) in self._earlier and stored[word] < weighted[word]
            if is_repeat and self.listing == "layers" and not self.version.since(3):  # late Keras 2 does not count it
                yield layer, "(shared)"
            elif not layer.is_function:
                group = f"{word}_{counts[word]}" if counts[word] else word
                is_weighted = f"{path}{group}/" in self.under or (is_repeat and self._has_weights(layer))
                counts[word] += 2 if path.endswith(f"{OF_KERAS_2_13}/") and is_weighted else 1
                yield layer, group

    def _groups(self, path: str) -> set[str]:
        return {name.removeprefix(path).partition("/")[0] for name in self.under.get(path, ())}

    def _fill_own(self, layer: Layer, tensors: list[str], path: str) -> None:
        self.taken.update(tensors)
        if path in self._vocabularies and layer.op in ("IntegerLookup", "StringLookup"):  # it was adapted
            words = self._vocabularies[path].decode().rstrip("\r\n").splitlines()
            layer.config["vocabulary"] = words if layer.op == "StringLookup" else list(map(int, words))
        wanted = roles(layer, self.version)
        if wanted is None:
            layer.weights = {name.removeprefix(path).replace("vars/", ""): name for name in tensors}
        elif "_from_" in (policy := policy_of(layer.config.get("dtype"))) and tensors:
            layer.problem = (f"Keras has quantised it ({policy})", "save the model before calling `quantize`")
        elif layer.op != "SpectralNormalization":  # it repeats the kernel, and its vector serves only in training
            ordered = [name for part in _parts(wanted) for name in tensors if _is_of(name.removeprefix(path), part)]
            if len(wanted) == len(ordered) == len(tensors):
                layer.weights = dict(zip(wanted, ordered, strict=True))
            else:
                found = f"{counted(len(wanted), 'weight')}, and {len(tensors)} are stored under {path[:-1]}"
                layer.problem = (f"its config calls for {found}", BELONG_TOGETHER)


def _parts(wanted: list[str]) -> list[str]:
    """The inner layers that roles such as `query/kernel` belong to."""
    return list(dict.fromkeys(role.rpartition("/")[0] for role in wanted))


def _is_of(name: str, part: str) -> bool:
    return not part or name.lstrip("_").startswith(f"{part}_dense/")


def _natural(name: str) -> list[tuple[str, int]]:
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d{0,9})", name)]
