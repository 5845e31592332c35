"""`.npz`: a zip archive of `.npy` files, stored or deflated.

A member that holds a pickled dict gives names joined with `/`. The format has no word for bfloat16 or the 8-bit floats,
so it does not hold them. Strings are written with a fixed width, which loads without `allow_pickle`.
"""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from regraft.core import progress
from regraft.core.dtypes import STRING, DType
from regraft.core.errors import AGAIN, RegraftError, within
from regraft.core.source import Probe, Selection, Source
from regraft.core.staging import Stage
from regraft.core.weights import Weights
from regraft.formats.record import Format, Reader, WeightWriter
from regraft.wire import npy_file, zip_archive
from regraft.wire.npy_file import pickled_array, pickled_file, plain_file
from regraft.wire.pickle_copies import refilled
from regraft.wire.pickle_tensors import MAX_NAME_LENGTH, NUMPY, flatten
from regraft.wire.pickle_tree import Branch, Leaf, Tree
from regraft.wire.stored_tensors import numpy_layout, read_all
from regraft.wire.unpickling import unpickle

_MEMBERS = replace(NUMPY, kind="npz value", format="npz")


def matches(probe: Probe) -> bool:
    if probe.head.startswith(b"PK\x05\x06"):
        return probe.suffix == ".npz"
    arrays = [name.endswith(".npy") for name in zip_archive.member_names(probe)]
    return any(arrays) and (all(arrays) or probe.suffix == ".npz")


def read(path: Path, selection: Selection) -> Source:
    values: dict[str, Any] = {}
    for file, member in zip_archive.members(path).items():
        name = file.removesuffix(".npy")
        if name in values:
            raise RegraftError(f"{path}: two members are named {name}")
        with within(f"{path}: {name}"):
            values[name] = _value(member)
    weights, notes = flatten(values, path, _MEMBERS)
    return Source("npz", (path,), weights, notes=notes)


def _value(member: zip_archive.Member) -> Any:
    head = member.head(npy_file.MAX_BYTES)
    if not head.startswith(npy_file.MAGIC) and not member.name.endswith(".npy"):
        return read_all(member)
    header = npy_file.decode_header(head)
    if header.dtype == STRING:
        return unpickle(io.BytesIO(read_all(member, header.size)))
    tensor = numpy_layout(member, header.size, header.shape, header.dtype, header.fortran)
    if header.size + tensor.size * header.dtype.itemsize != member.size:
        raise RegraftError("the array's header does not agree with its size", f"the file is damaged: {AGAIN}")
    return tensor


def holds(dtype: DType) -> bool:
    return dtype.type.__module__ == "numpy" and dtype.kind in "biufcO"


def write(weights: Weights, stage: Stage, compress: bool = False) -> list[str]:
    with progress.task("writing", weights.nbytes) as advance, zip_archive.created(stage.path(), compress) as output:
        for name, size, parts in _members(weights, advance):
            if "\0" in name or len(name) > MAX_NAME_LENGTH:
                raise RegraftError(f"{name[:100]}: a zip member cannot have this name", "change it with --rename")
            zip_archive.add_member(output, name, size, parts)
    return []


def _members(weights: Weights, advance: progress.Advance) -> Iterator[tuple[str, int, Iterable[bytes | memoryview]]]:
    """Only a member that was pickled in the source is pickled again."""
    tree = weights.extras_of(Tree, _MEMBERS.format)
    sources = tree.root.children if tree and isinstance(tree.root, Branch) else {}
    pickles = {key for key, child in sources.items() if not isinstance(child.node, Leaf)}
    inner = {name for name, keys in weights.nesting.items() if len(keys) > 1 and keys[0] in pickles}
    for name, tensor in weights.items():
        if name not in inner:
            given = tree.leaves[name].given if tree and name in tree.leaves else None
            yield f"{name}.npy", *plain_file(name, tensor, given, advance)
    if not pickles:
        return
    held = weights.replace({name: tensor for name, tensor in weights.items() if name in inner})
    root, aliases = refilled(held, _MEMBERS, lambda name, given: pickled_array(held[name], given, advance))
    for key in (key for key in root if key in pickles):
        data = root[key] if isinstance(root[key], bytes) else b"".join(pickled_file(root[key], aliases))
        yield key if isinstance(root[key], bytes) else f"{key}.npy", len(data), [data]


FORMAT = Format(
    "npz",
    reader=Reader("NumPy", matches, read, kernels=None, keeps_order=True, suffixes=(".npz",), find_models=None),
    graphs=None,
    writer=WeightWriter(suffixes=(".npz",), write=write, holds=holds),
)
