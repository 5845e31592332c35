"""Read Caffe's files: a prototxt, a caffemodel, and the mean image in a binaryproto.

The prototxt gives the structure. The weights file gives only blobs, matched by layer name, and may as well be HDF5 or
anything else whose tensors are named `LAYER/INDEX`. Each file may be in the V0, V1 or current form. A caffemodel
alone has the graph that it was saved from.
"""

import re
from pathlib import Path

from regraft.core.errors import RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.wire.proto_scanner import BYTES, VARINT, varint

_TEXT = re.compile(
    rb"(\xef\xbb\xbf)?(\s|#[^\r\n]*+)*+"
    rb"(name|layers?|input(_dim|_shape)?|state|force_backward|debug_info|(train_|test_)?net|base_lr)\s*[:{<]"
)
_SUFFIXES = {".prototxt": "prototxt", ".caffemodel": "caffemodel", ".binaryproto": "mean", ".solverstate": "solver"}

_NET_KEYS = {(number, BYTES) for number in (1, 2, 3, 4, 6, 8, 100)} | {(number, VARINT) for number in (4, 5, 7)}
_BLOB_KEYS = {(number, VARINT) for number in range(1, 5)} | {(number, BYTES) for number in range(5, 10)}


def matches(probe: Probe) -> bool:
    return _kind(probe) is not None


def read(path: Path, selection: Selection) -> Source:
    from regraft.formats.caffe.reading import sources

    match _kind(Probe(path)):
        case "prototxt":
            return sources.prototxt(path, selection)
        case "caffemodel":
            return sources.caffemodel(path, selection)
        case "mean":
            return sources.mean(path)
    raise RegraftError(
        "this is a solver's state, which holds no weights", "give the .caffemodel that was saved with it"
    )


def _kind(probe: Probe) -> str | None:
    head = probe.head
    if not head:
        return None
    if _TEXT.match(head):
        return "prototxt"
    keys = _keys(head)
    if keys <= _NET_KEYS and ((100, BYTES) in keys or ((2, BYTES) in keys and b"\0" in head)):
        return "caffemodel"
    sized = (7, BYTES) in keys or (4, VARINT) in keys or probe.suffix == ".binaryproto"
    if keys <= _BLOB_KEYS and sized and not keys.isdisjoint({(5, BYTES), (8, BYTES)}):
        return "mean"
    return _SUFFIXES.get(probe.suffix)


def _keys(head: bytes) -> set[tuple[int, int]]:
    """The numbers and kinds of the outermost fields that begin in `head`."""
    keys, at = set(), 0
    try:
        while at < len(head):
            key, at = varint(head, at)
            keys.add((key >> 3, key & 7))
            if key & 7 not in (VARINT, BYTES):
                break
            value, at = varint(head, at)
            at += value if key & 7 == BYTES else 0
    except RegraftError:  # the head ends inside a number
        pass
    return keys
