"""Tell a GraphDef, a MetaGraphDef and a SavedModel from each other and from other files. None has a magic number."""

import re
from pathlib import Path

from regraft.core.errors import RegraftError
from regraft.wire.proto_scanner import BYTES, Buffer, mapped, varint

GRAPH, META_GRAPH, SAVED_MODEL = "GraphDef", "MetaGraphDef", "SavedModel"

_FIRST_WORDS = {
    **dict.fromkeys([b"node", b"library", b"versions"], GRAPH),
    **dict.fromkeys([b"meta_info_def", b"graph_def"], META_GRAPH),
    **dict.fromkeys([b"saved_model_schema_version", b"meta_graphs"], SAVED_MODEL),
}
_FIRST_WORD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*+)*+(\w+)\s*[:{<]")
_OP = re.compile(rb"[A-Z_][\w>.-]*")  # a V0 caffemodel nests like a meta graph, but has types such as "conv"


def text_kind(head: bytes) -> str | None:
    found = _FIRST_WORD.match(head)
    return _FIRST_WORDS.get(found[1]) if found else None


def binary_kind(path: Path) -> str | None:
    """Only the way to the first node is looked at, so a file that is cut short is still claimed."""
    with mapped(path) as buffer:
        for kind, way in ((GRAPH, [1]), (META_GRAPH, [2, 1]), (SAVED_MODEL, [2, 2, 1])):
            try:
                if _leads_to_node(buffer, way):
                    return kind
            except RegraftError:
                continue
    return None


def _leads_to_node(buffer: Buffer, way: list[int]) -> bool:
    at, end = 0, len(buffer)
    for number in way:
        at, end = _find(buffer, at, end, number)
    name, op = (slice(*_find(buffer, at, end, number)) for number in (1, 2))
    return name.start < name.stop and op.stop - op.start < 500 and _OP.fullmatch(buffer[op]) is not None


def _find(buffer: Buffer, at: int, end: int, number: int) -> tuple[int, int]:
    """The payload of a field early in a message, in any order. An empty range if it is not there."""
    for _ in range(64):
        if at >= end:
            break
        key, at = varint(buffer, at)
        size, at = varint(buffer, at)
        if key == number << 3 | BYTES:
            return at, min(at + size, end)
        if key >> 3 > 7 or key & 7 not in (0, BYTES):
            break
        at += size if key & 7 == BYTES else 0
    return len(buffer), len(buffer)
