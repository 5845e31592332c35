"""Named lazy tensors: what every format is read into, and every weight file is written from."""

from collections import defaultdict
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView

from regraft.core.tensor import Tensor
from regraft.core.views import View


class Weights(Mapping[str, Tensor]):
    """A read-only mapping from name to lazy tensor, in the order of the file.

    `nesting` holds, for names that come from nested containers, the keys that lead to them:
    `{"g_ema.conv.weight": ("g_ema", "conv.weight")}`. `bookkeeping` names the tensors that belong to the file's
    format and not to the model, such as a checkpoint's object graph.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor] | None = None,
        *,
        nesting: Mapping[str, tuple[str | int, ...]] | None = None,
        bookkeeping: Iterable[str] = (),
    ) -> None:
        self._tensors = dict(tensors or {})
        self.nesting = dict(nesting or {})
        self.bookkeeping = frozenset(bookkeeping)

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

    def replace(self, tensors: Mapping[str, Tensor]) -> "Weights":
        """Other tensors. Those that have the same names keep their nesting and their bookkeeping mark."""
        nesting = {name: keys for name, keys in self.nesting.items() if name in tensors}
        return Weights(tensors, nesting=nesting, bookkeeping=self.bookkeeping & tensors.keys())
