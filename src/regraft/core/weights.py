"""Named lazy tensors: what every format is read into, and every weight file is written from."""

from collections import defaultdict
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import TypeVar

from regraft.core.extras import Extras
from regraft.core.tensor import Tensor
from regraft.core.views import View

_Kind = TypeVar("_Kind", bound=Extras)


class Weights(Mapping[str, Tensor]):
    """A read-only mapping from name to lazy tensor, in the order of the file.

    `nesting` holds, for names that come from nested containers, the keys that lead to them:
    `{"g_ema.conv.weight": ("g_ema", "conv.weight")}`. `bookkeeping` names the tensors that belong to the file's
    format and not to the model, such as a checkpoint's object graph. `extras` are what the file holds besides.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor] | None = None,
        *,
        nesting: Mapping[str, tuple[str | int, ...]] | None = None,
        bookkeeping: Iterable[str] = (),
        extras: Iterable[Extras] = (),
    ) -> None:
        self._tensors = dict(tensors or {})
        self.nesting = dict(nesting or {})
        self.bookkeeping = frozenset(bookkeeping)
        self.extras = tuple(extras)

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def items(self) -> ItemsView[str, Tensor]:
        return self._tensors.items()

    def values(self) -> ValuesView[Tensor]:
        return self._tensors.values()

    def __repr__(self) -> str:
        return f"<Weights: {len(self)} tensors>"

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors.values())

    @property
    def ties(self) -> list[tuple[str, ...]]:
        """The groups of names that are one tensor once the file is loaded, each in the order of the file."""
        groups: dict[object, list[str]] = defaultdict(list)
        for name, tensor in self._tensors.items():
            if isinstance(tensor, View) and tensor.size:
                groups[tensor.place, tensor.shape, tensor.dtype].append(name)
        return [tuple(names) for names in groups.values() if len(names) > 1]

    @property
    def first_names(self) -> dict[str, str]:
        """For each name of a tied tensor, the first of its names."""
        return {name: group[0] for group in self.ties for name in group}

    @property
    def value_names(self) -> list[str]:
        """The plain values beside the tensors, which can be kept and dropped by name too."""
        return [name for extras in self.extras for name in extras.names]

    def extras_of(self, kind: type[_Kind], format: str) -> _Kind | None:
        return next((extras for extras in self.extras if isinstance(extras, kind) and extras.format == format), None)

    def with_extras(self, *extras: Extras) -> "Weights":
        return Weights(self._tensors, nesting=self.nesting, bookkeeping=self.bookkeeping, extras=self.extras + extras)

    def without_bookkeeping(self) -> "Weights":
        return self.replace({name: tensor for name, tensor in self.items() if name not in self.bookkeeping})

    def replace(self, tensors: Mapping[str, Tensor]) -> "Weights":
        """Other tensors. Those that have the same names keep their nesting and their bookkeeping mark."""
        nesting = {name: keys for name, keys in self.nesting.items() if name in tensors}
        return Weights(tensors, nesting=nesting, bookkeeping=self.bookkeeping & tensors.keys(), extras=self.extras)
