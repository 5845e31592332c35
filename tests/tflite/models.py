"""Small TFLite files, written with the schema's own numbers."""

import numpy as np

from regraft.wire.flatbuffer import FileLayout, Number, Numbers

ADD, CONV_2D, FULLY_CONNECTED, RELU, RESHAPE, TANH, CUSTOM, LEAKY_RELU, WHILE = 0, 3, 9, 19, 22, 28, 32, 98, 119
TYPES = {"float32": 0, "int32": 2, "uint8": 3, "bool": 6, "int8": 9}


def tensor(name, shape, dtype="float32", *, values=None, scales=(), fields=None):
    """A size of -1 is dynamic. `fields` are more of the table's, by slot."""
    table = {0: Numbers("i", [abs(n) for n in shape]), 1: Number("b", TYPES[dtype]), 3: name, 7: Numbers("i", shape)}
    if scales:
        table[4] = {2: Numbers("f", scales), 3: Numbers("q", [0] * len(scales))}
    return table | (fields or {}), None if values is None else np.asarray(values, dtype).tobytes()


def operator(code, inputs, outputs, options=None, *, options_type=0, custom=b""):
    """`code` is a builtin's number or a custom op's name."""
    table = {1: Numbers("i", inputs), 2: Numbers("i", outputs), 3: Number("B", options_type), 4: options}
    return code, table | {5: Numbers("B", custom)}


def signature(key, inputs, outputs, subgraph=0):
    listed = ([{0: name, 1: Number("I", index)} for name, index in side.items()] for side in (inputs, outputs))
    return {0: next(listed), 1: next(listed), 2: key, 4: Number("I", subgraph)}


def write(path, *subgraphs, signatures=()):
    """Each subgraph is its tensors, its inputs, its outputs and its operators."""
    buffers, codes, tables = [b""], [], []
    for tensors, inputs, outputs, operators in subgraphs:
        stored, ops = [], []
        for table, data in tensors:
            buffers += [] if data is None else [data]
            stored.append({2: Number("I", 0 if data is None else len(buffers) - 1)} | table)
        for code, table in operators:
            codes.append({1: code, 3: Number("i", CUSTOM)} if isinstance(code, str) else {3: Number("i", code)})
            ops.append({0: Number("I", len(codes) - 1)} | table)
        tables.append({0: stored, 1: Numbers("i", inputs), 2: Numbers("i", outputs), 3: ops})
    root = {0: Number("I", 3), 1: codes, 2: tables, 4: [{0: Numbers("B", x)} for x in buffers], 7: list(signatures)}
    data = b"".join(FileLayout(root).chunks())
    start = int.from_bytes(data[:4], "little") + 8  # the identifier, and padding that keeps the tables aligned
    path.write_bytes(start.to_bytes(4, "little") + b"TFL3" + bytes(4) + data[4:])
    return path
