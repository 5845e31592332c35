"""The sizes to try where both sides leave them dynamic. The first axis is taken for the batch."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from regraft.comparing.axis_orders import Sizes
from regraft.comparing.inputs.input_links import Binding, shapes_across
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import Shape, TensorSpec
from regraft.core.text import shape_text

Shapes = Mapping[str, Sizes]
Specs = Mapping[str, TensorSpec]

# 64 is even, so that lopsided padding shows, and large enough for five halvings. The others are for a source that does
# not run at 64: a table of positions may be shorter, and a network for images may need more.
_FIRST_SIZES = (64, 16, 8, 224)


@dataclass(frozen=True)
class Sizing:
    """Shapes by the names of the source's inputs.

    free      with None for each size that neither side fixes.
    declared  those in the source's own file, where it fixes a size after the first that is None in `free`.
    batches   where the port declares the first axis dynamic, the size in the source's own file.
    loose     the inputs whose batch is dynamic in the source.
    """

    free: Mapping[str, Shape]
    declared: Mapping[str, Shape]
    batches: Mapping[str, int | None]
    loose: Sequence[str]

    @classmethod
    def of(cls, ours: Specs, source: Specs, declared: Specs, theirs: Specs, binding: Binding) -> "Sizing":
        """`ours` are the inputs of the `source` with the sizes of the user's input."""
        across = {name: _required(name, x) for name, x in shapes_across(ours, theirs, binding).items()}
        unsized = {name: TensorSpec((None,) * len(shape)) for name, shape in across.items()}
        wanted = {name: x or () for name, x in shapes_across(unsized, theirs, binding).items()}
        stated = {link.name for other, link in binding.items() if theirs[other].shape is not None}
        reshaped = {link.name for link in binding.values() if link.shape is not None}
        free, own, batches = {}, {}, {}
        for name, shape in across.items():
            port = (wanted[name][:1] + shape[1:]) if name in reshaped else wanted[name]
            free[name] = _unless_dynamic(shape, source[name].shape, port)
            in_file = declared.get(name, source[name]).shape
            in_file = in_file if in_file is not None and len(in_file) == len(shape) else free[name]
            if (fixed := _filled(free[name], in_file))[1:] != free[name][1:]:
                own[name] = fixed
            if name in stated and port[:1] == (None,):
                batches[name] = in_file[0]
        return cls(free, own, batches, [name for name, x in ours.items() if x.shape and x.shape[0] is None])

    def batched(self, given: Mapping[str, Array]) -> list[str]:
        """The given inputs whose rows may be taken apart."""
        names = [name for name in self.loose if name in given]
        return names if len({len(given[name]) for name in names}) == 1 else []

    def chunk(self, given: Mapping[str, Array]) -> int | None:
        """The number of their rows that the port takes, if it is fixed."""
        return next((size for name in self.batched(given) if (size := self.free[name][0])), None)

    def told(self, shapes: Shapes) -> str:
        """Those of `shapes` that have dynamic sizes after the batch."""
        return ", ".join(f"{name} {shape_text(x)}" for name, x in shapes.items() if None in self.free[name][1:])

    def notes(self, shapes: Shapes, given: Collection[str]) -> list[str]:
        """On the sizes of the first draw that the user did not choose."""
        chosen = self.told({name: shape for name, shape in shapes.items() if name not in given})
        note = f"both sides leave sizes dynamic, so they ran first on {chosen}; --shape chooses others"
        return [note] if chosen else []


def first_shapes(free: Mapping[str, Shape], known: Mapping[str, Shape]) -> list[Shapes]:
    """The likeliest first. An input takes its dynamic sizes from `known`, or else from another input that is known."""
    borrowed = {
        axis: size
        for name, shape in known.items()
        for axis, (own, size) in enumerate(zip(free[name], shape, strict=True))
        if own is None and size is not None
    }

    def settled(name: str, batch: int, other: int) -> Sizes:
        sizes = known.get(name, free[name])
        return tuple(borrowed.get(at, other if at else batch) if n is None else n for at, n in enumerate(sizes))

    choices = [*((1, size) for size in _FIRST_SIZES), (2, _FIRST_SIZES[0])]
    return _distinct({name: settled(name, *choice) for name in free} for choice in choices)


def other_shapes(free: Mapping[str, Shape], shapes: Shapes) -> list[Shapes]:
    """Shapes with other dynamic sizes than `shapes`, the most searching first: a source may not run on all of them."""
    changed = ({name: _changed(free[name], shape, rule) for name, shape in shapes.items()} for rule in _SIZE_RULES)
    return [each for each in _distinct(changed) if each != shapes]


def _unless_dynamic(shape: Shape, *sides: Shape | None) -> Shape:
    """None for each size that is None on all `sides`. One that declares no shape leaves only its batch dynamic."""
    return tuple(
        None if all(side[axis] is None if side is not None else not axis for side in sides) else size
        for axis, size in enumerate(shape)
    )


def _filled(shape: Shape, other: Shape) -> Shape:
    return tuple(size if own is None else own for own, size in zip(shape, other, strict=True))


def _required(name: str, shape: Shape | None) -> Shape:
    if shape is None:
        raise RegraftError(f"the shape of {name} is unknown", f"give it: --shape {name}=1,224,224,3")
    return shape


def _larger(size: int) -> int:
    """Odd for even and even for odd, since padding and rounding depend on that."""
    return size + (size // 4 | 1)


def _smaller(size: int) -> int:
    return max(1, size - (size // 4 | 1))


# Each gives the new size from the old, from its place among the input's dynamic axes, and from their number.
_SIZE_RULES: tuple[Callable[[int, int, int], int], ...] = (
    lambda size, place, count: _larger(size) + 2 * place,  # height and width differ, so that an exchange shows
    lambda size, place, count: _smaller(size),
    lambda size, place, count: size + 32,  # a U-Net needs a multiple of its stride
    lambda size, place, count: size * 2,
    lambda size, place, count: _larger(size) if place < count - 1 else size,  # the channels are dynamic only in name
    lambda size, place, count: _larger(size) if place else size,
)


def _changed(free: Shape, shape: Sizes, rule: Callable[[int, int, int], int]) -> Sizes:
    axes = [axis for axis, size in enumerate(free) if axis and size is None]
    return tuple(rule(size, axes.index(axis), len(axes)) if axis in axes else size for axis, size in enumerate(shape))


def _distinct(choices: Iterator[Shapes]) -> list[Shapes]:
    return list({tuple(shapes.values()): shapes for shapes in choices}.values())
