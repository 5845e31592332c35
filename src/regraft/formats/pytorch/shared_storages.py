"""Lay tensors out in storages, so that those that shared memory still do, and no others.

A storage holds only the stretch that its views reach, so a small slice of a large tensor makes a small file.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor
from regraft.core.views import Place, View, c_strides


def storages_of(tensors: Mapping[str, Tensor]) -> tuple[dict[object, Tensor], dict[str, Place]]:
    """The values of each storage by its key, and each tensor's place."""
    groups = {name: group for group in _groups(tensors) if len(group) > 1 for name in group}
    storages: dict[object, Tensor] = {}
    places: dict[str, Place] = {}
    for name, tensor in tensors.items():
        if name in places:
            continue
        key, group = str(len(storages)), groups.get(name, {})
        if len({(view.place, view.shape) for view in group.values()}) <= 1:
            storages[key] = tensor
            places |= dict.fromkeys([name, *group], Place(key, 0, c_strides(tensor.shape)))
            continue
        start = min(view.place.offset for view in group.values())
        storages[key] = _joined(list(group.values()), start)
        places |= {other: Place(key, view.place.offset - start, view.place.strides) for other, view in group.items()}
    return storages, places


def _groups(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, View]]:
    """The views whose stretches of one storage overlap or touch, each group in the order of that storage."""
    users: dict[object, list[tuple[str, View]]] = defaultdict(list)
    for name, tensor in tensors.items():
        if isinstance(tensor, View) and tensor.size:
            users[tensor.place.storage, tensor.dtype].append((name, tensor))
    for views in (views for views in users.values() if len(views) > 1):
        group, end = dict[str, View](), 0
        for name, view in sorted(views, key=lambda pair: (pair[1].place.offset, -pair[1].end)):
            if group and view.place.offset > end:
                yield group
                group = {}
            group[name], end = view, max(end, view.end)
        yield group


def _joined(views: list[View], start: int) -> Tensor:
    """The stretch is streamed if some of the views fill it end to end, and otherwise put together in memory."""
    size, dtype = max(view.end for view in views) - start, views[0].dtype
    tiles, reached = [], start
    for view in views:
        if view.is_contiguous and view.place.offset == reached:
            tiles.append(view)
            reached = view.end
    if reached == start + size:
        return Tensor((size,), dtype, stream=lambda: chain.from_iterable(tile.chunks() for tile in tiles))

    def load() -> Array:
        values = np.zeros(size, dtype)
        for view in views:
            steps = [stride * dtype.itemsize for stride in view.place.strides]
            offset = (view.place.offset - start) * dtype.itemsize
            np.ndarray(view.shape, dtype, values.view(np.uint8), offset, steps)[...] = view.numpy()
        return values

    return Tensor((size,), dtype, load)
